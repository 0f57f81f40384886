//! A real Redis Cluster, which says for itself where each slot is.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use ringway::Placement;
use ringway_backend::{Access, Op, Outcome, SlotRange};

use crate::pool::{Host, Pool};
use crate::{Error, ErrorKind, Result, parallel};

const SLOTS: usize = 16_384;
/// Redirections come in twos at most while all is well, so only later tries wait.
const PROMPT_TRIES: u32 = 4;
const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Cluster {
    /// Only to work out slots.
    placement: Placement,
    access: Access,
    map: RwLock<SlotMap>,
}

#[derive(Default)]
struct SlotMap {
    hosts: Vec<Host>,
    by_address: HashMap<String, usize>,
    owners: Vec<Option<usize>>,
}

impl SlotMap {
    fn place_of(&mut self, address: &str, access: &Access) -> usize {
        *self.by_address.entry(address.to_owned()).or_insert_with(|| {
            self.hosts.push(Host::new(address, address, access));
            self.hosts.len() - 1
        })
    }
}

impl Cluster {
    /// Asks the pool's nodes, and returns `None` if they are plain servers.
    pub(super) fn discover(pool: &Pool, access: &Access) -> Result<Option<Self>> {
        let Some(ranges) = ask_for_slots(&pool.hosts)? else { return Ok(None) };
        if !pool.topology().groups().is_empty() {
            return Err(Error::invalid(
                "the servers are a Redis Cluster, which places every key by its slot and knows no groups; \
                 remove the groups, and keep keys together with {hash tags}",
            ));
        }
        let by_address =
            pool.hosts.iter().map(|host| host.server.address().to_owned()).zip(0..).collect();
        let map =
            RwLock::new(SlotMap { hosts: pool.hosts.clone(), by_address, owners: Vec::new() });
        let cluster = Self { placement: pool.placement.clone(), access: access.clone(), map };
        cluster.adopt(&ranges);
        Ok(Some(cluster))
    }

    /// The keys of `ops` are distinct or only read, so their order does not matter.
    pub(super) fn execute(&self, ops: &[Op<'_>]) -> Result<Vec<Outcome>> {
        let mut outcomes = vec![Outcome::TryAgain; ops.len()];
        let start = Instant::now();
        for tries in 0.. {
            let groups = self.group_unanswered(ops, &outcomes);
            if groups.is_empty() {
                break;
            }
            if tries >= PROMPT_TRIES {
                if start.elapsed() > self.access.timeout {
                    return Err(groups[0].0.blame(Error::new(ErrorKind::Unreachable, "keeps redirecting, or says that the cluster is down; check redis-cli --cluster check")));
                }
                // A node that has left the cluster says only that the cluster is down.
                self.refresh(None);
                std::thread::sleep(PAUSE);
            }
            let replies = parallel::try_map(&groups, |_, (host, asking, places)| {
                super::send(host, ops, places, *asking)
            });
            // After a failover, only another node can say where the slots went.
            let replies = replies.inspect_err(|error| {
                if error.kind() == ErrorKind::Unreachable {
                    self.refresh(error.node());
                }
            })?;
            for (&place, outcome) in
                groups.iter().flat_map(|(_, _, places)| places).zip(replies.into_iter().flatten())
            {
                outcomes[place] = outcome;
            }
        }
        Ok(outcomes)
    }

    /// The hosts that hold slots now.
    pub(super) fn masters(&self) -> Vec<Host> {
        self.refresh(None);
        let map = self.map.read().unwrap_or_else(PoisonError::into_inner);
        let places: BTreeSet<_> = map.owners.iter().flatten().collect();
        places.into_iter().map(|&place| map.hosts[place].clone()).collect()
    }

    /// Groups the ops that need another try by their host, and by whether they follow an `ASK`.
    fn group_unanswered(
        &self,
        ops: &[Op<'_>],
        outcomes: &[Outcome],
    ) -> Vec<(Host, bool, Vec<usize>)> {
        let mut map = self.map.write().unwrap_or_else(PoisonError::into_inner);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (place, (op, outcome)) in ops.iter().zip(outcomes).enumerate() {
            let slot = || self.placement.slot(op.key()).unwrap_or(0) as usize;
            let group = match outcome {
                Outcome::Value(_) | Outcome::Done(_) | Outcome::Answer(_) => continue,
                Outcome::Ask(address) => (map.place_of(address, &self.access), true),
                Outcome::Moved(address) => {
                    let owner = map.place_of(address, &self.access);
                    (*map.owners[slot()].insert(owner), false)
                }
                // Any node will redirect a slot whose owner is not known.
                Outcome::TryAgain | Outcome::ReadOnly => (map.owners[slot()].unwrap_or(0), false),
            };
            groups.entry(group).or_default().push(place);
        }
        groups
            .into_iter()
            .map(|((host, asking), places)| (map.hosts[host].clone(), asking, places))
            .collect()
    }

    fn refresh(&self, without: Option<&str>) {
        let mut hosts = self.map.read().unwrap_or_else(PoisonError::into_inner).hosts.clone();
        hosts.retain(|host| Some(&*host.name) != without);
        if let Ok(Some(ranges)) = ask_for_slots(&hosts) {
            self.adopt(&ranges);
        }
    }

    fn adopt(&self, ranges: &[SlotRange]) {
        let mut map = self.map.write().unwrap_or_else(PoisonError::into_inner);
        map.owners = vec![None; SLOTS];
        for (slots, address) in ranges {
            let owner = Some(map.place_of(address, &self.access));
            slots
                .clone()
                .filter(|&slot| usize::from(slot) < SLOTS)
                .for_each(|slot| map.owners[usize::from(slot)] = owner);
        }
    }
}

/// Takes the word of the first host that answers, and has not left its cluster.
fn ask_for_slots(hosts: &[Host]) -> Result<Option<Vec<SlotRange>>> {
    let mut answer = Ok(None);
    for host in hosts {
        answer = host
            .connect("ringway-slots")
            .and_then(|mut link| link.run(|connection| connection.slot_map()));
        if answer
            .as_ref()
            .is_ok_and(|ranges| ranges.as_ref().is_none_or(|ranges| !ranges.is_empty()))
        {
            break;
        }
    }
    answer
}
