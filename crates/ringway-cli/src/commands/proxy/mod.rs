mod process;
mod settings;

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgAction;
use ringway_proxy::{Listen, MemoryLimit, Proxy};

use self::process::ProcessFlags;
use crate::failure::{Failure, Result};
use crate::output;
use crate::servers::parse_seconds;

/// Serve a pool of Redis or memcached servers at one address
///
/// SIGTERM drains the clients and exits. SIGHUP reloads the files, unless that would move keys.
#[derive(clap::Args)]
#[command(
    disable_help_flag = true,
    version, display_name = "ringway",
    mut_arg("etcd", |etcd| etcd.requires("admin")),
    after_help = "\
Examples:
  ringway proxy examples/redis-three.toml --listen 6380 --admin 9900 --test-conf
  ringway proxy -c examples/nutcracker.yml --test-conf

Without --test-conf, each runs until it is stopped."
)]
pub struct Args {
    /// The pool's topology, with its `protocol` and its nodes' addresses
    #[arg(required_unless_present_any = ["conf_file", "describe_stats"])]
    topology: Option<PathBuf>,
    /// Serve every pool of this twemproxy file instead
    #[arg(short = 'c', long, value_name = "FILE", conflicts_with_all = ["topology", "listen"])]
    conf_file: Option<PathBuf>,
    /// PORT on loopback, HOST:PORT, or the path of a socket [default: 22121]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,
    /// The pool's name in logs, metrics and its record; with twemproxy's file, the one pool to serve
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Threads that serve clients [default: the cores available]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// The longest that a node may keep a request waiting [default: 2, or as in twemproxy's file]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Whether clients may empty the pool [default: forbid on Redis, allow on memcached]
    #[arg(long, value_name = "WHETHER")]
    flush: Option<Flush>,
    /// Refuse clients beyond this many [default: as many as there are descriptors for]
    #[arg(long, value_name = "N")]
    max_clients: Option<NonZeroUsize>,
    /// Memory for all buffers, such as 256mb or 2gb; at it, the clients that hold the most are closed
    /// [default: a third of the memory that the machine, container and `ulimit -v` allow]
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<MemoryLimit>,
    /// Send a node's keys elsewhere after this many failures in a row; this can serve stale values
    #[arg(long, value_name = "FAILURES")]
    eject_after: Option<NonZeroU32>,
    /// How long a node stays ejected
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_seconds, requires = "eject_after")]
    eject_for: Duration,
    /// Check the files, and exit
    #[arg(short = 't', long)]
    test_conf: bool,
    /// Print help
    #[arg(short, long, short_alias = '?', action = ArgAction::Help)]
    help: Option<bool>,
    #[command(flatten)]
    clients: ClientFlags,
    #[command(flatten)]
    watching: WatchFlags,
    #[command(flatten)]
    keeping: KeepingFlags,
    #[command(flatten)]
    process: ProcessFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Resharding")]
struct KeepingFlags {
    /// Keep the pool's current nodes in this file, so that it can be resharded. Once the file
    /// exists, its nodes are used instead of TOPOLOGY's
    #[arg(long, value_name = "FILE", conflicts_with = "etcd")]
    state: Option<PathBuf>,
    #[command(flatten)]
    etcd: crate::etcd::EtcdFlags,
    /// The admin port as other hosts reach it [default: as in --admin]
    #[arg(long, value_name = "HOST:PORT", requires = "etcd", value_parser = super::reshard::parse_address)]
    advertise: Option<String>,
    /// How long this proxy may be silent before a move cuts it off from the nodes
    #[arg(long, value_name = "SECONDS", default_value_t = 10, requires = "etcd", value_parser = clap::value_parser!(u64).range(2..=3600))]
    lease: u64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Flush {
    Allow,
    Forbid,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Securing clients")]
struct ClientFlags {
    /// Require of clients the password in this file
    #[arg(long, value_name = "FILE", conflicts_with = "password_env")]
    password_file: Option<PathBuf>,
    /// Require of clients the password in this environment variable
    #[arg(long, value_name = "NAME")]
    password_env: Option<String>,
    /// Speak TLS to clients, with this certificate chain in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The certificate's key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Monitoring")]
struct WatchFlags {
    /// Serve the live page, /metrics, /healthz and /status here; off loopback it needs a token
    #[arg(long, value_name = "ADDR")]
    admin: Option<Listen>,
    #[command(flatten)]
    token: crate::secrets::TokenFlags,
    /// Put requests that take this many milliseconds into the slow log [default: 10]
    #[arg(long, value_name = "MS", value_parser = parse_milliseconds)]
    slow_ms: Option<Duration>,
    /// Show no key on the live page, in `ringway top` or in SLOWLOG
    #[arg(long)]
    hide_keys: bool,
    /// Serve twemproxy's statistics on this port [default: 22222 with -c, or else none]
    #[arg(short = 's', long, value_name = "PORT")]
    stats_port: Option<u16>,
    /// The host of that port
    #[arg(short = 'a', long, value_name = "HOST", default_value = "127.0.0.1")]
    stats_addr: String,
    /// No effect: the statistics are always current
    #[arg(short = 'i', long, value_name = "MS")]
    stats_interval: Option<u64>,
    /// Describe twemproxy's statistics, and exit
    #[arg(short = 'D', long)]
    describe_stats: bool,
}

fn parse_milliseconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|ms: f64| Duration::try_from_secs_f64(ms / 1e3).ok());
    time.ok_or("write a number of milliseconds, such as 10 or 0.5")
}

pub fn run(args: &Args) -> Result {
    if args.watching.describe_stats {
        return output::print(&ringway_proxy::describe_nutcracker_stats());
    }
    let settings = settings::load(args)?;
    if args.test_conf {
        let file = args.conf_file.iter().chain(&args.topology).next().expect("one is required");
        // Deployment scripts look for twemproxy's words.
        output::print_aside(&format!(
            "ringway: configuration file '{}' syntax is ok\n",
            file.display()
        ));
        return Ok(());
    }
    if args.process.must_detach() {
        return process::detach();
    }
    let threads = args.threads.and_then(|threads| NonZeroUsize::new(threads.into()));
    let threads =
        threads.or(std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
    let proxy = Proxy::start(settings, threads).map_err(Failure::Failed)?;
    let _pid_file = match args.process.settle_in() {
        Ok(pid_file) => pid_file,
        Err(failure) => {
            proxy.withdraw();
            return Err(failure);
        }
    };
    proxy.serve(|| {
        args.process.reopen_log();
        settings::load(args).map_err(|failure| failure.to_string())
    });
    Ok(())
}
