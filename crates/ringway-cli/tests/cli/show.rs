use crate::support::*;

#[test]
fn json_gives_shares_targets_and_the_peak() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.toml",
        "nodes = [{ name = 'a', weight = 3 }, { name = 'b' }, { name = 'c', weight = 0 }]",
    );
    let report = sandbox.json("show t.toml");
    let figure = |node: usize, field: &str| report["nodes"][node][field].as_f64().unwrap();
    assert_eq!([0, 1, 2].map(|node| figure(node, "target")), [0.75, 0.25, 0.0]);
    assert_eq!((figure(0, "share") + figure(1, "share"), figure(2, "share")), (1.0, 0.0));
    assert_near(
        &report["peak_to_mean"],
        (figure(0, "share") / 0.75).max(figure(1, "share") / 0.25),
        1e-12,
    );
    assert_eq!(report["nodes"][1]["name"], "b");
}

#[test]
fn wide_names_keep_the_columns_aligned() {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", "nodes = [{ name = '节点节点' }, { name = 'ab' }]");
    let text = sandbox.run("show t.toml").text();
    assert!(text.contains("\n节点节点       1") && text.contains("\nab             1"), "{text}");
}

#[test]
fn colour_is_left_out_of_a_pipe_unless_forced() {
    let sandbox = Sandbox::new();
    let show = format!("show {THREE}");
    assert!(!sandbox.run(&show).text().contains('\x1b'));
    let forced = sandbox.command(&show).env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR").output();
    assert!(Run(forced.unwrap()).text().contains('\x1b'));
}

#[test]
fn completions_name_the_commands() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(Sandbox::new().run(&format!("completions {shell}")).text().contains("locate"));
    }
}
