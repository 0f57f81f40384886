//! `SCAN` over nodes whose cursors are wide, as Kvrocks' are and Redis' never are.

use std::io::{self, BufRead, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use ringway_testkit::{Redis, pool};

use crate::support::*;

const MOST_CONNECTIONS: usize = 100;

/// Relays to a real server, on which every scan takes two steps, with `cursor` between them.
fn with_cursor(server: &Redis, cursor: u64) -> String {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.address());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().take(MOST_CONNECTIONS).flatten() {
            let Ok(upstream) = TcpStream::connect(&server) else { return };
            let [mut from, mut to] = [&upstream, &client].map(|it| it.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            thread::spawn(move || forward(Wire::over(client), upstream, cursor));
        }
    });
    address
}

fn forward(mut client: Wire, mut upstream: TcpStream, cursor: u64) -> io::Result<()> {
    while !client.0.fill_buf()?.is_empty() {
        let request = client.reply();
        let words: Vec<_> = request.split(' ').skip(2).step_by(2).collect();
        let command = match words[..] {
            ["SCAN", "0"] => format!("EVAL return{{'{cursor}',{{}}}} 0"),
            ["SCAN", given] if given == cursor.to_string() => "SCAN 0 COUNT 1000".to_owned(),
            ["SCAN", _] => "EVAL return{err='garbled'} 0".to_owned(),
            _ => words.join(" "),
        };
        upstream.write_all(encoded(&command).as_bytes())?;
    }
    Ok(())
}

/// Returns how many keys a whole scan finds in a pool that has one a node, or its error.
fn scan(cursor: u64) -> Result<usize, String> {
    let servers = [(); 3].map(|()| Redis::start());
    let addresses = servers.iter().map(|server| with_cursor(server, cursor));
    let proxy = Proxy::start(pool("redis", addresses), "--timeout 60");
    let (mut client, mut place, mut found) = (proxy.connect(), "0".to_owned(), 0);
    (0..3).for_each(|node| drop(client.ask(&format!("SET {} v", proxy.key_of(node)))));
    for _ in 0..10 {
        let reply = client.ask(&format!("SCAN {place}"));
        if reply.starts_with('-') {
            assert_eq!(client.ask(&format!("GET {}", proxy.key_of(0))), "$1 v");
            return Err(reply);
        }
        found += reply.matches("key").count();
        place = reply.split(' ').nth(2).unwrap().to_owned();
        if place == "0" {
            return Ok(found);
        }
    }
    panic!("the scan does not end");
}

#[test]
fn a_cursor_that_fits_comes_back_to_its_node_unchanged() {
    for cursor in [1, (1 << 32) + 1, (1 << 53) + 1] {
        assert_eq!(scan(cursor), Ok(3));
    }
}

#[test]
fn a_cursor_that_does_not_fit_is_named_as_the_cause() {
    for cursor in [1 << 56, 1 << 63, u64::MAX] {
        assert_has(scan(cursor).unwrap_err(), &["-ERR", "cursor"]);
    }
}
