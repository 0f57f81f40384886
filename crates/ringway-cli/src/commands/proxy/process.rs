//! The proxy as a service: its log, its pid file, and running in the background.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::stdio::{dup2_stderr, dup2_stdout};
use tracing::level_filters::LevelFilter;

use crate::failure::{Failure, Result};
use crate::output;

/// Set for the copy of the process that `--daemonize` starts.
const DETACHED: &str = "RINGWAY_DETACHED";
const NOWHERE: &str = "/dev/null";

#[derive(clap::Args)]
#[command(next_help_heading = "The process, with twemproxy's flags")]
pub struct ProcessFlags {
    /// Go to the background once listening
    #[arg(short, long)]
    daemonize: bool,
    /// How much to log: up to 3 errors, 4 warnings, 5 and 6 events, from 7 detail
    #[arg(short, long, alias = "verbosity", value_name = "N", default_value_t = 5)]
    verbose: u32,
    /// Append the log to this file, and open it again at SIGHUP [default: standard error]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the process's id to this file
    #[arg(short, long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// No effect: buffers are sized as they are needed
    #[arg(short, long, value_name = "BYTES")]
    mbuf_size: Option<u64>,
}

/// Removes the file when it is dropped.
pub struct PidFile<'a>(&'a Path);

impl ProcessFlags {
    pub fn must_detach(&self) -> bool {
        self.daemonize && std::env::var_os(DETACHED).is_none()
    }

    /// Until this, errors still reach whoever started the proxy.
    pub fn settle_in(&self) -> Result<Option<PidFile<'_>>> {
        let path = self.output.as_deref().or(self.daemonize.then_some(NOWHERE.as_ref()));
        let log = path.map(open_log).transpose()?;
        if let Some(path) = &self.pid_file {
            output::write_file(path, &std::process::id().to_string())?;
        }
        if self.daemonize {
            rustix::process::setsid().ok();
            output::print("ready")?;
            dup2_stdout(open_log(NOWHERE.as_ref())?).ok();
        }
        log.map(dup2_stderr);
        let level = match self.verbose {
            ..=3 => LevelFilter::ERROR,
            4 => LevelFilter::WARN,
            5 | 6 => LevelFilter::INFO,
            7.. => LevelFilter::DEBUG,
        };
        let logger = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
        // Reporting a failed write would panic on the same closed pipe.
        logger.with_max_level(level).log_internal_errors(false).init();
        Ok(self.pid_file.as_deref().map(PidFile))
    }

    pub fn reopen_log(&self) {
        match self.output.as_deref().map(open_log) {
            Some(Ok(log)) => drop(dup2_stderr(log)),
            Some(Err(failure)) => tracing::error!("{failure}"),
            None => {}
        }
    }
}

fn open_log(path: &Path) -> Result<File> {
    File::options().append(true).create(true).open(path).map_err(|error| {
        Failure::in_file(
            path,
            None,
            format!("cannot log to this file: {error}; check that its folder is writable"),
        )
    })
}

/// Runs the same command again in the background, and returns once that is listening.
pub fn detach() -> Result {
    let start = || {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).env(DETACHED, "1");
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let is_ready = child.stdout.take().expect("it is piped").read(&mut [0; 16])? > 0;
        io::Result::Ok(is_ready || child.wait()?.success())
    };
    match start() {
        Ok(true) => Ok(()),
        Ok(false) => Err(Failure::Failed("the proxy did not start".to_owned())),
        Err(error) => Err(Failure::Failed(format!("cannot go to the background: {error}"))),
    }
}

impl Drop for PidFile<'_> {
    fn drop(&mut self) {
        // A successor may have written its own id while this one drained.
        if fs::read_to_string(self.0).is_ok_and(|id| id == std::process::id().to_string()) {
            fs::remove_file(self.0).ok();
        }
    }
}
