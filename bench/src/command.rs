//! The whole `ringway locate` command, beside `cut -f1`.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::measure::{header, interleaved, ms, peak_memory_of, row, speedup};
use crate::ring::ring;
use crate::workload::Keys;

pub fn ringway() -> Command {
    Command::new(std::env::var_os("RINGWAY").expect("scripts/bench sets RINGWAY"))
}

pub fn locate() {
    let folder = tempfile::tempdir().unwrap();
    let (topology, keys) = (folder.path().join("ring.toml"), folder.path().join("keys.txt"));
    fs::write(&topology, ring(100).to_string()).unwrap();
    let mut ringway = ringway();
    ringway.arg("locate").arg(&topology);

    header(&["Keys", "`ringway locate`", "`cut -f1`", "Speed-up", "Peak memory"]);
    for count in [1_000_000, 10_000_000] {
        let lines: Vec<u8> =
            Keys::new(count).iter().flat_map(|key| key.iter().chain(b"\n")).copied().collect();
        fs::write(&keys, lines).unwrap();
        let [ours, peer] = interleaved([&mut || run(&mut ringway, &keys), &mut || {
            run(Command::new("cut").arg("-f1"), &keys)
        }]);
        row(&[
            &count,
            &ms(ours),
            &ms(peer),
            &speedup(ours, peer),
            &peak_memory(&mut ringway, &keys),
        ]);
    }
}

pub fn run(command: &mut Command, input: &Path) {
    let status = command.stdin(File::open(input).unwrap()).stdout(Stdio::null()).status();
    assert!(status.unwrap().success());
}

/// Asks Linux once all the keys are in, while the open pipe keeps the process alive.
pub fn peak_memory(command: &mut Command, input: &Path) -> String {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    std::io::copy(&mut File::open(input).unwrap(), child.stdin.as_mut().unwrap()).unwrap();
    let peak = peak_memory_of(child.id()).unwrap();
    assert!(child.wait().unwrap().success());
    peak
}
