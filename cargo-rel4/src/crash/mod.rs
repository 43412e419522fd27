//! Puts together what a thread prints when it panics, faults or runs out of time.

mod backtrace;
mod fold;

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use rel4_sys::tool::report::{DumpText, LINE_BREAK};

use crate::system::System;
use crate::unwind::Registers;
use backtrace::Crash;

/// How long text is held back for the rest of its dump. The process may have been killed meanwhile.
const HOLD_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Dump {
    text: String,
    /// When to show `text` although the dump is not complete.
    deadline: Option<Instant>,
    crash: Option<Crash>,
}

/// The dumps that have begun and not ended, by their IDs.
#[derive(Default)]
pub struct Dumps(BTreeMap<u64, Dump>);

impl Dumps {
    pub fn add_text(&mut self, DumpText { id, text }: DumpText, now: Instant) {
        let dump = self.0.entry(id).or_default();
        dump.text += &text.replace(LINE_BREAK, "\n");
        dump.deadline = Some(now + HOLD_TIME);
    }

    pub fn add_registers(&mut self, id: u64, program: &str, registers: &Registers) {
        let process = id >> DumpText::PROCESS_SHIFT;
        self.0.entry(id).or_default().crash = Some(Crash::new(program, process, registers));
    }

    pub fn add_stack(&mut self, id: u64, address: u64, words: &[u64]) {
        if let Some(crash) = self.0.get_mut(&id).and_then(|dump| dump.crash.as_mut()) {
            crash.add_stack(address, words);
        }
    }

    /// The dump's text, and then its backtrace.
    pub fn finish(&mut self, id: u64, system: &System) -> String {
        let Dump { text, crash, .. } = self.0.remove(&id).unwrap_or_default();
        text + &crash.map_or_else(String::new, |crash| crash.backtrace(system))
    }

    pub fn finish_all(&mut self, system: &System) -> String {
        let ids = Vec::from_iter(self.0.keys().copied());
        ids.into_iter().map(|id| self.finish(id, system)).collect()
    }

    /// When [`Self::take_overdue`] will next have something.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.values().filter_map(|dump| dump.deadline).min()
    }

    pub fn take_overdue(&mut self, now: Instant) -> String {
        let overdue = self.0.values_mut().filter_map(|dump| {
            dump.deadline.take_if(|deadline| *deadline <= now)?;
            Some(mem::take(&mut dump.text))
        });
        overdue.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_of_a_dump_that_never_ends_is_shown_later_and_once() {
        let (mut dumps, start) = (Dumps::default(), Instant::now());
        for (id, text) in [(1, "one "), (2, "two "), (1, "1\x1f"), (2, "2\x1f")] {
            dumps.add_text(DumpText { id, text }, start);
        }
        assert_eq!(dumps.take_overdue(start), "");
        let deadline = dumps.deadline().unwrap();
        assert_eq!(dumps.take_overdue(deadline), "one 1\ntwo 2\n");
        assert_eq!(dumps.deadline(), None);
    }
}
