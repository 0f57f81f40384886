mod run;
mod status;

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;
use ringway_reshard::{AdminClient, Error, Etcd, LoneProxy, Registry, forget};

pub use self::status::words_for;
use crate::etcd::EtcdFlags;
use crate::failure::{Failure, Result};
use crate::input::Opener;
use crate::output;
use crate::secrets::TokenFlags;
use crate::servers::{ChangeFlags, NodeFlags, parse_seconds};

/// Change a proxied pool's nodes under traffic
///
/// It checks the servers, shows the plan and asks. The old owners serve every key until all are
/// copied, and then the proxies switch in one step. If it is cut short, run the same command again.
#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("registry").args(["admin", "etcd"]).required(true)),
    mut_arg("pool", |pool| pool.help("The pool's name in etcd, or in a proxy that serves several")),
    after_help = "\
Examples:
  ringway reshard examples/redis-four.toml --admin 127.0.0.1:9900 --dry-run
  ringway reshard examples/redis-four.toml --admin 127.0.0.1:9900 --rate 50000 --yes
  ringway reshard --status --admin 127.0.0.1:9900

With several proxies, give --etcd URL --pool NAME in place of --admin."
)]
pub struct Args {
    /// The topology to move to. Its passwords and certificates are used for the old nodes too
    #[arg(required_unless_present_any = ["status", "abort", "forget_proxy"])]
    new: Option<PathBuf>,
    /// The admin port of a proxy that has a --state file: PORT on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    admin: Option<String>,
    #[command(flatten)]
    opener: Opener,
    #[command(flatten)]
    token: TokenFlags,
    /// Show the pool's record, its proxies, and how far any move is
    #[arg(long, conflicts_with_all = ["abort", "forget_proxy"])]
    status: bool,
    /// With --status, save the topology in force to this file
    #[arg(long, value_name = "FILE", requires = "status", conflicts_with = "new")]
    write: Option<PathBuf>,
    /// Undo a move that is not committed yet
    #[arg(long)]
    abort: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The longest that requests for moving keys may wait at the switch. After that they are served
    /// by the old owners, and the switch is tried again. A proxy that cannot reach the record waits
    /// 3 s more, and then fails them
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_seconds)]
    max_pause: Duration,
    /// Go on even if the move separates keys that clients use together. Their commands then fail,
    /// and a script that builds key names silently misses its data
    #[arg(long)]
    allow_parting: bool,
    /// On memcached, take over from a run that did not stop cleanly. Be sure that its process is
    /// gone: if it is only frozen or cut off, it could still overwrite newer values
    #[arg(long)]
    forget_copier: bool,
    /// Stop waiting for this silent proxy, named by its id or admin address. Be sure that its
    /// process is gone: on memcached, one that is only frozen or cut off could still write to the
    /// old owners, and those writes would be lost
    #[arg(long, value_name = "ID", conflicts_with_all = ["admin", "dry_run"])]
    forget_proxy: Vec<String>,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    nodes: NodeFlags,
    #[command(flatten)]
    etcd: EtcdFlags,
}

/// The ways to a running pool's record and to its proxies.
struct Pool {
    registry: Box<dyn Registry>,
    admin: AdminClient,
}

pub fn run(args: &Args) -> Result {
    let pool = Pool::open(args)?;
    if args.status {
        return status::run(&pool, args);
    }
    args.forget_proxy.iter().try_for_each(|proxy| pool.forget(proxy))?;
    if args.new.is_some() || args.abort { run::run(&pool, args) } else { Ok(()) }
}

impl Pool {
    fn open(args: &Args) -> Result<Self> {
        let admin = AdminClient::new(args.opener.pool.clone(), args.token.read()?);
        let registry: Box<dyn Registry> = match args.etcd.read()?.zip(args.opener.pool.as_ref()) {
            Some((access, name)) => Box::new(Etcd::new(&access, name)?),
            None => Box::new(LoneProxy {
                client: admin.clone(),
                address: args.admin.clone().expect("one registry is required"),
                timeout: args.flags.timeout,
            }),
        };
        Ok(Self { registry, admin })
    }

    fn forget(&self, proxy: &str) -> Result {
        loop {
            let snapshot = self.registry.read()?;
            let (record, id) = forget(&snapshot, proxy)?;
            if self.registry.swap(&snapshot.record, &record, Some(id))? {
                output::note(format!("proxy {id} is no longer a member"));
                return Ok(());
            }
        }
    }
}

/// Gives `HOST:PORT`.
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let text = text.trim_start_matches("http://").trim_end_matches('/');
    match text.rsplit_once(':').unwrap_or(("", text)) {
        (host, port)
            if port.parse::<u16>().is_err() || host.contains(['/', '@', '?', '#', ' ']) =>
        {
            Err("write PORT or HOST:PORT; the admin port must be on TCP")
        }
        ("", port) => Ok(format!("127.0.0.1:{port}")),
        _ => Ok(text.to_owned()),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => Self::BadInput(message),
            Error::Unreachable(message) | Error::Failed(message) => Self::Failed(message),
            Error::Parting(_) => Self::Failed(format!(
                "{error}\n`ringway advise` writes the groups that your traffic needs. To separate \
                 the keys anyway, add --allow-parting"
            )),
            Error::Servers(error) => error.into(),
        }
    }
}
