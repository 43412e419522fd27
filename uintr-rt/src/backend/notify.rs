//! seL4's notifications: a vector is a bit of the badge, and everything is a kernel entry.

use super::Interface;
use crate::{Doorbell, Receiver, Sleep};
use rel4_sys::trap;

pub struct Notify;

impl Interface for Notify {
    const FEATURES: usize = 0;
    const EXPORTS_DOORBELL: bool = false;
    const USES_SENDER_TABLE: bool = false;
    const ROUTES_DEVICES: bool = false;
    const LOOK_ENTERS_KERNEL: bool = true;

    unsafe fn attach(_: &Receiver) {}

    fn detach() {}

    #[inline]
    unsafe fn signal(doorbell: &Doorbell) {
        trap::signal(doorbell.notification);
    }

    fn resume_after_lost_doorbell(_: usize) -> Option<usize> {
        None
    }

    #[inline]
    fn claim(receiver: &Receiver) {
        receiver.receive(false);
    }

    /// It has no handler.
    #[inline]
    fn claim_after_interrupt(_: &Receiver) {}

    #[inline]
    fn sleep(receiver: &Receiver, sleep: Sleep) {
        if receiver.has_recorded() {
            sleep.send_signal();
        } else if receiver.has_sleep_call {
            receiver.sleep_in_kernel(sleep);
        } else {
            sleep.send_signal();
            receiver.receive(true);
        }
    }
}
