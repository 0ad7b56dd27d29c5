use std::time::{Duration, Instant};

use crate::cli::stored::say;

/// Says how far a long step has come, once a second.
pub(super) struct Progress {
    /// What follows the count.
    unit: String,
    done: usize,
    said: Instant,
}

impl Progress {
    pub(super) fn new(unit: String) -> Self {
        Self {
            unit,
            done: 0,
            said: Instant::now(),
        }
    }

    pub(super) fn advance(&mut self) {
        self.done += 1;
        if self.said.elapsed() >= Duration::from_secs(1) {
            self.said = Instant::now();
            say(format_args!("{} {}", self.done, self.unit));
        }
    }
}
