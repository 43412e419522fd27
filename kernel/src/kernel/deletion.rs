//! Deleting and revoking capabilities, and destroying an object with its last one.

use super::Kernel;
use super::ipc::take_reply;
use super::preemption::{Preempted, Step, Work};
use crate::object::cap::Cap;
use crate::object::graveyard::Remains;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{Role, Thread};
use core::ops::Range;

impl Kernel {
    /// Empties a slot, in bounded time. What the object held goes to the graveyard.
    pub fn delete(&self, slot: Ref<Slot>) {
        let cap = slot.cap();
        match cap {
            Cap::Null => return,
            Cap::Reply { .. } => {
                take_reply(slot);
                return;
            }
            Cap::Frame { .. } => self.unmap(cap),
            _ => {}
        }
        let was_final = !matches!(cap, Cap::Frame { .. } | Cap::Untyped { .. }) && slot.is_final();
        slot.clear();
        if let Some((thread, role)) = slot.holder() {
            self.slot_lost(thread, role);
        }
        if was_final {
            self.destroy(cap);
        }
    }

    /// Deletes the descendants of a capability.
    pub fn revoke(&self, slot: Ref<Slot>) -> Step {
        while let Some(child) = slot.first_child() {
            self.delete(child);
            self.preemption_point(Work::OBJECT)?;
        }
        Ok(())
    }

    /// Runs deletions for `caller`, and then deletes whatever they buried, in this attempt or in an
    /// earlier one that was preempted.
    pub fn deleting(&self, caller: Ref<Thread>, deletions: impl FnOnce() -> Step) -> Step {
        let depth = self.shared().graveyard.depth();
        let floor = caller
            .grave_floor
            .get()
            .map_or(depth, |floor| floor.min(depth));
        caller.grave_floor.set(Some(floor));
        deletions()?;
        self.reap(floor)?;
        caller.grave_floor.set(None);
        Ok(())
    }

    /// Makes sure that no dead object lies in this memory. If one did, the request must run again:
    /// it may have held the last capability to something that the request has looked up.
    #[inline]
    pub fn vacate(&self, memory: &Range<usize>) -> Step {
        if self.shared().graveyard.may_occupy(memory) {
            self.reap(0)?;
            return Err(Preempted);
        }
        Ok(())
    }

    fn reap(&self, floor: usize) -> Step {
        while let Some(remains) = self.shared().graveyard.exhume(floor) {
            let mut work = Work::OBJECT;
            match remains {
                Remains::Slot(slot) if slot.is_empty() => work = Work::GLANCE,
                Remains::Slot(slot) => self.delete(slot),
                Remains::Waiter(thread) => self.restart(thread),
            }
            self.preemption_point(work)?;
        }
        Ok(())
    }

    /// Makes a thread stop using what it had through one of its slots.
    fn slot_lost(&self, thread: Ref<Thread>, role: Role) {
        match role {
            Role::CSpace | Role::Reply => {}
            Role::VSpace => self.evict(thread),
            Role::IpcFrame => {
                thread.send_buffer.set(None);
                thread.receive_buffer.set(None);
            }
            Role::SyscallFrame => self.remove_buffer(thread),
        }
    }

    fn destroy(&self, last: Cap) {
        let graveyard = &self.shared().graveyard;
        match last {
            Cap::Endpoint { endpoint, .. } => graveyard.bury_queue(endpoint),
            Cap::Notification { notification, .. } => {
                if let Some(thread) = notification.bound.get() {
                    self.unbind(thread);
                }
                graveyard.bury_queue(Ref::to(&notification.get().waiters));
            }
            Cap::CNode { slots, radix, .. } => graveyard.bury_slots(slots, radix),
            Cap::Thread(thread) => {
                self.suspend(thread);
                self.unbind(thread);
                self.detach(thread);
                self.remove_buffer(thread);
                let (slots, radix) = thread.slots();
                graveyard.bury_slots(slots, radix);
            }
            Cap::Table { .. } => self.delete_table(last),
            Cap::AsidPool { index, .. } => self.delete_pool(index),
            Cap::IrqHandler(irq) => self.release_irq(irq),
            _ => {}
        }
    }
}
