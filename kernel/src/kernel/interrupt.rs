//! Taking the interrupts that are pending on this core.

use super::Kernel;
use crate::machine::hart::Pending;
use rel4_sys::extension::Counter;

impl Kernel {
    /// Handles a trap by interrupt.
    #[inline(never)]
    pub(super) fn take_interrupt(&self) {
        // The wait for the lock may have claimed the interrupt already.
        let cause = self.service(Pending::read());
        self.count(cause, 1);
    }

    /// Handles what is pending, from inside the kernel.
    pub(super) fn poll_interrupts(&self) {
        let pending = Pending::read();
        if pending.any() || self.hart.has_claimed() {
            let cause = self.service(pending);
            self.count(cause, 1);
        }
    }

    /// Returns the one cause that the entry counts under.
    fn service(&self, pending: Pending) -> Counter {
        let mut cause = Counter::Ipi;
        if pending.controller() {
            self.hart.claim(self.core.index());
        }
        if pending.timer() {
            self.timer_fired();
            cause = Counter::Timer;
        }
        if pending.guest_file() {
            self.watch_files();
            cause = Counter::GuestFile;
        }
        if self.hart.has_claimed() {
            self.deliver_claimed();
            cause = Counter::Device;
        }
        cause
    }
}
