//! The driver of `embassy-time`.
//!
//! A thread of its own wakes the timers, so they work under any executor, also on a thread without a
//! runtime, and can move between threads. The first timer starts it.

mod wakers;

use crate::base::clock::now_nanos;
use crate::base::{explain, facts};
use crate::protocol::BROKER_PRIORITY;
use crate::sync::{Lock, Notify};
use crate::syscall::blocking;
use crate::time::{self, Duration};
use crate::{Result, thread};
use core::task::Waker;
use embassy_time_driver::TICK_HZ;
use wakers::{Due, Wakers};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

struct State {
    wakers: Wakers,
    /// When the thread looks at the wakers next, unless it is notified.
    next_look: u64,
}

static STATE: Lock<State> = Lock::new(State {
    wakers: Wakers::new(),
    next_look: u64::MAX,
});
static EARLIER: Notify = Notify::new();
static HAS_THREAD: Lock<bool> = Lock::new(false);

struct Driver;

#[allow(unsafe_code)]
mod export {
    embassy_time_driver::time_driver_impl!(static DRIVER: super::Driver = super::Driver);
}

impl embassy_time_driver::Driver for Driver {
    fn now(&self) -> u64 {
        (u128::from(now_nanos()) * u128::from(TICK_HZ) / NANOS_PER_SECOND) as u64
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        let nanos = (u128::from(at) * NANOS_PER_SECOND).div_ceil(TICK_HZ.into());
        let (now, deadline) = (now_nanos(), nanos.try_into().unwrap_or(u64::MAX));
        if deadline <= now {
            return waker.wake_by_ref();
        }
        if let Err(error) = start_thread() {
            explain::warn(format_args!(
                "the timers of `embassy-time` poll, since their thread cannot start: {error}"
            ));
            return waker.wake_by_ref();
        }
        let is_earlier = STATE.with(|state| {
            state.wakers.schedule(now, deadline, waker);
            let earlier = state.wakers.next_due().filter(|&due| due < state.next_look);
            earlier.inspect(|&due| state.next_look = due).is_some()
        });
        if is_earlier {
            EARLIER.notify_one();
        }
    }
}

fn start_thread() -> Result<()> {
    HAS_THREAD.with(|has_thread| {
        if !*has_thread {
            // Above the program's threads, so that a busy one delays no other's timer.
            let builder = thread::Builder::new()
                .name("embassy-time")
                .core(facts::process().core)
                .priority(facts::priority_ceiling().min(BROKER_PRIORITY - 1))
                .backend(thread::Backend::Notify)
                .stack(thread::helper_stack(60 << 10));
            drop(blocking(builder.spawn(wake_timers))?);
            *has_thread = true;
        }
        Ok(())
    })
}

async fn wake_timers() {
    loop {
        let now = now_nanos();
        while let Some(due) = STATE.with(|state| state.wakers.take_due(now)) {
            match due {
                Due::Wake(waker) => waker.wake(),
                Due::Drop(waker) => drop(waker),
            }
        }
        let next_look = STATE.with(|state| {
            state.next_look = state.wakers.next_due().unwrap_or(u64::MAX);
            state.next_look
        });
        if next_look == u64::MAX {
            EARLIER.notified().await;
        } else {
            let pause = Duration::from_nanos(next_look.saturating_sub(now_nanos()));
            _ = time::timeout(pause, EARLIER.notified()).await;
        }
    }
}
