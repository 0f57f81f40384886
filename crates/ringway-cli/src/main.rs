//! The `ringway` command: arguments and files in; tables, JSON and HTML out.

mod commands;
mod etcd;
mod failure;
mod figures;
mod html;
mod import;
mod input;
mod output;
mod rewrite;
mod secrets;
mod servers;
mod variants;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{audit, compare, identify, locate, migrate, plan, reshard, show, switchover};
use crate::failure::{Failure, Result};

/// Consistent hashing: which node owns a key, and what moves when the nodes change.
#[derive(Parser)]
#[command(name = "ringway", version, max_term_width = 100, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Examples:
  ringway locate examples/three-nodes.toml user:42
  ringway show examples/three-nodes.toml
  ringway plan examples/three-nodes.toml --add cache-d

Exit status: 0 done; 1 it ran, and the answer is bad or could not be written; 2 bad input.";

#[derive(Subcommand)]
enum Command {
    Locate(locate::Args),
    Show(show::Args),
    Plan(plan::Args),
    Compare(compare::Args),
    Import(commands::import::Args),
    Identify(identify::Args),
    Audit(audit::Args),
    Migrate(migrate::Args),
    #[cfg(unix)]
    Proxy(Box<commands::proxy::Args>),
    #[cfg(unix)]
    Advise(commands::advise::Args),
    #[cfg(unix)]
    Top(Box<commands::top::Args>),
    Reshard(Box<reshard::Args>),
    Switchover(switchover::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Examples:\n  ringway completions bash > ringway.bash")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Locate(args) => locate::run(&args),
        Command::Show(args) => show::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Import(args) => commands::import::run(&args),
        Command::Identify(args) => identify::run(&args),
        Command::Audit(args) => audit::run(&args),
        Command::Migrate(args) => migrate::run(&args),
        #[cfg(unix)]
        Command::Proxy(args) => commands::proxy::run(&args),
        #[cfg(unix)]
        Command::Advise(args) => commands::advise::run(&args),
        #[cfg(unix)]
        Command::Top(args) => commands::top::run(&args),
        Command::Reshard(args) => reshard::run(&args),
        Command::Switchover(args) => switchover::run(&args),
        Command::Completions { shell } => print_completions(shell),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> Result {
    // Into memory first, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ringway", &mut script);
    output::print_bytes(&script)
}
