//! Where each interrupt source goes.

use crate::arch::{File, Line, MAX_SOURCE, interrupts, uintr as backend};
use crate::ipc;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::Thread;
use crate::scheduler::Scheduling;
use core::cell::Cell;

/// Access to the state of interrupt sources.
pub trait Irq: Scheduling {
    fn sources(&self) -> Ref<Sources>;
}

#[derive(Clone, Copy, PartialEq)]
enum Destination {
    /// No handler capability exists.
    Unclaimed,
    Nowhere,
    /// The source's notification.
    Notification,
    /// The interrupt file of this thread.
    File(Ref<Thread>),
}

struct Source {
    notification: Slot,
    destination: Cell<Destination>,
    edge: Cell<bool>,
    core: Cell<u8>,
    /// Signalled, and not acknowledged yet.
    masked: Cell<bool>,
}

/// Every source, by its number.
pub struct Sources([Source; MAX_SOURCE + 1]);

impl Sources {
    pub const fn new() -> Self {
        Self(
            [const {
                Source {
                    notification: Slot::new(),
                    destination: Cell::new(Destination::Unclaimed),
                    edge: Cell::new(false),
                    core: Cell::new(0),
                    masked: Cell::new(false),
                }
            }; _],
        )
    }
}

impl Source {
    fn line(&self, irq: u8) -> Line {
        Line {
            source: irq.into(),
            edge: self.edge.get(),
            core: self.core.get().into(),
        }
    }
}

fn source(k: &impl Irq, irq: u8) -> Ref<Source> {
    k.sources().part(|sources| &sources.0[usize::from(irq)])
}

/// Whether a handler capability exists.
pub fn has_handler(k: &impl Irq, irq: u8) -> bool {
    source(k, irq).destination.get() != Destination::Unclaimed
}

/// Notes that a handler capability now exists.
pub fn add_handler(k: &impl Irq, irq: u8, edge: bool) {
    let source = source(k, irq);
    source.destination.set(Destination::Nowhere);
    source.edge.set(edge);
    source.masked.set(false);
}

/// Notes that the last handler capability of a disconnected source is gone.
pub fn remove_handler(k: &impl Irq, irq: u8) {
    interrupts::reset(irq.into());
    source(k, irq).destination.set(Destination::Unclaimed);
}

/// Stops the source from going anywhere. Returns the slot of its notification, for the caller to
/// delete.
#[must_use]
pub fn disconnect(k: &impl Irq, irq: u8) -> Ref<Slot> {
    let source = source(k, irq);
    interrupts::disconnect(source.line(irq));
    source.destination.set(Destination::Nowhere);
    source.part(|source| &source.notification)
}

/// Sends a disconnected source to a copy of the notification capability in `slot`, by way of `core`.
pub fn connect(k: &impl Irq, irq: u8, slot: Ref<Slot>, core: usize) {
    let source = source(k, irq);
    source
        .part(|source| &source.notification)
        .insert_copy(slot.cap(), slot);
    source.destination.set(Destination::Notification);
    source.core.set(core as u8);
    interrupts::connect(source.line(irq), source.masked.get());
}

/// Sends a disconnected source to a vector of a thread's file.
pub fn route(k: &impl Irq, irq: u8, thread: Ref<Thread>, file: File, vector: usize) {
    let source = source(k, irq);
    source.destination.set(Destination::File(thread));
    source.core.set(thread.core() as u8);
    source.masked.set(false);
    backend::route(source.line(irq), file, vector);
}

/// Ends the routes to this thread's file.
pub fn remove_routes(k: &impl Irq, thread: Ref<Thread>) {
    for (irq, source) in (0..).zip(&k.sources().0) {
        if source.destination.get() == Destination::File(thread) {
            // A routed source has no notification to delete.
            let _ = disconnect(k, irq);
        }
    }
}

pub fn acknowledge(k: &impl Irq, irq: u8) {
    let source = source(k, irq);
    let was_masked = source.masked.take();
    match source.destination.get() {
        Destination::Notification if was_masked => interrupts::unmask(source.line(irq)),
        Destination::File(_) => backend::acknowledge(source.line(irq)),
        _ => {}
    }
}

/// Claims what is pending at this core's controller, and signals for it. False if no device was.
#[inline(always)]
pub fn claim_and_deliver(k: &impl Irq) -> bool {
    let mut any = false;
    interrupts::claim(k.index(), |irq| {
        deliver(k, irq);
        any = true;
    });
    any
}

/// Signals for the sources that this core claimed while it waited for the lock. False if none.
#[inline(always)]
pub fn deliver_claimed(k: &impl Irq) -> bool {
    let any = k.core().status.has_claimed();
    if any {
        deliver_each_claimed(k);
    }
    any
}

#[cold]
#[inline(never)]
fn deliver_each_claimed(k: &impl Irq) {
    k.core()
        .status
        .take_claimed()
        .for_each(|irq| deliver(k, irq));
}

#[inline(always)]
fn deliver(k: &impl Irq, irq: usize) {
    let sources = k.sources();
    let Some(source) = sources.0.get(irq) else {
        return;
    };
    // Only a source whose destination is a notification has one.
    let Cap::Notification {
        notification,
        badge,
        ..
    } = source.notification.cap()
    else {
        return mask_if_revoked(source, irq);
    };
    if !source.masked.replace(true) {
        interrupts::mask(irq);
        ipc::signal(k, notification, badge);
    }
}

/// Masks a source whose notification was revoked, or each of its edges would enter the kernel.
#[cold]
#[inline(never)]
fn mask_if_revoked(source: &Source, irq: usize) {
    if source.destination.get() == Destination::Notification && !source.masked.replace(true) {
        interrupts::mask(irq);
    }
}
