//! Runs one of the programs in this folder. `harness.py` describes their side.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use ringway_testkit::{Process, eventually, tool};
use rustix::process::{Pid, Signal, kill_process_group};

pub struct Program(Process);

impl Program {
    pub fn start(file: &str, port: u16) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let folder = root.join("tests/proxy/reshard/applications");
        let mut command = if file.ends_with(".py") { tool("python") } else { Command::new("node") };
        command.arg(folder.join(file)).env("REDIS_PORT", port.to_string());
        command.env("PYTHONPATH", folder).env("PYTHONDONTWRITEBYTECODE", "1");
        command.env("NODE_PATH", root.join("../../target/tools/node/node_modules"));
        // So that its workers can be ended with it.
        command.process_group(0);
        Self(Process::spawn(|_| command))
    }

    /// Waits until each has done a round of jobs that starts after this call.
    #[track_caller]
    pub fn await_rounds(programs: &mut [Self]) {
        let wanted: Vec<_> = programs.iter().map(|program| program.rounds() + 2).collect();
        for (program, wanted) in programs.iter_mut().zip(wanted) {
            eventually(|| {
                assert!(program.0.is_running(), "it ended before it was told to");
                program.rounds() >= wanted
            });
        }
    }

    /// Tells each to stop, and to check that each job was done once.
    #[track_caller]
    pub fn finish_all<const N: usize>(programs: [Self; N]) {
        programs.iter().for_each(|program| fs::write(program.0.path("stop"), "").unwrap());
        for mut program in programs {
            assert!(program.0.wait().success());
            assert!(program.0.log().ends_with("jobs were each done once\n"));
        }
    }

    fn rounds(&self) -> u64 {
        fs::metadata(self.0.path("rounds")).map_or(0, |file| file.len())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if std::thread::panicking() {
            kill_process_group(Pid::from_raw(self.0.id() as i32).unwrap(), Signal::KILL).ok();
            let workers = fs::read_to_string(self.0.path("workers-log")).unwrap_or_default();
            eprintln!("after {} rounds:\n{}\n{workers}", self.rounds(), self.0.log());
        }
    }
}
