//! Servers with modules.

use ringway_store::{Migration, Options, Step};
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

#[test]
fn the_upkeep_of_a_moved_index_is_no_late_write_but_a_new_document_is() {
    for (step, command, is_upkeep) in [
        (Step::Cleaning, "FT.DEL books one", true),
        (Step::Cleaning, "FT.ADD books two 1 FIELDS title ring", false),
        (Step::Verifying, "FT.CREATE books SCHEMA title TEXT", true),
        (Step::Verifying, "FT.CREATE films SCHEMA title TEXT", false),
    ] {
        let [from, to] = [(); 2].map(|()| Redis::with_search());
        let [old, new] = from_one_to_another("redis", from.address(), to.address());
        from.ask::<()>("FT.CREATE books SCHEMA title TEXT");
        from.ask::<()>("FT.ADD books one 1 FIELDS title ring");
        // The commands stand in for the module's timer, which no counter of writes shows.
        let outcome =
            migrate(&old, &new, &command_at(step, 0, &from, command).ignore_writers(true));
        if is_upkeep {
            assert_eq!((outcome.unwrap(), from.ask::<u64>("DBSIZE")), (3, 0));
        } else {
            assert_fails(outcome, &["took a write"]);
        }
    }
}
