//! Servers with modules.

use ringway_store::{Migration, Options};
use ringway_testkit::{Redis, Relay};

use crate::support::*;

#[test]
fn a_key_of_a_module_that_the_destination_lacks_is_refused_in_the_check() {
    let (from, to) = (Redis::with_search(), Redis::start());
    let [old, new] = from_one_to_another("redis", from.address(), to.address());
    filled(&old, 100);
    let prepare = || Migration::prepare(&old, &new, &Options::default());
    assert!(prepare().unwrap().warnings()[0].contains("lacks the module \"ft\""));
    from.ask::<()>("FT.CREATE books SCHEMA title TEXT");
    assert_fails(prepare(), &["node \"z\"", "lacks the module \"ft\"", "idx:books", "load that"]);
    from.ask::<()>("ACL SETUSER default -type");
    assert_fails(
        prepare().unwrap().run(),
        &["idx:books", "load that", "No source key was deleted"],
    );
}

#[test]
fn a_search_index_that_is_no_key_must_be_on_the_destination() {
    let [from, to] = redis_servers();
    let relays = [&from, &to].map(|server| Relay::listing_indexes(server.address()));
    let [old, new] = from_one_to_another("redis", relays[0].address(), relays[1].address());
    filled(&old, 10);
    from.ask::<()>("SADD __ringway__:indexes books films");
    to.ask::<()>("SADD __ringway__:indexes films");
    let refusal = migrate(&old, &new, &Options::default());
    assert_fails(refusal, &["node \"z\"", "lacks search indexes", ": \"books\"; create"]);
    to.ask::<()>("SADD __ringway__:indexes books");
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 10);
}
