//! Prints the tables of `docs/performance.md`. Run it through `scripts/bench`.

mod advise;
mod attempt;
mod big_keys;
mod client;
mod command;
mod compatible;
mod crowd;
mod delivery;
mod distant;
mod failover;
mod groups;
mod load;
mod measure;
mod migrate;
mod observing;
mod proxy;
mod proxy_memory;
mod proxy_pipeline;
mod python;
mod reshard;
mod ring;
mod schemes;
mod slot_migration;
mod slow_subscriber;
mod source_memory;
mod store;
mod ties;
mod workload;
mod writer;

const SECTIONS: &[(&str, fn())] = &[
    ("ring-locate", ring::locate),
    ("ring-batch", ring::batch),
    ("ring-build", ring::build),
    ("ring-plan", ring::plan),
    ("groups-locate", groups::locate),
    ("groups-build", groups::build),
    ("groups-sample", ties::cost),
    ("groups-advise", advise::captures),
    ("table-locate", schemes::table_locate),
    ("table-balance", schemes::table_balance),
    ("classics", schemes::classics),
    ("jump-back", schemes::jump_back),
    ("compatible", compatible::locate),
    ("command", command::locate),
    ("python", python::lookups),
    ("store", store::reads),
    ("migrate-speed", migrate::speed),
    ("migrate-large-values", migrate::large_values),
    ("migrate-scale", migrate::scale),
    ("proxy-cpu", proxy::requests),
    ("proxy-pipeline", proxy_pipeline::times),
    ("proxy-memory", proxy_memory::resident),
    ("proxy-delivery", delivery::times),
    ("proxy-slow-subscriber", slow_subscriber::closed),
    ("observe-cpu", observing::cost),
    ("observe-memory", observing::memory),
    ("observe-hot-key", observing::hot_key),
    ("failover-follow", failover::follow),
    ("failover-switchover", failover::switchover),
    ("reshard-crowd", crowd::moved),
    ("reshard-speed", reshard::speed),
    ("reshard-slot-migration", slot_migration::speed),
    ("reshard-big-keys", big_keys::moved),
    ("reshard-scale", reshard::scale),
    ("reshard-distant", distant::moves),
    ("reshard-memory", source_memory::extra),
    ("reshard-idle", reshard::idle),
    ("reshard-proxies", reshard::proxies),
    ("reshard-simulated", reshard::simulated),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let is_wanted =
        |name: &str| wanted.is_empty() || wanted.iter().any(|part| name.starts_with(part));
    let sections: Vec<_> = SECTIONS.iter().filter(|(name, _)| is_wanted(name)).collect();
    if sections.is_empty() {
        let names: Vec<_> = SECTIONS.iter().map(|(name, _)| *name).collect();
        eprintln!("no such section; use any of {}", names.join(", "));
        std::process::exit(2);
    }
    for (name, run) in sections {
        println!("<!-- scripts/bench {name} -->");
        run();
        println!();
    }
}
