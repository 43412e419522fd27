//! Tells a kernel that keeps a trace about this thread's polls and messages.
#![allow(unsafe_code)]

use crate::base::{facts, identity};
use crate::channel::{Channels, Progress};
use crate::reactor;
use crate::syscall::direct;
use alloc::format;
use core::cell::RefCell;
use core::fmt::Display;
use core::panic::Location;
use rel4_executor::Observer;
use rel4_sys::extension::FEATURE_TRACE;
use rel4_sys::message::{MAX_WORDS, MessageInfo};
use rel4_sys::syscall::Syscall;
use rel4_sys::tool::trace::{Event, Kind};
use rel4_sys::trap;
use zerocopy::IntoBytes;

pub fn is_on() -> bool {
    facts::machine().features & FEATURE_TRACE != 0
}

/// Gives a thread of this process the name by which the trace shows it.
pub fn name_thread(name: impl Display, tcb: usize) {
    if !is_on() {
        return;
    }
    let process = identity::get();
    let name = format!("{} {}/{}\0", process.number, process.name, name);
    // SAFETY: it is used only for this copy.
    let buffer = unsafe { direct::ipc_buffer() }.words.as_mut_bytes();
    (buffer.iter_mut().zip(name.bytes())).for_each(|(place, byte)| *place = byte);
    // SAFETY: the call changes only the kernel's name for a thread.
    unsafe { direct::exchange(Syscall::DebugNameThread, tcb, MessageInfo(0), &[], &[]) };
}

/// Gathers as many events as fill a message.
#[derive(Default)]
pub struct Tracer(RefCell<heapless::Vec<[usize; Event::WORDS], { MAX_WORDS / Event::WORDS }>>);

impl Tracer {
    fn record(&self, event: Event) {
        if self.0.borrow().is_full() {
            self.send();
        }
        _ = self.0.borrow_mut().push(zerocopy::transmute!(event));
    }

    fn send(&self) {
        let events = self.0.take();
        let words = events.as_flattened();
        if !words.is_empty() {
            let info = MessageInfo::new(0, 0, words.len());
            // SAFETY: the call only reads the message.
            unsafe { direct::exchange(Syscall::Trace, 0, info, &[], words) };
        }
    }

    /// Reading the rings between polls leaves the calls themselves as they are without a trace.
    fn record_messages(&self, time: u64) {
        Channels::current().take_progress(|progress: Progress| {
            let mut event = Event::new(progress.kind, time, progress.server.as_bytes());
            (event.id, event.value) = (progress.channel, progress.token as u64);
            event.label = progress.label;
            self.record(event);
        });
    }
}

impl Observer for Tracer {
    fn poll_begins(&self, task: usize, spawned: &Location) {
        let time = trap::ticks();
        let (text, line) = match reactor::is_main_task(spawned) {
            true => ("main task", 0),
            false => (spawned.file(), spawned.line()),
        };
        let mut event = Event::new(Kind::PollBegins, time, text.as_bytes());
        (event.id, event.value) = (task as u64, line.into());
        self.record(event);
        self.record_messages(time);
    }

    fn poll_ends(&self, waits_for: Option<&str>) {
        let (time, text) = (trap::ticks(), waits_for.unwrap_or_default());
        self.record_messages(time);
        self.record(Event::new(Kind::PollEnds, time, text.as_bytes()));
    }

    fn turn_ends(&self) {
        self.send();
    }
}
