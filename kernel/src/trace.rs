//! Recording events for the tool's timeline. Without the feature `trace`, none of this is in the kernel.

use crate::abi;
use crate::arch::cpu;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::smp::{Locked, Smp};
use core::cell::Cell;
use rel4_sys::mcs::McsSyscall;
use rel4_sys::syscall::Syscall;
use rel4_sys::tool::trace::{self, Event, FIRST_OF_THREADS, Kind, Ring};

pub const IS_ON: bool = cfg!(feature = "trace");

const CAPACITY: usize = if IS_ON { trace::CAPACITY } else { 0 };

#[repr(C)]
struct Events {
    ring: Cell<Ring>,
    events: [Cell<[usize; Event::WORDS]>; CAPACITY],
}

// SAFETY: nothing else has this name, by which the tool finds it.
#[cfg_attr(
    feature = "trace",
    allow(unsafe_code),
    unsafe(export_name = "rel4_trace")
)]
static EVENTS: Locked<Events> = Locked::new(Events {
    ring: Cell::new(Ring {
        count: 0,
        ticks_per_second: 0,
    }),
    events: [const { Cell::new([0; _]) }; _],
});

/// The time, if it is needed.
#[inline(always)]
pub fn now() -> u64 {
    if IS_ON { cpu::now() } else { 0 }
}

/// Records an event that has nothing but its kind and the time at which it began.
#[inline(always)]
pub fn note(k: &impl Smp, kind: Kind, time: u64, thread: Option<Ref<Thread>>) {
    if IS_ON {
        record(k, thread, Event::new(kind, time, &[]));
    }
}

#[inline(always)]
pub fn syscall(k: &impl Smp, time: u64, thread: Ref<Thread>) {
    if IS_ON {
        let (context, number) = (&thread.context, thread.context.syscall_number());
        let syscall = thread.abi().syscall(number);
        let cap = thread.find(context.argument(0)).map(|slot| slot.cap());
        let is_message = matches!(
            cap,
            Some(
                Cap::Endpoint { .. }
                    | Cap::Notification { .. }
                    | Cap::Reply { .. }
                    | Cap::ReplyObject { .. }
            )
        );
        let mut event = Event::new(Kind::Syscall, time, &[]);
        // The tool knows the syscalls of the default ABI, so MCS's others appear as the nearest of those.
        let other = match McsSyscall::from_raw(number) {
            Some(McsSyscall::Recv) => Syscall::Recv as isize,
            Some(McsSyscall::NBRecv) => Syscall::NBRecv as isize,
            Some(McsSyscall::ReplyRecv | McsSyscall::NBSendRecv | McsSyscall::NBSendWait) => {
                Syscall::ReplyRecv as isize
            }
            _ => number,
        };
        event.id = syscall.map_or(other, |syscall| syscall as isize) as u64;
        if matches!(
            syscall,
            Some(Syscall::Call | Syscall::Send | Syscall::NBSend)
        ) && !is_message
        {
            event.label = common_label(thread.for_decoder(context.info()).label());
        }
        record(k, Some(thread), event);
    }
}

#[inline(always)]
pub fn resume(k: &impl Smp, thread: Ref<Thread>) {
    if IS_ON {
        let event = Event::new(Kind::Resume, now(), &thread.name.get());
        record(k, Some(thread), event);
    }
}

/// Records a request from a syscall buffer that began at `time`, and has just ended.
#[inline(always)]
pub fn request(k: &impl Smp, time: u64, owner: Ref<Thread>, label: impl FnOnce() -> usize) {
    if IS_ON {
        let mut event = Event::new(Kind::Request, time, &owner.name.get());
        (event.value, event.label) = (now() - time, common_label(label()));
        record(k, Some(owner), event);
    }
}

/// Records the events in the `words` of a thread's message.
pub fn add(k: &impl Smp, thread: Ref<Thread>, mut words: impl Iterator<Item = usize>) {
    loop {
        let mut event = [0; Event::WORDS];
        let places = event.iter_mut().zip(&mut words);
        if places.map(|(place, word)| *place = word).count() < Event::WORDS {
            return;
        }
        let event: Event = zerocopy::transmute!(event);
        if event.kind >= FIRST_OF_THREADS as u16 {
            record(k, Some(thread), event);
        }
    }
}

/// The number that the label has under the default ABI.
fn common_label(number: usize) -> u32 {
    abi::label(number).map_or(0, |label| label as u32)
}

fn record(k: &impl Smp, thread: Option<Ref<Thread>>, mut event: Event) {
    event.thread = thread.map_or(0, |thread| thread.address() as u64);
    event.core = k.index() as u16;
    let Events { ring, events } = EVENTS.get(k);
    let count = ring.get().count;
    if let Some(position) = (count as usize).checked_rem(CAPACITY) {
        events[position].set(zerocopy::transmute!(event));
    }
    ring.set(Ring {
        count: count + 1,
        ticks_per_second: cpu::frequency(),
    });
}
