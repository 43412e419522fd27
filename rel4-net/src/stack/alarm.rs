//! The engine's deadline, kept by a task so that the timer changes only when the deadline does.

use super::{NEVER, now};
use async_channel::Sender;
use rel4::time::timeout;
use smoltcp::time::Instant;

pub struct Alarm {
    deadline: Instant,
    changes: Sender<Instant>,
}

impl Alarm {
    /// `ring` runs on the calling thread. Any thread may set the alarm.
    pub fn new(ring: impl Fn() + 'static) -> Self {
        let (changes, changed) = async_channel::bounded(1);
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
                    Ok(Ok(deadline)) => deadline,
                    Ok(Err(_closed)) => return,
                    Err(_elapsed) => {
                        ring();
                        NEVER
                    }
                };
            }
        });
        Self {
            deadline: NEVER,
            changes,
        }
    }

    #[inline]
    pub fn set(&mut self, deadline: Instant) {
        if core::mem::replace(&mut self.deadline, deadline) != deadline {
            _ = self.changes.force_send(deadline);
        }
    }
}
