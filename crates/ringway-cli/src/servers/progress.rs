use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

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

    /// It takes the step's name, the keys done, and their total. A step starts at 0.
    pub fn reporter(&self) -> impl Fn(&str, u64, Option<u64>) + Send + Sync + use<> {
        let bar = Mutex::new(self.0.clone());
        move |step, done, total| {
            let Ok(bar) = bar.lock() else { return };
            if done == 0 {
                let template = match total {
                    Some(_) => {
                        "{msg:9} {bar:30} {human_pos} of {human_len} keys, {per_sec:0}, {eta} left"
                    }
                    None => "{msg:9} {human_pos} keys, {per_sec:0}",
                };
                bar.set_style(
                    ProgressStyle::with_template(template).expect("the templates are valid"),
                );
                bar.set_message(step.to_owned());
                bar.set_length(total.unwrap_or(0));
                bar.reset();
            }
            // Threads may report out of turn.
            bar.set_position(done.max(bar.position()));
        }
    }
}
