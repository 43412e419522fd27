//! Ends a receive at a deadline. A receive has no time-out, so a helper thread sleeps in its place.

use crate::Result;
use crate::base::clock;
use crate::cap::{Capability, Notification, Rights, process};
use crate::memory::{self, Typed};
use crate::reactor::vectors;
use crate::thread::{Builder, helper_stack};
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::trap;

pub struct Alarm {
    /// In nanoseconds. The owner only makes it earlier, and the helper clears it before it signals.
    deadline: Arc<AtomicU64>,
    helper: usize,
}

impl Alarm {
    /// An alarm that signals the calling thread. Its helper runs for good.
    pub async fn new() -> Result<Self> {
        let deadline = Arc::new(AtomicU64::new(NO_DEADLINE));
        let own = process::bound_notification();
        let owner = Typed::mint(own, Rights::WRITE, vectors::WAKE.bit()).await?;
        let helper = memory::allocate_for_sdk::<Notification>().await?;
        let (shared, cptr) = (deadline.clone(), helper.cptr());
        let builder = Builder::new().name("alarm").stack(helper_stack(12 << 10));
        let body = move || {
            let bound = crate::thread::tcb().tcb_bind_notification_blocking(*helper);
            bound.expect("a plain thread has no bound notification");
            loop {
                wait_for(&shared);
                owner.signal();
            }
        };
        builder.spawn_blocking::<()>(body).await?;
        Ok(Self {
            deadline,
            helper: cptr,
        })
    }

    /// Sees to a signal at `deadline` or before it.
    #[inline]
    pub fn set(&self, deadline: u64) {
        if deadline < self.deadline.load(SeqCst) {
            self.deadline.store(deadline, SeqCst);
            trap::signal(self.helper);
        }
    }
}

/// Returns once the deadline has passed and been cleared.
fn wait_for(deadline: &AtomicU64) {
    loop {
        let nanos = deadline.load(SeqCst);
        if nanos == NO_DEADLINE {
            trap::sleep(0, SleepFlags::WAIT, NO_DEADLINE);
        } else if clock::now_nanos() < nanos {
            trap::sleep(0, SleepFlags::WAIT, clock::ticks_at(nanos));
        } else if (deadline.compare_exchange(nanos, NO_DEADLINE, SeqCst, SeqCst)).is_ok() {
            return;
        }
    }
}
