//! One line on the terminal that tells how far long work has come.

use std::{
    cell::Cell,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use crate::output::say_raw;

const BEFORE_FIRST: Duration = Duration::from_millis(500);
const BETWEEN: Duration = Duration::from_millis(100);

/// Dropping it wipes the line.
pub struct Progress {
    is_wanted: bool,
    due: Cell<Option<Instant>>,
    is_shown: Cell<bool>,
}

impl Progress {
    pub fn new(quiet: bool) -> Self {
        Self {
            is_wanted: !quiet && io::stderr().is_terminal(),
            due: Cell::new(None),
            is_shown: Cell::new(false),
        }
    }

    /// `all` is 0 where it is not known. `on_fresh_line` tells whether the cursor is at a line's start.
    pub fn tell(&self, work: &str, done: u64, all: u64, on_fresh_line: bool) {
        let Some(now) = (self.is_wanted && done > 0).then(Instant::now) else {
            return;
        };
        match self.due.get() {
            None => return self.due.set(Some(now + BEFORE_FIRST)),
            Some(due) if now < due => return,
            Some(_) => self.due.set(Some(now + BETWEEN)),
        }
        let start = if self.is_shown.replace(true) || on_fresh_line {
            "\r"
        } else {
            "\r\n"
        };
        let amount = (done.saturating_mul(100).checked_div(all))
            .map_or(format!("{done} paths"), |it| format!("{it}%"));
        say_raw(format!("{start}sandweir: {work}, {amount}\x1b[K").as_bytes());
    }

    pub fn wipe(&self) {
        self.due.set(None);
        if self.is_shown.replace(false) {
            say_raw(b"\r\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.wipe();
    }
}
