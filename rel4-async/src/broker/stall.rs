//! Tells threads and processes that the run's time is up.

use super::{Broker, Reply};
use crate::cap::{Notification, Rights};
use crate::memory::{self, Typed};
use crate::report::TIME_UP;

impl Broker {
    pub(super) async fn report_stall(&self, nth: usize) -> Reply<bool> {
        match self.threads.values().nth(nth) {
            Some(thread) => thread.report_stall().await.map(|()| true),
            None => Ok(false),
        }
    }

    pub(super) async fn inspect(&self, nth: usize) -> Reply<bool> {
        let Some(process) = self.processes.values().nth(nth) else {
            return Ok(false);
        };
        let notification = memory::allocate_for_sdk::<Notification>().await?.leak();
        // It fails only for a program without the SDK, which has no monitor.
        _ = process.monitor().tcb_bind_notification(notification).await;
        (Typed::mint(notification, Rights::WRITE, TIME_UP).await?).signal();
        Ok(true)
    }
}
