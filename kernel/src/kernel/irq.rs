//! Where each interrupt source goes.

use super::Kernel;
use crate::machine::controller::Line;
use crate::machine::platform;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::Thread;
use core::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
enum Destination {
    /// No handler capability exists.
    Unclaimed,
    Nowhere,
    /// The source's notification.
    Notification,
    /// The guest file of this thread.
    File(Ref<Thread>),
}

/// One interrupt source.
pub struct Source {
    notification: Slot,
    destination: Cell<Destination>,
    edge: Cell<bool>,
    core: Cell<u8>,
    /// Signalled, and not acknowledged yet.
    held: Cell<bool>,
}

impl Source {
    pub const fn new() -> Self {
        Self {
            notification: Slot::new(),
            destination: Cell::new(Destination::Unclaimed),
            edge: Cell::new(false),
            core: Cell::new(0),
            held: Cell::new(false),
        }
    }
}

impl Kernel {
    pub fn irq_is_claimed(&self, irq: u8) -> bool {
        self.source(irq).destination.get() != Destination::Unclaimed
    }

    /// Notes that a handler capability now exists.
    pub fn claim_irq(&self, irq: u8, edge: bool) {
        let source = self.source(irq);
        source.destination.set(Destination::Nowhere);
        source.edge.set(edge);
        source.held.set(false);
    }

    /// Notes that the last handler capability is gone.
    pub(super) fn release_irq(&self, irq: u8) {
        self.clear_irq(irq);
        self.source(irq).destination.set(Destination::Unclaimed);
    }

    pub fn clear_irq(&self, irq: u8) {
        let source = self.source(irq);
        platform::get().controller.close(self.line(irq));
        source.destination.set(Destination::Nowhere);
        self.delete(Ref::to(&source.notification));
    }

    /// Sends the source to a copy of the notification capability in `slot`, by way of `core`.
    pub fn connect_irq(&self, irq: u8, slot: Ref<Slot>, core: u8) {
        let source = self.source(irq);
        self.clear_irq(irq);
        Ref::to(&source.notification).insert_copy(slot.cap(), slot);
        source.destination.set(Destination::Notification);
        source.core.set(core);
        if !source.held.get() {
            platform::get().controller.open(self.line(irq));
        }
    }

    /// Sends the source to a vector of an attached thread. `None` if it is not attached.
    pub fn route_irq(&self, irq: u8, thread: Ref<Thread>, vector: usize) -> Option<()> {
        let (source, file) = (self.source(irq), thread.file.get()?);
        self.clear_irq(irq);
        source.destination.set(Destination::File(thread));
        source.core.set(thread.core.get());
        source.held.set(false);
        platform::get()
            .guest_controller()?
            .route(self.line(irq), file, vector);
        Some(())
    }

    pub fn acknowledge_irq(&self, irq: u8) {
        let (source, platform) = (self.source(irq), platform::get());
        let was_held = source.held.take();
        match (source.destination.get(), platform.guest_controller()) {
            (Destination::Notification, _) if was_held => platform.controller.open(self.line(irq)),
            (Destination::File(_), Some(aia)) => aia.repeat(self.line(irq)),
            _ => {}
        }
    }

    /// Ends the routes to this thread's file.
    pub(super) fn remove_routes(&self, thread: Ref<Thread>) {
        for (irq, source) in (0..).zip(&self.shared().sources) {
            if source.destination.get() == Destination::File(thread) {
                self.clear_irq(irq);
            }
        }
    }

    /// Signals for the sources that this core has claimed.
    #[inline(never)]
    pub(super) fn deliver_claimed(&self) {
        for irq in self.hart.take_claimed() {
            let source = &self.shared().sources[irq];
            if source.destination.get() != Destination::Notification || source.held.replace(true) {
                continue;
            }
            platform::get().controller.hold(irq);
            if let Cap::Notification {
                notification,
                badge,
                ..
            } = source.notification.cap()
            {
                self.signal(notification, badge);
            }
        }
    }

    fn source(&self, irq: u8) -> &'static Source {
        &self.shared().sources[usize::from(irq)]
    }

    fn line(&self, irq: u8) -> Line {
        Line {
            source: irq.into(),
            edge: self.source(irq).edge.get(),
            core: self.source(irq).core.get().into(),
        }
    }
}
