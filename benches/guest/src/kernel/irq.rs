//! A device's interrupt, from the thread that it stops to the one that waits for it.

use super::counter::{instructions, median};
use super::{PRIORITY, Shared, at_priority};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use rel4::Result;
use rel4::cap::{Capability, Frame, IrqHandler, Notification};
use rel4::device::{self, Mmio};
use rel4::memory::allocate;
use rel4_sys::hardware::rtc::{self, ALARM_LOW, CLEAR_INTERRUPT, IRQ_ENABLED};
use rel4_sys::trap;

/// The Goldfish RTC, which interrupts at once for an alarm in the past.
pub struct Clock {
    pub frame: Frame,
    pub handler: IrqHandler,
}

impl Clock {
    pub fn find() -> Result<Self> {
        let found = device::find(rtc::COMPATIBLE)?[0];
        Ok(Self {
            frame: device::frame(found.address)?,
            handler: device::irq_handler(found.irq.expect("it has one"))?,
        })
    }
}

/// The shared page. Both threads are on one core, so they need no ordering.
#[repr(C)]
struct Page {
    /// The counter as the spinner last saw it.
    last: AtomicU64,
    is_done: AtomicBool,
}

impl Page {
    fn of(mapping: &Mmio) -> &Self {
        // SAFETY: the fields are atomics, in a frame that starts as zeroes and gets no other writes.
        // `measure` keeps the frame until both threads have ended.
        unsafe { &*mapping.as_ptr().cast() }
    }
}

pub async fn wait(shared: Shared, handler: IrqHandler) -> Result<u64> {
    let (clock, page) = (
        Mmio::map(shared.clock).await?,
        Mmio::map(shared.page).await?,
    );
    let owner = allocate::<Notification>().await?;
    let notification = owner.cptr();
    handler.irq_handler_set_notification(*owner).await?;
    clock.write(IRQ_ENABLED, 1);
    at_priority(PRIORITY, move || {
        let page = Page::of(&page);
        let count = median(|| {
            // SAFETY: the slot holds a notification, so the IPC buffer is not written.
            unsafe { trap::wait(notification, true) };
            let count = instructions() - page.last.load(Relaxed);
            clock.write(CLEAR_INTERRUPT, 1);
            handler.irq_handler_ack_blocking().map(|()| count)
        });
        page.is_done.store(true, Relaxed);
        count
    })
    .await
}

/// Stores the counter without pause. It sets the alarm itself, since the clock follows the host's
/// time, and a later alarm could come while the waiter still runs.
pub async fn spin(shared: Shared) -> Result<()> {
    let (clock, page) = (
        Mmio::map(shared.clock).await?,
        Mmio::map(shared.page).await?,
    );
    at_priority(PRIORITY - 1, move || {
        let (page, alarm) = (Page::of(&page), clock.as_ptr().wrapping_add(ALARM_LOW));
        while !page.is_done.load(Relaxed) {
            page.last.store(instructions(), Relaxed);
            // SAFETY: the register is aligned, and lies in the page that `clock` keeps mapped.
            unsafe { alarm.cast::<u32>().write_volatile(0) };
        }
        Ok(())
    })
    .await
}
