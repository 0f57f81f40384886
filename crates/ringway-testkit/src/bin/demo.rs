//! Reshards a pool under checked traffic, and prints what it counted. Run it through `scripts/demo`.

use std::process::ExitCode;
use std::time::Duration;

use ringway_testkit::{Site, Tally};

const KEYS: usize = 200_000;

fn main() -> ExitCode {
    let binary = std::env::args_os().nth(1).expect("the one argument is the ringway command");
    let mut site = Site::new(binary, "redis");
    site.add_proxy("abc.toml");
    println!("Started four Redis servers, and a proxy over three of them. Storing {KEYS} keys.");
    let proxy = redis::Client::open(("127.0.0.1", site.proxies[0].port)).unwrap();
    let mut client = proxy.get_connection().unwrap();
    let pairs: Vec<_> = (0..KEYS).map(|number| (format!("user:{number}"), number)).collect();
    pairs.chunks(1000).for_each(|pairs| redis::cmd("MSET").arg(pairs).exec(&mut client).unwrap());

    println!("Three clients now read, write, delete and count, and check every reply.");
    let traffic = site.traffic(Duration::from_secs(10));
    println!(
        "\n$ ringway reshard four-nodes.toml --admin {} --rate 20000 --yes",
        site.proxies[0].admin
    );
    let has_moved = site.reshard("abcd.toml --rate 20000 --yes").status().unwrap().success();
    traffic.let_run();
    let Tally { requests, errors, wrong, worst_stall } = traffic.finish();

    let lost = pairs.chunks(1000).map(|pairs| {
        let keys: Vec<_> = pairs.iter().map(|(key, _)| key).collect();
        let values: Vec<Option<usize>> = redis::cmd("MGET").arg(keys).query(&mut client).unwrap();
        pairs.iter().zip(values).filter(|((_, stored), value)| *value != Some(*stored)).count()
    });
    let lost: usize = lost.sum();
    println!("\nRequests during the move: {requests}");
    println!("Errors and disconnects:   {}", errors.len());
    println!("Wrong replies:            {}", wrong.len());
    println!("Stored keys lost:         {lost} of {KEYS}");
    println!("Slowest request:          {:.1} ms", worst_stall.as_secs_f64() * 1e3);
    ExitCode::from(u8::from(!has_moved || errors.len() + wrong.len() + lost > 0))
}
