mod screen;
mod sections;

use std::io::IsTerminal;
use std::time::Duration;

use clap::ArgGroup;
use ringway_proxy::overview::{Answer, Overview, ROUTE};
use ringway_reshard::{AdminClient, Error, Etcd, Registry};
use ringway_store::__internal::parallel_map;

use super::reshard::parse_address;
use crate::etcd::EtcdFlags;
use crate::failure::{Failure, Result};
use crate::output;
use crate::secrets::TokenFlags;

/// A proxy may itself wait four seconds for a node and its Sentinels.
const ANSWER_TIME: Duration = Duration::from_secs(5);

/// Watch a proxied pool: its nodes, hot keys, slow requests and any move
///
/// On a terminal it updates every second: Tab shows one list at a time, the arrows scroll, and q
/// quits. Piped, it prints one report.
#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("proxies").args(["admin", "etcd"]).required(true)),
    after_help = "\
Examples:
  ringway top --admin 127.0.0.1:9900
  ringway top --admin 127.0.0.1:9900 --json

To sum several proxies, give --etcd URL --pool NAME in place of --admin."
)]
pub struct Args {
    /// The proxy's admin port: PORT on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    admin: Option<String>,
    /// The pool's name in etcd, or in a proxy that serves several
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    #[command(flatten)]
    token: TokenFlags,
    /// Print one report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    etcd: EtcdFlags,
}

struct Pool {
    client: AdminClient,
    is_named: bool,
    proxies: Proxies,
}

enum Proxies {
    At(String),
    Listed(Box<Etcd>),
}

#[derive(serde::Serialize)]
struct Report {
    #[serde(flatten)]
    overview: Overview,
    proxies: Vec<Proxy>,
    /// What else is wrong, in sentences.
    #[serde(skip)]
    warnings: Vec<String>,
    #[serde(skip)]
    keys_hidden: Option<String>,
}

#[derive(serde::Serialize)]
struct Proxy {
    address: String,
    /// Why it is left out of the sums.
    error: Option<String>,
}

pub fn run(args: &Args) -> Result {
    let proxies = match args.etcd.read()?.zip(args.pool.as_ref()) {
        Some((access, name)) => Proxies::Listed(Etcd::new(&access, name)?.into()),
        None => Proxies::At(args.admin.clone().expect("one of the two is required")),
    };
    let client = AdminClient::new(args.pool.clone(), args.token.read()?);
    let pool = Pool { client, is_named: args.pool.is_some(), proxies };
    let report = pool.ask()?;
    let is_terminal = std::io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb");
    match (args.json, is_terminal) {
        (true, _) => output::print_json(&report),
        (false, false) => output::print(&sections::plain(&report)),
        (false, true) => screen::run(pool, report),
    }
}

impl Pool {
    /// Fails only if no proxy answers.
    fn ask(&self) -> Result<Report> {
        let mut addresses = match &self.proxies {
            Proxies::At(address) => vec![address.clone()],
            Proxies::Listed(etcd) => {
                etcd.read()?.members.into_iter().map(|it| it.address).collect()
            }
        };
        // A proxy that was killed is still listed, beside its successor.
        addresses.sort();
        addresses.dedup();
        let outcomes = parallel_map(&addresses, |_, address| self.ask_one(address));
        let (mut answers, mut proxies, mut warnings, mut failure) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        for (address, outcome) in addresses.into_iter().zip(outcomes) {
            let error = outcome.as_ref().err().map(ToString::to_string);
            match outcome {
                Ok(answer) => {
                    let draining = answer.draining.then(|| "it is draining".to_owned());
                    let troubles = answer.alarm.iter().chain(&draining);
                    warnings.extend(troubles.map(|it| format!("Proxy {address}: {it}.")));
                    answers.push(answer);
                }
                Err(error) => {
                    warnings.push(format!("Proxy {address} is left out: it {error}."));
                    let words = format!("the proxy at {address} {error}");
                    failure = Some(match error {
                        Error::Invalid(_) => Failure::BadInput(words),
                        _ => Failure::Failed(words),
                    });
                }
            }
            proxies.push(Proxy { address, error });
        }
        if answers.is_empty() {
            let none = || Failure::Failed("the pool has no proxy; start one with --etcd".into());
            return Err(failure.unwrap_or_else(none));
        }
        let keys_hidden = answers.iter().find_map(|it| it.keys_hidden.clone());
        Ok(Report { overview: Overview::sum(&answers), proxies, warnings, keys_hidden })
    }

    fn ask_one(&self, address: &str) -> ringway_reshard::Result<Answer> {
        let answer: Answer = self.client.get(address, ROUTE, ANSWER_TIME)?;
        match answer.pools.len() > 1 && !self.is_named {
            true => Err(Error::name_a_pool(answer.pools.iter().map(String::as_str))),
            false => Ok(answer),
        }
    }
}
