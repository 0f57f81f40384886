//! CAS values that the client chooses, through the proxy and on a lone server.

use ringway_testkit::Memcached;

use crate::support::*;

/// `K` is the key, and `<`, `=` and `>` are three rising CAS values.
const STEPS: [&str; 8] = [
    "ms K 1 E= c\na\nmg K c v\ngets K",
    "ms K 1 C< E>\nb\nms K 1 C> E>\nb\nms K 1 C= E> c\nb\nmg K c v",
    // With `I`, an older value is stored as stale, and a newer one is refused.
    "ms K 1 E=\na\nms K 1 C< I E=\nb\nmg K c v",
    "ms K 1 E=\na\nms K 1 C> I\nb\nmg K c v",
    "ms K 1 E=\na\nmd K I E>\nmg K c v\nmd K C=\nmd K C>",
    "ms K 1 E<\n1\nma K C= E>\nma K C< E= c v\nmg K c",
    "mg K N100 E= c\nmd K\nma K N100 E> c v",
    "ms K 1 E=\na\ncas K 0 0 1 <\nb\ncas K 0 0 1 =\nc\nmg K v",
];

#[test]
fn cas_values_of_the_clients_own_behave_as_on_one_server() {
    let ((_servers, proxy), lone) = (with_memcached(""), Memcached::start());
    let (mut ours, mut theirs) = (proxy.connect(), Wire::to(lone.port));
    let refusal = theirs.lines("mg k E1");
    if refusal != "EN" {
        assert!(lone.version() < (1, 6, 27), "{refusal}");
        assert_eq!(ours.lines("mg k E1\nmg k"), refusal + "|EN");
        return;
    }
    let widest = (1_u64 << 63) - 1;
    for values in [[1, 2, 3], [255, 256, 257], [7, 1 << 32, 1 << 62], [1, widest - 1, widest]] {
        let [low, middle, high] = values.map(|value| value.to_string());
        for (key, step) in (0..3).flat_map(|node| STEPS.map(|step| (proxy.key_of(node), step))) {
            let step = step.replace('<', &low).replace('=', &middle).replace('>', &high);
            let step = format!("{step}\nmd K").replace('K', &key);
            assert_eq!(ours.lines(&step), theirs.lines(&step), "{step}");
        }
    }
}

#[test]
fn a_token_of_one_node_still_means_nothing_on_another() {
    let (_servers, proxy) = with_memcached("");
    let (mut client, [a, b]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    // Each is the first item of its server, so the servers' own values are equal.
    let [of_a, of_b] = [&a, &b].map(|key| client.lines(&format!("ms {key} 1 c\nx")).split_off(4));
    assert_eq!(client.lines(&format!("ms {b} 1 C{of_a}\ny\nms {b} 1 C{of_b} I\nz")), "EX|HD");
    assert_eq!(client.lines(&format!("mg {b} v")), "VA 1|z");
}
