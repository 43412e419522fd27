//! A process's way to the broker. The broker never waits for anyone, so these calls just block.
#![allow(unsafe_code)]

use super::news::Reader;
use super::protocol::{self, Event, Id, Refusal, Request};
use crate::cap::{Endpoint, Notification};
use crate::memory::{PAGE_SIZE, Region};
use crate::{Result, boot};
use core::cell::Cell;
use rel4_sys::extension::NO_DEADLINE;
use serde::de::DeserializeOwned;

pub fn call<R: DeserializeOwned>(request: &Request) -> Result<R> {
    call_on(boot::process().broker, request)
}

pub fn call_on<R: DeserializeOwned>(broker: Endpoint, request: &Request) -> Result<R> {
    let mut message = protocol::encode(request)?;
    broker.call_blocking(&mut message);
    Ok(protocol::decode::<Result<R, Refusal>>(&message)??)
}

/// A thread's record with the broker, where its events wait.
pub struct Mailbox {
    pub thread: Id,
    pub news: Reader,
    alarm: Cell<u64>,
}

impl Mailbox {
    pub fn register(
        notification: Notification,
        doorbell: Option<usize>,
        core: usize,
    ) -> Result<Self> {
        let region = crate::blocking(Region::new(PAGE_SIZE, 0))?;
        let thread = call(&Request::Register {
            news: region.start(),
            notification: notification.0,
            doorbell,
            core,
        })?;
        Ok(Self {
            thread,
            // SAFETY: the broker has mapped the page, and leaves it until the drop unregisters.
            news: unsafe { Reader::new(region) },
            alarm: Cell::new(NO_DEADLINE),
        })
    }

    pub fn next_event(&self) -> Option<Event> {
        call(&Request::NextEvent {
            thread: self.thread,
        })
        .ok()?
    }

    /// Makes sure that the thread is rung by `deadline`. An earlier alarm that is still to come will do.
    #[cold]
    pub fn set_alarm(&self, deadline: u64) {
        if deadline != NO_DEADLINE
            && (deadline < self.alarm.get() || self.alarm.get() <= rel4_sys::trap::ticks())
        {
            self.alarm.set(deadline);
            call::<()>(&Request::Alarm {
                thread: self.thread,
                deadline,
            })
            .expect("timers on stock seL4 need the platform's RTC");
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        _ = call::<()>(&Request::Unregister {
            thread: self.thread,
        });
    }
}
