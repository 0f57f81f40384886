//! A proxy's part: which requests to pass, note or hold, and when it may confirm.
//!
//! Events and the time go in, and actions come out.

use std::time::Duration;

use super::journal::{Journal, Report, Request};
use super::record::{Phase, Record};
use super::rule::Rule;

/// How long past the longest pause requests still wait for word of the outcome.
const GRACE: Duration = Duration::from_secs(3);
const RELEASE_RETRY: Duration = Duration::from_millis(500);

pub struct Member {
    record: Record,
    gate: Gate,
    /// Numbers the adoptions. The member is settled once the last has drained.
    adoptions: u64,
    drained: u64,
    hold: Option<Hold>,
    longest_pause: Duration,
    hand_overs: u64,
    acknowledged: u64,
}

struct Hold {
    since: Duration,
    release_at: Duration,
}

/// What becomes of a request for a moving key.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Gate {
    Open,
    /// It goes to its old owner and, if it writes, is noted when it ends.
    Track,
    Hold,
    /// The move may have been committed, so neither owner is safe.
    Refuse,
}

pub enum Event {
    Learned(Record),
    /// What the adoption of this number had to wait for has ended.
    Drained(u64),
    Tick,
}

pub enum Action {
    Adopt(Adoption),
    /// Try to swap the member's record for this one.
    Swap(Record),
}

/// Route by the member's record and this gate from now on, and then drain.
pub struct Adoption {
    pub number: u64,
    pub gate: Gate,
    pub drain: Drain,
}

/// Which requests in flight to wait for.
#[derive(Clone, Copy, PartialEq)]
pub enum Drain {
    /// Those sent before tracking began are in no journal, so the scan must come after them.
    All,
    /// Those for moving keys, and whatever an earlier adoption still waits for.
    Tracked,
    #[doc(hidden)]
    Nothing,
}

impl Member {
    /// The first adoption must be carried out before any request is served.
    pub fn join(now: Duration, record: Record) -> (Self, Adoption) {
        let mut member = Self {
            record: Record { phase: Phase::Idle, ..record.clone() },
            gate: Gate::Open,
            adoptions: 0,
            drained: 0,
            hold: None,
            longest_pause: Duration::ZERO,
            hand_overs: 0,
            acknowledged: 0,
        };
        let adoption = member.follow(now, record);
        (member, adoption)
    }

    pub fn step(&mut self, now: Duration, event: Event) -> Option<Action> {
        match event {
            Event::Learned(record) if record.revision <= self.record.revision => None,
            Event::Learned(record) if self.routes_alike(&record) => {
                self.record = record;
                None
            }
            Event::Learned(record) => Some(Action::Adopt(self.follow(now, record))),
            Event::Drained(number) => {
                self.drained = self.drained.max(number);
                None
            }
            Event::Tick => self.tick(now),
        }
    }

    fn routes_alike(&self, other: &Record) -> bool {
        let own = &self.record;
        (own.phase, own.term, own.epoch) == (other.phase, other.term, other.epoch)
    }

    fn follow(&mut self, now: Duration, record: Record) -> Adoption {
        let is_new_term = record.term != self.record.term;
        if is_new_term {
            (self.hand_overs, self.acknowledged, self.longest_pause) = (0, 0, Duration::ZERO);
        }
        if let Some(hold) = self.hold.take() {
            self.longest_pause = self.longest_pause.max(now - hold.since);
        }
        let gate = match record.phase {
            Phase::Holding if Rule::HoldMovingKeys.holds() => Gate::Hold,
            Phase::Copying | Phase::Holding => Gate::Track,
            Phase::Idle | Phase::Cleaning | Phase::Aborting => Gate::Open,
        };
        if record.phase == Phase::Holding {
            let release_at = now + Duration::from_millis(record.max_pause_ms);
            self.hold = Some(Hold { since: now, release_at });
        }
        let drain = match gate {
            Gate::Hold if !Rule::DrainBeforeHolding.holds() => Drain::Nothing,
            Gate::Track | Gate::Hold if is_new_term && Rule::DrainBeforeTracking.holds() => {
                Drain::All
            }
            _ => Drain::Tracked,
        };
        self.record = record;
        self.adopt(gate, drain)
    }

    fn adopt(&mut self, gate: Gate, drain: Drain) -> Adoption {
        (self.gate, self.adoptions) = (gate, self.adoptions + 1);
        Adoption { number: self.adoptions, gate, drain }
    }

    fn tick(&mut self, now: Duration) -> Option<Action> {
        let hold = self.hold.as_mut()?;
        let patience = Duration::from_millis(self.record.max_pause_ms) + GRACE;
        if self.gate == Gate::Hold && now >= hold.since + patience {
            let gate = if Rule::NeverReleaseAlone.holds() { Gate::Refuse } else { Gate::Track };
            return Some(Action::Adopt(self.adopt(gate, Drain::Tracked)));
        }
        (now >= hold.release_at).then(|| {
            hold.release_at = now + RELEASE_RETRY;
            Action::Swap(self.record.released())
        })
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Ticks matter only then.
    pub fn is_holding(&self) -> bool {
        self.hold.is_some()
    }

    pub fn is_settled(&self) -> bool {
        self.drained == self.adoptions
    }

    /// Whether an answer now would be more than a request to ask again.
    pub fn can_answer(&self, request: &Request) -> bool {
        self.record.revision >= request.revision && self.is_settled()
    }

    pub fn answer(&mut self, request: &Request, journal: &mut Journal) -> Report {
        let mut handed = Journal::default();
        if request.term == self.record.term && self.record.phase.keeps_journals() {
            self.acknowledged = self.acknowledged.max(request.received.unwrap_or(0));
            // They bear on big keys alone, and a copier of an earlier release would not count them.
            if journal.big_keys.is_empty() && request.big_keys.is_empty() {
                journal.scripted_nodes.clear();
            }
            self.hand_overs += u64::from(!journal.is_empty());
            handed = std::mem::take(journal);
            // A pass begins with none, and its copier may be of a release that knows of none.
            if request.received.is_some() {
                journal.big_keys = std::mem::take(&mut handed.big_keys);
            }
            // A request that comes late must not take back what a later one has said.
            journal.big_keys.extend(request.big_keys.iter().cloned());
        }
        Report {
            revision: self.record.revision,
            is_settled: self.is_settled(),
            hand_overs: self.hand_overs,
            journal: handed,
            pause_ms: self.longest_pause.as_secs_f64() * 1e3,
            objection: None,
            primaries: Vec::new(),
            notes_members: true,
        }
    }

    /// Whether the copier has all that this member has seen written.
    pub fn has_handed_over(&self, journal: &Journal) -> bool {
        !self.record.phase.keeps_journals()
            || (journal.is_empty() && self.acknowledged == self.hand_overs)
    }

    /// The record to swap in on leaving, with nothing in flight.
    pub fn farewell(&self, journal: &Journal) -> Record {
        if self.has_handed_over(journal) {
            self.record.next()
        } else {
            self.record.having_lost(None)
        }
    }
}
