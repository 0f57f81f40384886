//! The expiries that commands set, and when two servers' deadlines count as the same.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use fastrand::Rng;

/// In milliseconds: the last that there are, and the first past what a double, 48 bits and 32 bits
/// of seconds can hold.
const FAR: [i64; 7] = [
    i64::MAX,
    i64::MAX - 1,
    i64::MAX - 5_000,
    (1 << 53) + 1,
    (1 << 48) + 1,
    (1 << 32) * 1000 + 1,
    4_102_444_800_123,
];
const PAST: [i64; 2] = [1, 1_000_000_000_000];
/// Lifetimes differ by more seconds than the test takes, so `GT` and `LT` are never a race, and a
/// deadline tells which command set it.
const STEP: i64 = 3600;

#[derive(Default)]
pub struct Deadlines {
    /// In milliseconds, for a server that tells only the time that is left.
    pub slack: i64,
    lifetimes: usize,
    /// For each lifetime, from the first send of its command to the last reply.
    sent: Vec<RangeInclusive<i64>>,
}

impl Deadlines {
    /// In Unix milliseconds. It is never near the present.
    pub fn absolute(rng: &mut Rng) -> i64 {
        let deadlines = if rng.u8(..8) == 0 { &PAST[..] } else { &FAR };
        *rng.choice(deadlines).unwrap()
    }

    /// In seconds.
    pub fn lifetime(&mut self) -> i64 {
        self.lifetimes += 1;
        self.lifetimes as i64 * STEP
    }

    /// Both servers ran the commands with the newest lifetimes within this time.
    pub fn note_sent(&mut self, time: RangeInclusive<i64>) {
        self.sent.resize(self.lifetimes, time);
    }

    /// They must be equal, or else come from one lifetime, counted from when its command was sent.
    pub fn agree(&self, ours: i64, theirs: i64) -> bool {
        let fits_a_lifetime = || {
            let steps = (theirs - self.sent.first()?.start()) / (STEP * 1000);
            let sent = self.sent.get(usize::try_from(steps - 1).ok()?)?;
            let sent = sent.start() - self.slack..=sent.end() + self.slack;
            Some([ours, theirs].iter().all(|it| sent.contains(&(it - steps * STEP * 1000))))
        };
        (ours.abs_diff(theirs) <= self.slack as u64 && ours.signum() == theirs.signum())
            || fits_a_lifetime() == Some(true)
    }
}

/// In Unix milliseconds, by the clock that the servers read too.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
