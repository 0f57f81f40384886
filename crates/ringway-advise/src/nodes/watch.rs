//! Runs `MONITOR` on every node at once.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ringway_backend::Monitor;

use super::{CLIENT_NAME, Error, Nodes};
use crate::{Feed, Traffic};

const IDLE_PAUSE: Duration = Duration::from_millis(5);
const MOST_SECONDS_BEHIND: f64 = 2.0;
/// A slow command, or a stall of this process, makes lines late only for a moment.
const SECONDS_TO_CATCH_UP: f64 = 2.0;

/// Tells whether lines pile up in a server, whose clock may be set to any time.
#[derive(Default)]
pub(crate) struct Lag {
    /// The least by which our clock was ahead of a line's.
    least_delay: Option<f64>,
    behind_since: Option<f64>,
}

impl Nodes {
    /// `goes_on` is called often, with the time that has passed.
    pub fn watch(
        &self,
        time: Duration,
        traffic: &mut Traffic,
        mut goes_on: impl FnMut(Duration) -> bool,
    ) -> Result<(), Error> {
        let mut watched = Vec::new();
        for host in &self.hosts {
            let monitor =
                Monitor::connect(&host.server, CLIENT_NAME).map_err(|it| host.blame(it))?;
            watched.push((host, monitor, Feed::default(), Lag::default()));
        }
        for (host, monitor, ..) in &mut watched {
            monitor.start().map_err(|error| match error {
                ringway_backend::Error::Denied(_) => Error::MonitorDenied(host.to_string()),
                other => host.blame(other),
            })?;
        }
        let start = Instant::now();
        loop {
            // What has arrived by then is still read, though not for ever.
            let is_over = start.elapsed() >= time;
            let mut is_idle = true;
            for (host, monitor, feed, lag) in &mut watched {
                let has_read = monitor
                    .poll(|piece| feed.read(piece, traffic))
                    .map_err(|_| Error::MonitorDropped(host.to_string()))?;
                is_idle &= !has_read;
                if lag.is_lasting(start.elapsed().as_secs_f64(), feed.time().filter(|_| has_read)) {
                    return Err(Error::MonitorBehind(host.to_string()));
                }
            }
            let is_overdue = start.elapsed() > time + Duration::from_secs_f64(MOST_SECONDS_BEHIND);
            if !goes_on(start.elapsed()) {
                return Err(Error::Interrupted);
            } else if is_over && (is_idle || is_overdue) {
                return Ok(());
            } else if is_idle {
                sleep(IDLE_PAUSE);
            }
        }
    }
}

impl Lag {
    /// `line_time` is that of the last line, or `None` if there was nothing to read.
    pub(crate) fn is_lasting(&mut self, now: f64, line_time: Option<f64>) -> bool {
        let Some(delay) = line_time.map(|time| now - time) else {
            self.behind_since = None;
            return false;
        };
        let least = *self.least_delay.insert(self.least_delay.map_or(delay, |it| it.min(delay)));
        let is_behind = delay - least > MOST_SECONDS_BEHIND;
        self.behind_since = self.behind_since.or(Some(now)).filter(|_| is_behind);
        self.behind_since.is_some_and(|since| now - since > SECONDS_TO_CATCH_UP)
    }
}

#[cfg(test)]
mod tests {
    use super::Lag;

    fn first_complaint(line_time: impl Fn(f64) -> f64) -> Option<u32> {
        let mut lag = Lag::default();
        (0..60).find(|&now| lag.is_lasting(now.into(), Some(1e9 + line_time(now.into()))))
    }

    #[test]
    fn only_a_lag_that_lasts_ends_the_watch() {
        assert_eq!(first_complaint(|now| now), None);
        assert_eq!(first_complaint(|now| if now == 20.0 { 10.0 } else { now }), None);
        assert_eq!(first_complaint(|now| now / 2.0), Some(8));
    }
}
