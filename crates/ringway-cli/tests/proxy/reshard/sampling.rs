//! With `--yes`, a large source is only sampled before its keys are copied.

use ringway::Placement;

use super::support::*;

const KEYS: usize = 104_000;

/// Nodes `a` and `b` serve, with every key on `a`, and `c` is to join them.
fn large_pool() -> Site {
    let mut site = Site::with(BINARY, "redis", &[&[], &[], &[]]);
    let old = Placement::new(&site.topology("ab")).unwrap();
    let keys = (0..).map(|number| format!("key:{number}"));
    let keys = keys.filter(|key| old.locate(key).unwrap().name() == "a").take(KEYS);
    let mut server = Wire::to(site.ports[0]);
    for keys in keys.collect::<Vec<_>>().chunks(2000) {
        assert_eq!(server.ask(&format!("MSET {} v", keys.join(" v "))), "+OK");
    }
    site.add_proxy("ab.toml --timeout 30");
    site
}

fn report(site: &Site, flags: &str) -> (Value, String) {
    let output = site.reshard(&format!("abc.toml --json --yes {flags}")).output().unwrap();
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{notes}");
    (serde_json::from_slice(&output.stdout).unwrap(), notes)
}

#[test]
fn the_plan_is_an_estimate_and_the_summary_is_exact() {
    let site = large_pool();
    let (exact, notes) = report(&site, "--dry-run");
    assert!(!notes.contains("from a sample"), "{notes}");
    let (moved, notes) = report(&site, "");
    assert!(notes.contains("from a sample"), "{notes}");
    for field in ["keys", "moving_keys", "moving_bytes", "flows"] {
        assert_eq!(moved[field], exact[field], "{field}");
    }
    assert_eq!(moved["moved_keys"], exact["moving_keys"]);
}

#[test]
fn a_stray_that_the_sample_misses_stops_the_move_and_every_rerun_before_the_commit() {
    let site = large_pool();
    let (old, mut server) =
        (Placement::new(&site.topology("ab")).unwrap(), Wire::to(site.ports[0]));
    let strays = (0..).map(|number| format!("stray:{number}"));
    let mut strays = strays.filter(|key| old.locate(key).unwrap().name() == "b");
    // Each server orders its keys in its own way.
    let is_unseen = |stray: &String| {
        server.ask(&format!("SET {stray} v"));
        let is_seen = server.ask(&format!("SCAN 0 MATCH {stray} COUNT 20000")).contains(stray);
        is_seen.then(|| server.ask(&format!("DEL {stray}"))).is_none()
    };
    let stray = strays.find(is_unseen).unwrap();
    for _ in 0..2 {
        assert_has(failed(site.reshard("abc.toml --yes"), 1), &[&stray, "--abort"]);
    }
    succeeded(site.reshard("--abort").output());
    assert_has(failed(site.reshard("abc.toml --dry-run"), 1), &["strays in all: 1"]);
    let sizes = [0, 2].map(|at| Wire::to(site.ports[at]).ask("DBSIZE"));
    assert_eq!(sizes, [format!(":{}", KEYS + 1), ":0".into()]);
}

#[test]
fn a_destination_that_is_short_of_room_is_still_refused_before_anything_changes() {
    let site = large_pool();
    Wire::to(site.ports[2]).ask("CONFIG SET maxmemory 3mb");
    let refusal = failed(site.reshard("abc.toml --yes"), 1);
    assert!(refusal.contains("too little room") && !refusal.contains("note: copying"), "{refusal}");
}
