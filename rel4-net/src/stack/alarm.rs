//! The engine's deadline, kept by a task so that the timer changes only when the deadline does.

use super::{NEVER, now};
use alloc::sync::Arc;
use core::sync::atomic::{AtomicI64, Ordering::Relaxed};
use rel4::sync::mpsc::{self, Sender};
use rel4::time::timeout;
use smoltcp::time::Instant;

pub struct Alarm {
    deadline: Instant,
    /// The task's copy, in microseconds. The channel's locks order each store before the task's load.
    shared: Arc<AtomicI64>,
    changes: Sender<()>,
}

impl Alarm {
    /// `on_expiry` runs on the calling thread. Any thread may set the alarm.
    pub fn new(on_expiry: impl Fn() + 'static) -> Self {
        let (changes, mut changed) = mpsc::channel(1);
        let shared = Arc::new(AtomicI64::new(NEVER.total_micros()));
        let latest = shared.clone();
        rel4::spawn(async move {
            let mut deadline = NEVER;
            loop {
                let change = match deadline {
                    NEVER => Ok(changed.recv().await),
                    _ => {
                        let now = now();
                        timeout((deadline.max(now) - now).into(), changed.recv()).await
                    }
                };
                deadline = match change {
                    Ok(Some(())) => Instant::from_micros(latest.load(Relaxed)),
                    Ok(None) => return,
                    Err(_elapsed) => {
                        on_expiry();
                        NEVER
                    }
                };
            }
        });
        Self {
            deadline: NEVER,
            shared,
            changes,
        }
    }

    #[inline]
    pub fn set(&mut self, deadline: Instant) {
        if core::mem::replace(&mut self.deadline, deadline) != deadline {
            self.shared.store(deadline.total_micros(), Relaxed);
            // If the channel is full, the task has yet to load the deadline.
            _ = self.changes.try_send(());
        }
    }
}
