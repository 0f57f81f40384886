use std::fs;

use ringway_testkit::{Memcached, Redis, free_port, pool, tool};

use crate::support::*;

#[test]
fn a_redis_client_can_do_nothing_until_it_authenticates() {
    let (_servers, proxy) = with_redis("--password-env SECRET");
    let mut client = proxy.connect();
    for command in ["SET k v", "PING", "INFO", "MULTI", "COMMAND", "DBSIZE", "HELLO 3", "MGET a b"]
    {
        assert_has(client.ask(command), &["-NOAUTH"]);
    }
    for command in ["AUTH s3cre", "AUTH other s3cret", "HELLO 3 AUTH default wrong"] {
        assert_has(client.ask(&format!("{command}\nGET k")), &["-WRONGPASS", "-NOAUTH"]);
    }
    assert_eq!(client.ask("AUTH s3cret\nGET k"), "+OK $-1");
    assert_has(client.ask("RESET\nGET k"), &["-NOAUTH"]);
    assert_eq!(proxy.connect().pipeline("HELLO 3 AUTH default s3cret\nGET k")[1], "_");

    for request in
        ["*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$20000\r\n", "*11\r\n", &"AUTH guess\r\n".repeat(100)]
    {
        let mut stranger = proxy.connect();
        stranger.send(request);
        assert!((1..=16).contains(&stranger.rest().lines().count()));
    }
}

#[test]
fn memcached_passwords_work_on_both_sides() {
    let users = tempfile::NamedTempFile::new().unwrap();
    fs::write(&users, "app:s3cret\n").unwrap();
    fs::set_permissions(&users, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    let server = Memcached::with(&["-Y", users.path().to_str().unwrap()]);
    let topology = pool("memcached", [server.address()])
        .option("username", "app")
        .option("password_env", "SECRET");
    let proxy = Proxy::start(topology, "--password-env SECRET --timeout 60");
    let mut client = proxy.connect();
    client.send("get k\r\nset k 0 0 9\r\nany wrong\r\n");
    assert_eq!(
        [client.line(), client.line()],
        ["CLIENT_ERROR unauthenticated", "CLIENT_ERROR authentication failure"]
    );
    assert_eq!(client.lines("set k 0 0 10\nany s3cret\nget k\nms k 1\nv"), "STORED|END|HD");
}

#[test]
fn tls_and_passwords_work_on_both_sides() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port().to_string());
    let ([ours, key], [other, _]) =
        (certificate(folder.path(), "ours"), certificate(folder.path(), "other"));
    let _server = Redis::with(&[
        "--tls-port",
        &port,
        "--tls-cert-file",
        &ours,
        "--tls-key-file",
        &key,
        "--tls-ca-cert-file",
        &ours,
        "--requirepass",
        "s3cret",
    ]);
    let start = |roots: &str| {
        let topology = pool("redis", [format!("127.0.0.1:{port}")])
            .option("password_env", "SECRET")
            .option("tls", true);
        let topology = topology
            .option("tls_ca_file", roots)
            .option("tls_cert_file", &ours)
            .option("tls_key_file", &key);
        Proxy::start(
            topology,
            &format!(
                "--tls-cert-file {ours} --tls-key-file {key} --password-env SECRET --timeout 60"
            ),
        )
    };
    let ask = |proxy: &Proxy, command: &str| {
        let mut cli = tool("redis-cli");
        cli.args(["--tls", "--cacert", &ours, "-p", &proxy.port.to_string()])
            .env("REDISCLI_AUTH", "s3cret");
        succeeded(cli.args(command.split(' ')).output())
    };
    let proxy = start(&ours);
    assert_eq!(ask(&proxy, &format!("SET k {}", "v".repeat(100_000))), "OK\n");
    assert_eq!(ask(&proxy, "SETRANGE k 9999999 x"), "10000000\n");
    assert_eq!(ask(&proxy, "GET k").len(), 10_000_001);
    assert_has(ask(&start(&other), "GET k"), &["certificate"]);
}

#[test]
fn no_secret_is_shown_when_a_node_refuses_it() {
    // A server quotes the arguments of a command that it does not know.
    let servers = [Redis::with(&["--rename-command", "AUTH", ""])];
    let proxy =
        Proxy::start(redis_pool(&servers).option("password_env", "SECRET"), "-v 11 --timeout 60");
    let shown = [proxy.connect().ask("GET k"), proxy.status().to_string(), proxy.process.log()];
    assert!(
        shown
            .iter()
            .all(|text| text.contains("did not accept the password") && !text.contains("s3cret")),
        "{shown:?}"
    );
}

#[test]
fn a_reload_changes_the_password_and_keeps_the_clients() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\u{feff}old\r\n").unwrap();
    let (_servers, proxy) = with_redis(&format!("--password-file {}", file.path().display()));
    let mut client = proxy.connect();
    assert_eq!(client.ask("AUTH old"), "+OK");
    fs::write(&file, "new").unwrap();
    proxy.process.signal("HUP");
    proxy.process.await_log("reloaded the settings");
    assert_eq!(client.ask("PING"), "+PONG");
    assert_has(proxy.connect().ask("AUTH old\nAUTH new"), &["-WRONGPASS", "+OK"]);
}

#[test]
fn the_admin_token_guards_all_but_the_health_check() {
    let (_servers, proxy) = with_redis("--admin-token-env SECRET");
    let status =
        |path, token| http_get(proxy.admin, path, &format!("Authorization: Bearer {token}\r\n")).0;
    assert_eq!(
        [status("/status", "wrong"), status("/metrics", ""), status("/healthz", "")],
        [401, 401, 200]
    );
    assert_eq!([status("/status", "s3cret"), status("/metrics", "s3cret")], [200, 200]);
}
