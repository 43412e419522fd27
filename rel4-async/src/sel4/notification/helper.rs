//! Awaiting a plain notification on stock seL4.

use crate::Result;
use crate::base::task::budget_failure;
use crate::cap::{Capability, Notification, Rights, process};
use crate::memory::Typed;
use crate::reactor::{self, vectors::Claim};
use crate::thread::{Builder, Native};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

/// The helper adds to it and the task takes from it.
#[derive(Default)]
struct Signals {
    badges: AtomicUsize,
    /// An unbadged capability signals with no bit set.
    unbadged: AtomicBool,
}

/// A thread can wait on only its own notification, so a small helper thread waits on this one.
pub struct Helper {
    // First, so that the helper is stopped before what it uses goes.
    _helper: Native,
    /// A slot of its own, which no other object can come to fill while the helper waits on it.
    _source: Typed<Notification>,
    _doorbell: Typed<Notification>,
    signals: Arc<Signals>,
    claim: Claim,
}

impl Helper {
    pub async fn new(notification: Notification) -> Result<Self> {
        let claim = budget_failure(reactor::current().vectors.claim()).await?;
        let bound = process::bound_notification();
        let doorbell = Typed::mint(bound, Rights::WRITE, claim.vector.bit()).await?;
        let source = Typed::copy(notification, Rights::READ).await?;
        // SAFETY: the two slots stay as they are until the helper has been stopped.
        let [notification, to_task] =
            [&source, &doorbell].map(|cap| unsafe { Notification::from_cptr(cap.cptr()) });
        let signals = Arc::new(Signals::default());
        let shared = signals.clone();
        let forward = move || {
            match notification.wait_blocking() {
                0 => shared.unbadged.store(true, SeqCst),
                badge => _ = shared.badges.fetch_or(badge, SeqCst),
            }
            to_task.signal();
        };
        let mut helper = Builder::new()
            .name("notification helper")
            .stack(12 * 1024)
            .build()
            .await?;
        // SAFETY: `forward` makes two traps on unchecked handles, and changes atomics.
        unsafe { helper.repeat(Box::new(forward)) }.await?;
        Ok(Self {
            _helper: helper,
            _source: source,
            _doorbell: doorbell,
            signals,
            claim,
        })
    }

    pub async fn wait(&mut self) -> usize {
        loop {
            let (unbadged, badges) = (
                self.signals.unbadged.swap(false, SeqCst),
                self.signals.badges.swap(0, SeqCst),
            );
            if unbadged || badges != 0 {
                return badges;
            }
            self.claim.wait(&"a notification").await;
        }
    }
}
