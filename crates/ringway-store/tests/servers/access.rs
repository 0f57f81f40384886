//! Passwords, users, databases, sockets and TLS.

use std::fs;
use std::time::Duration;

use ringway::Node;
use ringway_store::{Options, Step, Store};
use ringway_testkit::{Memcached, Process, Redis, eventually, free_port, pool, tool};

use crate::support::*;

#[test]
fn passwords_and_users_work_and_are_never_repeated() {
    let server = Redis::with(&[
        "--requirepass",
        "hunter2",
        "--user",
        "app",
        "on",
        ">hunter3",
        "~app:*",
        "+@read",
        "+@write",
    ]);
    let with_password = |password: &str| {
        let file = server.process.path("password");
        fs::write(&file, format!("{password}\r\n")).unwrap();
        pool("redis", [server.address()]).option("password_file", file.display())
    };
    assert_whole(&filled(&with_password("hunter2").build().unwrap(), 3), 3);
    let confined =
        Store::open(&with_password("hunter3").option("username", "app").build().unwrap()).unwrap();
    confined.set("app:k", "v", None).unwrap();
    assert_fails(confined.get("key:0"), &["NOPERM"]);

    let wrong = with_password("hunter4").build().unwrap();
    let errors = [
        assert_fails(Store::open(&wrong).unwrap().get("k"), &["node \"a\"", "password"]),
        assert_fails(migrate(&wrong, &wrong, &Options::default()), &["password"]),
        assert_fails(
            Store::open(&on_redis([&server])).unwrap().get("k"),
            &["NOAUTH", "password_env"],
        ),
        assert_fails(
            Store::open(&pool("redis", []).option("password_env", "hunter2").build().unwrap()),
            &["not set"],
        ),
    ];
    assert!(!format!("{errors:?} {confined:?}").contains("hunter"));
}

#[test]
fn a_unix_socket_and_another_database_are_reached() {
    let server = Redis::start();
    let [one, two] =
        [1, 2].map(|db| pool("redis", [server.socket()]).option("db", db).build().unwrap());
    filled(&one, 10);
    assert_eq!(server.ask::<u64>("DBSIZE"), 0);
    assert_fails(migrate(&one, &two, &Options::default()), &["another server or database"]);
    assert_eq!(migrate(&one, &two, &Options::default().already_there(Some(false))).unwrap(), 10);
    assert_settled(&two, 10);
}

#[cfg(unix)]
#[test]
fn memcached_is_reached_on_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let socket = folder.path().join("socket").display().to_string();
    let _server = Process::spawn(|_| {
        let mut command = tool("memcached");
        command.args(["-u", "nobody", "-s", &socket]);
        command
    });
    eventually(|| std::os::unix::net::UnixStream::connect(&socket).is_ok());
    assert_whole(&filled(&pool("memcached", [format!("unix:{socket}")]).build().unwrap(), 10), 10);
}

#[test]
fn tls_checks_the_server_and_presents_a_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name).display().to_string();
    for name in ["ours", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(file(name), made.cert.pem()).unwrap();
        fs::write(file(&format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
    }
    let (port, certificate, key) = (free_port().to_string(), file("ours"), file("ours.key"));
    let server = Redis::with(&[
        "--tls-port",
        &port,
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
        "--tls-ca-cert-file",
        &certificate,
    ]);
    eventually(|| server.ask::<String>("PING") == "PONG");
    let open = |roots: &str| {
        let builder =
            pool("redis", []).node(Node::unnamed(format!("127.0.0.1:{port}"))).option("tls", true);
        let builder = builder
            .option("tls_ca_file", file(roots))
            .option("tls_cert_file", &certificate)
            .option("tls_key_file", &key);
        Store::open(&builder.build().unwrap()).unwrap()
    };
    open("ours").set("k", "v", None).unwrap();
    assert_eq!(server.ask::<String>("GET k"), "v");
    assert_fails(open("other").get("k"), &["certificate"]);
}

#[test]
fn settings_that_would_be_ignored_are_refused() {
    let open =
        |protocol, key, value| Store::open(&pool(protocol, []).option(key, value).build().unwrap());
    assert_fails(open("memcached", "db", "1"), &["only with Redis"]);
    assert_fails(open("redis", "username", "app"), &["needs a password"]);
    assert_fails(open("redis", "tls_ca_file", "Cargo.toml"), &["tls = true"]);
}

#[cfg(unix)]
#[test]
fn data_moves_between_memcached_servers_with_a_password_and_tls() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let file = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) =
        (file("pem", &made.cert.pem()), file("key", &made.signing_key.serialize_pem()));
    let (users, tls) =
        (file("users", "app:hunter2\n"), format!("ssl_chain_cert={certificate},ssl_key={key}"));
    let servers = [(); 2].map(|()| Memcached::with(&["-Y", &users, "-Z", "-o", &tls]));
    let topology = |nodes: usize, password: Option<&str>| {
        let builder = pool("memcached", servers[..nodes].iter().map(Memcached::address));
        let builder = builder.option("tls", true).option("tls_ca_file", &certificate);
        let with = |password| {
            builder
                .clone()
                .option("username", "app")
                .option("password_file", file(password, password))
        };
        password.map_or(builder.clone(), with).build().unwrap()
    };
    let [old, new] = [1, 2].map(|nodes| topology(nodes, Some("hunter2")));
    filled(&old, 30_000);
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), moving(&old, &new, 30_000));
    assert_settled(&new, 30_000);

    let get = |password| Store::open(&topology(1, password)).unwrap().get("k");
    assert_fails(get(None), &["needs a user name and a password"]);
    assert!(
        !assert_fails(get(Some("hunter3")), &["did not accept"]).to_string().contains("hunter")
    );
}

#[test]
fn servers_that_close_idle_connections_are_kept_busy() {
    let redis = [(); 3].map(|()| Redis::with(&["--timeout", "1"]));
    let memcached = [(); 3].map(|()| Memcached::with(&["-o", "idle_timeout=1"]));
    std::thread::scope(|scope| {
        for (protocol, addresses) in [
            ("redis", redis.each_ref().map(Redis::address)),
            ("memcached", memcached.each_ref().map(Memcached::address)),
        ] {
            scope.spawn(move || {
                let [old, new] = [2, 3]
                    .map(|nodes| pool(protocol, addresses[..nodes].to_vec()).build().unwrap());
                filled(&old, 300);
                let linger =
                    once_at(Step::Copying, 1, || std::thread::sleep(Duration::from_millis(3200)));
                migrate(&old, &new, &linger).unwrap();
                assert_settled(&new, 300);
            });
        }
    });
}
