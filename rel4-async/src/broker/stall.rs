//! Carries the watchdog's word that time is up to threads and processes.

use super::{Broker, Reply};
use crate::boot::TIME_UP;
use crate::cap::{Notification, Rights};
use crate::memory::{self, Slot};
use crate::runtime::vectors;

impl Broker {
    pub(super) async fn report_stall(&self, nth: usize) -> Reply<bool> {
        let Some(thread) = self.threads.values().nth(nth) else {
            return Ok(false);
        };
        let notification = Notification(thread.notification.cptr());
        thread.news.call_time();
        thread.ring_through(&Slot::mint(notification, Rights::WRITE, vectors::STALL.bit()).await?);
        Ok(true)
    }

    pub(super) async fn inspect(&self, nth: usize) -> Reply<bool> {
        let Some(process) = self.processes.values().nth(nth) else {
            return Ok(false);
        };
        let notification = memory::allocate::<Notification>().await?.leak();
        // It fails only for a program without the SDK, which has no monitor.
        _ = process.monitor().tcb_bind_notification(notification).await;
        let badged = Slot::mint(notification, Rights::WRITE, TIME_UP).await?;
        Notification(badged.cptr()).signal();
        Ok(true)
    }
}
