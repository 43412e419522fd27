//! Charging the broker's work to the budgets of the process that has asked for it.
//!
//! The broker runs above every child, so a child could otherwise take a core by making requests.

use super::Broker;
use crate::base::{clock, facts};
use crate::protocol::{self, ROOT};
use crate::thread;
use core::time::Duration;
use rel4_sys::trap;

/// What the broker cannot measure of a request, at a nanosecond for each instruction: the switches to and
/// from it, the relay's work, and the charge itself.
const REQUEST_OVERHEAD: Duration = Duration::from_micros(5);

impl Broker {
    /// The time from now on goes to the next process that is charged.
    pub(super) fn begin_work(&mut self) {
        if facts::has_mcs() {
            self.work_began = trap::ticks();
        }
    }

    /// Charges the work since then to the budget of `process`, and to those of its ancestors.
    pub(super) fn charge_work(&mut self, process: u64) {
        if !facts::has_mcs() {
            return;
        }
        let spent = Duration::from_nanos(clock::nanos_in(trap::ticks() - self.work_began))
            + REQUEST_OVERHEAD;
        let mut next = process;
        while let Some(payer) = self.processes.get(&next).filter(|_| next != ROOT) {
            (payer.sched_context()).inspect(|&context| thread::charge(context, spent));
            next = payer.parent;
        }
        self.begin_work();
    }

    /// The same for a doorbell that has brought no request, if only one process can have signalled it.
    pub(super) fn charge_doorbell(&mut self, badges: usize) {
        let mut signalled =
            (self.processes.keys()).filter(|&&id| protocol::doorbell_badge(id) & badges != 0);
        if let (Some(&process), None) = (signalled.next(), signalled.next()) {
            self.charge_work(process);
        }
    }
}
