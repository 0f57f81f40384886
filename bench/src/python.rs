//! The Python package, which `python.py` measures from the inside.

use std::process::Command;

pub fn lookups() {
    let python = std::env::var_os("PYTHON").expect("scripts/bench sets PYTHON");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/python.py");
    assert!(Command::new(python).arg(script).status().unwrap().success());
}
