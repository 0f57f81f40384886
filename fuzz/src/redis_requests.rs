#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ringway_proxy::fuzzing::redis_requests(input));
