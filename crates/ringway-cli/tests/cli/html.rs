//! The pages, opened in headless Chromium.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

const HOSTILE: [&str; 3] =
    ["<script>hacked=1</script>", "\"><img src=x onerror=hacked=1>", "</title></svg>&amp;"];

const PROBE: &str = "<script>onload = () => document.write(JSON.stringify({
    hacked: 'hacked' in window,
    scripts: document.scripts.length,
    outside: document.querySelectorAll('[src], [href]').length,
    requests: performance.getEntriesByType('resource').length,
    overflows: document.documentElement.scrollWidth > innerWidth,
    paper: getComputedStyle(document.body).backgroundColor,
    drawn: [...document.querySelectorAll('svg path, .bar')].filter(e => e.getBoundingClientRect().width).length,
    text: encodeURI(document.body.innerText),
}))</script>";

/// Opens the page without its security policy, so that only the escaping protects it.
fn inspect(sandbox: &Sandbox, page: &str, dark: bool) -> Value {
    let html = sandbox.read(page);
    assert!(html.len() < 2_000_000 && !html.contains("NaN") && !html.contains("url("));
    assert!(html.contains("default-src 'none'"));
    sandbox.write("probed.html", html.replace("Content-Security-Policy", "Off") + PROBE);

    let mut chromium = Command::new(std::env::var("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--window-size=500,900",
        "--dump-dom",
    ]);
    // Chromium's sandbox refuses to run as root.
    if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)));
    chromium.arg(format!("--user-data-dir={}", sandbox.path("profile").display()));
    let output =
        chromium.arg(sandbox.path("probed.html")).output().expect("scripts/test installs Chromium");
    let dom = Run(output).text();
    let found: Value =
        serde_json::from_str(&dom[dom.find('{').unwrap()..=dom.rfind('}').unwrap()]).unwrap();
    for (field, expected) in [("scripts", 1), ("outside", 0), ("requests", 0)] {
        assert_eq!(found[field], expected, "{page}: {field}");
    }
    assert!(found["hacked"] == false && found["overflows"] == false, "{page}");
    assert_eq!(found["paper"] == "rgb(255, 255, 255)", !dark);
    assert!(found["drawn"].as_u64().unwrap() >= 5, "{page}");
    found
}

#[test]
fn names_stay_text_on_every_page_in_light_and_dark() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", topology("", HOSTILE) + "weight = 2");
    sandbox.write("new.toml", topology("", &HOSTILE[..2]) + "weight = 2\nzone = 'z'");
    for (command, dark) in
        [("show t.toml", false), ("plan t.toml new.toml", true), ("compare new.toml", true)]
    {
        sandbox.run(&format!("{command} --html page.html")).text();
        let text = inspect(&sandbox, "page.html", dark)["text"].to_string();
        assert!(text.contains("%3Cimg%20src=x%20onerror=hacked=1%3E"), "{command}: {text}");
    }
}

#[test]
fn a_thousand_nodes_with_long_names_fit() {
    let sandbox = Sandbox::new();
    let names = || (0..1000).map(|number| format!("{}{number}", "<&".repeat(400)));
    sandbox.write("t.toml", topology("", names()));
    sandbox.write("modulo.toml", topology("scheme = 'modulo'", names()));
    for command in ["show t.toml", "plan t.toml --add new", "plan t.toml modulo.toml"] {
        sandbox.run(&format!("{command} --html page.html")).text();
        assert!(
            inspect(&sandbox, "page.html", false)["text"]
                .as_str()
                .unwrap()
                .contains("other%20nodes")
        );
    }
}

#[test]
fn a_plan_that_moves_nothing_still_makes_a_page() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("plan {THREE} {THREE} --html page.html")).text();
    assert!(
        inspect(&sandbox, "page.html", false)["text"].as_str().unwrap().starts_with("0.00%25%20of")
    );
}
