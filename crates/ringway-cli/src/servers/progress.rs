use std::sync::Mutex;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use ringway_store::__internal::Count;

use crate::failure::{Failure, Result};
use crate::output;

/// A bar with the rate and the time left. It draws itself only on a terminal.
#[derive(Clone)]
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        Self(ProgressBar::hidden())
    }

    /// Takes the bar off the screen while `work` is not running, so that it never mixes with text.
    pub fn during<T, E: Into<Failure>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
        self.0.set_draw_target(ProgressDrawTarget::stderr());
        let outcome = work();
        self.0.finish_and_clear();
        outcome.map_err(Into::into)
    }

    pub fn note(&self, message: &str) {
        self.0.suspend(|| output::note(message));
    }

    /// It takes the step's name, and how far that is. A step starts at 0.
    pub fn reporter(&self) -> impl Fn(&str, Count) + Send + Sync + use<> {
        let bar = Mutex::new(self.0.clone());
        move |step, count| {
            let Ok(bar) = bar.lock() else { return };
            let (done, total) = count.work();
            if done == 0 {
                let template = match total {
                    Some(_) => "{prefix:9} {bar:16} {msg}, {eta} left",
                    None => "{prefix:9} {msg}",
                };
                bar.set_style(
                    ProgressStyle::with_template(template).expect("the templates are valid"),
                );
                bar.set_prefix(step.to_owned());
                bar.set_length(total.unwrap_or(0));
                bar.reset();
            }
            // Threads may report out of turn.
            if done >= bar.position() && !bar.is_hidden() {
                bar.set_position(done);
                bar.set_message(in_words(count, bar.elapsed().as_secs_f64().max(0.001)));
            }
        }
    }
}

fn in_words(count: Count, seconds: f64) -> String {
    let (keys, rate) = (HumanCount(count.keys), HumanCount((count.keys as f64 / seconds) as u64));
    let of_all = count.total_keys.map(|all| format!(" of {}", HumanCount(all))).unwrap_or_default();
    match count.total_bytes {
        Some(all) => {
            let [done, all] = [count.bytes, all].map(|it| output::bytes(it as f64));
            let rate = output::bytes(count.bytes as f64 / seconds);
            format!("{keys}{of_all} keys, {done} of {all}, {rate}/s")
        }
        None => format!("{keys}{of_all} keys, {rate}/s"),
    }
}
