#![cfg_attr(feature = "link", no_main)]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ringway_proxy::fuzzing::memcached_requests(input));

#[cfg(not(feature = "link"))]
fn main() {
    eprintln!("run this through scripts/fuzz");
}
