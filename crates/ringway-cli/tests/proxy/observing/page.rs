//! With `SCREENSHOTS=FOLDER`, these also save what the browser shows.

use ringway::{Group, Node, Topology};
use ringway_testkit::{Process, Redis, Site};

use super::*;

fn browse(scenario: &str, port: u16, admin: u16, process: &Process) {
    let arguments = [port.into(), admin.into(), process.id()].map(|it| it.to_string());
    assert_eq!(
        succeeded(node("observing/page.js").arg(scenario).args(arguments).output()),
        "done\n"
    );
}

#[test]
fn it_names_the_hot_node_and_key_follows_a_move_and_says_when_the_proxy_is_gone() {
    let mut site = Site::with(BINARY, "redis", &[&["--maxmemory", "64mb"][..]; 4]);
    site.add_proxy("abc.toml --timeout 60");
    let proxy = &site.proxies[0];
    Wire::to(proxy.port).ask(&(0..4000).map(|at| format!("SET user:{at} v\n")).collect::<String>());
    let _copier = Process::spawn(|_| site.reshard("abcd.toml --yes --rate 10"));
    browse("busy", proxy.port, proxy.admin, &proxy.process);
}

#[test]
fn it_asks_for_the_token_and_keeps_keys_and_names_as_text() {
    let (server, name) = (Redis::start(), "<img src=x onerror=hacked=1>");
    let topology = Topology::builder()
        .option("protocol", "redis")
        .nodes([Node::new(name).with_address(server.address())]);
    let topology = topology.groups([Group::new("<b>jobs").with_prefixes(["<i>"]).with_node(name)]);
    let proxy = Proxy::start(topology, "--admin-token-env SECRET --slow-ms 0 --timeout 60");
    browse("locked", proxy.port, proxy.admin, &proxy.process);
}

#[test]
fn with_two_hundred_nodes_the_one_that_is_down_comes_first() {
    let server = Redis::start();
    let address = |at| {
        if at == 137 {
            format!("127.0.0.1:{}", ringway_testkit::free_port())
        } else {
            server.address()
        }
    };
    let nodes = (0..200).map(|at| Node::new(format!("cache-{at:03}")).with_address(address(at)));
    let proxy = Proxy::start(
        Topology::builder().option("protocol", "redis").nodes(nodes),
        "--threads 1 --timeout 60",
    );
    browse("large", proxy.port, proxy.admin, &proxy.process);
}
