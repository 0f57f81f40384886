//! Passwords, users, databases, sockets and TLS.

use std::fs;

use ringway::Node;
use ringway_store::{Options, Store};
use ringway_testkit::{Process, Redis, eventually, free_port, pool, tool};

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
    assert_fails(open("memcached", "tls", "true"), &["only with Redis"]);
    assert_fails(open("redis", "username", "app"), &["needs a password"]);
    assert_fails(open("redis", "tls_ca_file", "Cargo.toml"), &["tls = true"]);
}
