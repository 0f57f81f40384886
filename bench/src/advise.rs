//! `ringway advise` on long captures in which no key comes twice, beside `cut` on the same file.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Instant;

use ringway_testkit::{Redis, pool};

use crate::command::{peak_memory, ringway, run};
use crate::measure::{header, row};

const LINES: usize = 10_000_000;

type Words = fn(usize, &mut fastrand::Rng) -> String;

const CASES: [(&str, Words); 4] = [
    ("`GET cache:N`", |line, _| format!("GET cache:{line}")),
    ("Random words in each of three parts", |_, rng| {
        format!("GET {}:{}:{}", word(rng), word(rng), word(rng))
    }),
    ("`RENAME` of such keys", |_, rng| {
        format!("RENAME {}:{} {}:{}", word(rng), word(rng), word(rng), word(rng))
    }),
    ("Transactions and scripts", |line, _| match line % 6 {
        0 => "MULTI".into(),
        1 | 2 => format!("SET :1:page:{line} value"),
        3 => "EXEC".into(),
        4 => format!("EVAL return(redis.call('incr',KEYS[1]..':n')) 1 job:{line}"),
        _ => format!("incr job:{}:n", line - 1),
    }),
];

fn word(rng: &mut fastrand::Rng) -> String {
    (0..8).map(|_| rng.lowercase()).collect()
}

pub fn captures() {
    let (folder, server) = (tempfile::tempdir().unwrap(), Redis::start());
    let [topology, capture] = ["one.toml", "capture"].map(|name| folder.path().join(name));
    fs::write(&topology, pool("redis", [server.address()]).build().unwrap().to_string()).unwrap();
    let mut advise = ringway();
    advise.arg("advise").arg(&topology).args(["--capture", "-"]);

    header(&["Ten million lines", "Time", "Against `cut`", "Peak memory"]);
    for (name, words) in CASES {
        let mut file = BufWriter::new(File::create(&capture).unwrap());
        let mut rng = fastrand::Rng::with_seed(1);
        for line in 0..LINES {
            let words = words(line, &mut rng).replace(' ', "\" \"");
            let client = if words.starts_with("incr") { "lua" } else { "10.0.0.9:50000" };
            writeln!(file, "{}.000001 [0 {client}] \"{words}\"", 1_700_000_000 + line / 100_000)
                .unwrap();
        }
        file.flush().unwrap();
        let [ours, peer] =
            [&mut advise, Command::new("cut").args(["-d\"", "-f4"])].map(|command| {
                let start = Instant::now();
                run(command, &capture);
                start.elapsed().as_secs_f64()
            });
        let (time, ratio) = (format!("**{ours:.1} s**"), format!("{:.1}×", ours / peer));
        let memory = format!("**{}**", peak_memory(&mut advise, &capture));
        row(&[&name, &time, &ratio, &memory]);
    }
}
