//! `sentinels` and `sentinel_name` in a topology.

use ringway::{Node, Topology};

const SENTINELS: &str = "sentinels = [\"s1:26379\", \"s2\"]\n";
const NODE: &str = "[[nodes]]\nname = \"a\"\nsentinel_name = \"orders\"\n";

#[test]
fn they_change_no_owner() {
    let followed: Topology = format!("{SENTINELS}{NODE}").parse().unwrap();
    let plain = Topology::builder().node(Node::new("a").with_address("h:1")).build().unwrap();
    assert_eq!(followed.fingerprint(), plain.fingerprint());
    let node = Node::new("a").with_address("h:1").with_sentinel_name("orders");
    let built = Topology::builder().option("sentinels", " s1:26379, s2,s2,").node(node).build();
    assert_eq!(built.unwrap(), followed);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, line, words) in [
        (NODE.to_owned(), 3, "no Sentinels to ask"),
        (
            format!("{SENTINELS}{NODE}address = \"h:1\""),
            4,
            "both an `address` and a `sentinel_name`",
        ),
        (format!("{SENTINELS}[[nodes]]\nsentinel_name = \"orders\""), 2, "has no name"),
        (format!("{SENTINELS}[[nodes]]\nname = \"a\"\nsentinel_name = \" \""), 4, "is empty"),
        (format!("{NODE}{SENTINELS}"), 4, "wrong place"),
        (format!("sentinels = []\n{NODE}"), 1, "is empty"),
        (format!("sentinels = [26379]\n{NODE}"), 1, "list of text"),
        (format!("sentinels = [\"redis://:s3cret@h:1\"]\n{NODE}"), 1, "`sentinel_password_env`"),
        (format!("protocol = \"memcached\"\n{SENTINELS}{NODE}"), 2, "only with Redis"),
    ] {
        let error = text.parse::<Topology>().unwrap_err();
        assert!(
            error.to_string().contains(words) && !error.to_string().contains("s3cret"),
            "{error}"
        );
        assert_eq!(error.line(), Some(line), "{error}");
    }
}
