//! `plan --write`.

use crate::support::*;

fn rewritten(text: &str, change: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("t.toml", text);
    let planned = sandbox.json(&format!("plan t.toml {change} --write new.toml"));
    assert_eq!(sandbox.json("plan t.toml new.toml"), planned);
    sandbox.read("new.toml")
}

#[test]
fn comments_stay_and_defaults_are_spelled_out() {
    let text = "\
# The pool.

# About a.
[[nodes]]
name = 'a' # the oldest

# Rack two follows.

# About b.
[[nodes]]
name = 'b'

[[nodes]] # About c.
name = 'c'
weight = 2   # twice the memory
# The end.
";
    let expected = "\
# The pool.
version = 1
scheme = \"ring\"
points = 1000

# About a.
[[nodes]]
name = 'a' # the oldest
weight = 1

# Rack two follows.

[[nodes]] # About c.
name = 'c'
weight = 2.5   # twice the memory

[[nodes]]
name = \"d\"
address = \"10.0.0.4:6379\"
weight = 1
# The end.
";
    let change = "--remove b --weight c=2.5 --add d=10.0.0.4:6379";
    assert_eq!(rewritten(text, change), expected);
    assert_eq!(rewritten(&text.replace('\n', "\r\n"), change), expected.replace('\n', "\r\n"));
}

#[test]
fn the_opening_comment_outlives_the_first_node() {
    let text = "# The pool.\n[[nodes]]\nname = 'a'\n[[nodes]]\nname = 'b'\n";
    assert!(rewritten(text, "--remove a").starts_with("# The pool.\nversion = 1\n"));
}

#[test]
fn inline_nodes_become_tables_under_their_comments() {
    let text = "# The pool.\nnodes = [\n  { name = 'a' }, # About a.\n  { name = 'b' }, # About b.\n  # About c.\n  { name = 'c' } # Also c.\n]\npoints = 50\n";
    let written = rewritten(text, "--remove b");
    assert!(written.contains("# About a.\n[[nodes]]\nname = 'a'"), "{written}");
    assert!(written.contains("# About c.\n# Also c.\n[[nodes]]\nname = 'c'"), "{written}");
    assert!(written.contains("# The pool.") && !written.contains("About b"), "{written}");
}

#[test]
fn a_bare_address_joins_unnamed_nodes_as_one_of_them() {
    let written = rewritten("[[nodes]]\naddress = '10.0.0.1:6379'\n", "--add 10.0.0.2:6379");
    assert!(written.ends_with("[[nodes]]\naddress = \"10.0.0.2:6379\"\nweight = 1\n"), "{written}");
}

#[cfg(unix)]
#[test]
fn the_file_is_replaced_whole_through_a_link_and_keeps_its_mode() {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let sandbox = Sandbox::new();
    let original = sandbox.read(THREE);
    fs::set_permissions(sandbox.path(THREE), fs::Permissions::from_mode(0o640)).unwrap();
    symlink(THREE, sandbox.path("link.toml")).unwrap();
    let open_before = fs::File::open(sandbox.path(THREE)).unwrap();

    sandbox.run("plan link.toml --add cache-d --write link.toml").text();
    assert!(sandbox.read(THREE).contains("cache-d") && sandbox.path("link.toml").is_symlink());
    assert_eq!(fs::metadata(sandbox.path(THREE)).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(std::io::read_to_string(open_before).unwrap(), original);
}

#[test]
fn a_place_that_cannot_be_written_is_refused() {
    let write_to = |path: &str| Sandbox::new().run(&format!("plan {THREE} --add d --write {path}"));
    write_to("missing/new.toml").assert_refused(&["missing/new.toml", "folder exists"]);
    write_to("examples").assert_refused(&["not a plain file"]);
}
