//! Helper threads for blocking work. They are made as needed, and kept for the next job.

use super::{Builder, current};
use crate::cap::Notification;
use crate::lock::Lock;
use crate::{Result, memory, runtime};
use alloc::boxed::Box;
use alloc::vec::Vec;
use futures_channel::oneshot;

/// Runs the work, and returns the step that delivers its result.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce() + Send> + Send>;

pub(super) static IDLE: Lock<Vec<Helper>> = Lock::new(Vec::new());

pub(super) struct Helper {
    core: usize,
    priority: u8,
    job: oneshot::Sender<Job>,
    start: Notification,
}

/// Runs blocking code on a helper thread with the caller's core and priority, while the caller's
/// tasks go on.
///
/// # Dropping the future
/// Once `work` has started it runs to its end, and its result is dropped.
pub async fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, result) = oneshot::channel();
    let job: Job = Box::new(move || {
        let output = work();
        Box::new(move || drop(sender.send(output)))
    });
    let (core, priority) = (current().core, current().priority);
    let fits = |helper: &Helper| (helper.core, helper.priority) == (core, priority);
    match IDLE.with(|idle| {
        idle.iter()
            .rposition(fits)
            .map(|index| idle.swap_remove(index))
    }) {
        Some(helper) => {
            _ = helper.job.send(job);
            helper.start.signal();
        }
        None => {
            let start = memory::allocate_for_sdk::<Notification>().await?;
            let thread = Builder::new().name("blocking helper").build().await?;
            thread.start(Box::new(move || serve(job, *start)))?;
            core::mem::forget(thread);
        }
    }
    runtime::note_wait(&"a blocking call");
    Ok(result.await.expect("a helper ends only with its process"))
}

fn serve(mut job: Job, start: Notification) {
    loop {
        let deliver = job();
        // Idle before the result is out, so that the caller's next job finds this helper.
        let (sender, mut next) = oneshot::channel();
        IDLE.with(|idle| {
            idle.push(Helper {
                core: current().core,
                priority: current().priority,
                job: sender,
                start,
            })
        });
        deliver();
        start.wait_blocking();
        job = next
            .try_recv()
            .ok()
            .flatten()
            .expect("a job comes before the signal");
    }
}
