//! What operators see of a pool: metrics, hot keys, the slow log, `ringway top` and the live page.

mod hot_keys;
mod metrics;
mod page;
mod slow_log;
mod top;

use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// Keeps a server busy for as many microseconds as its argument says.
const BUSY: &str = "local/t=function()local/n=redis.call('TIME')return/n[1]*1e6+n[2]/end/local/s=t()while/t()<s+ARGV[1]do/end";

fn busy(key: &str, micros: u32) -> Vec<u8> {
    let source = BUSY.replace('/', " ");
    redis::cmd("EVAL").arg(source).arg(1).arg(key).arg(micros).get_packed_command()
}

fn top(admin: u16, flags: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(format!("top --admin {admin} {flags}").split_whitespace()).env("SECRET", "s3cret");
    command
}

fn report(proxy: &Proxy) -> Value {
    serde_json::from_str(&succeeded(top(proxy.admin, "--json").output())).unwrap()
}

fn list<'a>(report: &'a Value, name: &str) -> &'a [Value] {
    report[name].as_array().unwrap()
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}
