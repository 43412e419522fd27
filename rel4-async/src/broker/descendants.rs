//! The children of processes other than the root.
//!
//! Such a child is made of its parent's memory, so the parent can revoke its thread or its CNode at
//! any time, and every use of them may fail. Only its address space is the broker's. Destroying that
//! stops the child without the parent's help, and the parent needs no ASID pool.

use super::accounts::Item;
use super::processes::{ExitStatus, Parts, Process, give_caps, new_process};
use super::threads::copy_of;
use super::{Broker, Permissions, Reply};
use crate::Resource;
use crate::cap::{CNode, Capability, Notification, Rights, SchedContext, Tcb, VSpace};
use crate::loader;
use crate::memory::{Owned, Typed};
use crate::protocol::{Ending, Permission, Refusal};
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};

/// A process's children, from their reservation until it has learnt of their end.
#[derive(Default)]
pub struct Children {
    /// How many more descendants it may have.
    pub room: usize,
    reserved: BTreeMap<u64, Reserved>,
    pub running: BTreeSet<u64>,
    ended: VecDeque<Ended>,
    /// Signalled when one has ended.
    notification: Option<Typed<Notification>>,
}

impl Children {
    pub fn with_room(room: usize) -> Self {
        Self {
            room,
            ..Self::default()
        }
    }

    pub fn take_room(&mut self, places: usize) -> Reply<()> {
        let left = self.room.checked_sub(places);
        self.room = left.ok_or(Refusal::OutOf(Resource::Processes))?;
        Ok(())
    }

    /// Destroys the address spaces of the reservations, in which a parent could run threads.
    pub fn stop_reserved(&mut self) {
        (self.reserved.values_mut()).for_each(|reserved| reserved.vspace = None);
    }

    pub fn note_end(&mut self, process: u64, status: ExitStatus, children: usize) {
        self.ended.push_back(Ended {
            process,
            status,
            children,
        });
        (self.notification.as_ref()).inspect(|notification| notification.signal());
    }

    /// Those that have not started, or have ended.
    pub fn not_running(&self) -> impl Iterator<Item = u64> {
        (self.reserved.keys().copied()).chain(self.ended.iter().map(|ended| ended.process))
    }
}

struct Reserved {
    /// `None` once the parent has been stopped.
    vspace: Option<Owned<VSpace>>,
    permissions: Permissions,
}

struct Ended {
    process: u64,
    status: ExitStatus,
    children: usize,
}

/// What the broker holds of a running one.
pub struct Descendant {
    tcb: Typed<Tcb>,
    _cspace: Typed<CNode>,
    vspace: Option<Owned<VSpace>>,
    pub sched_context: Option<Typed<SchedContext>>,
}

impl Descendant {
    /// As [`Loaded::stop`](loader::Loaded::stop).
    pub fn stop(&mut self) {
        _ = self.tcb.tcb_suspend_blocking();
        self.vspace = None;
    }
}

impl Broker {
    pub(super) fn children_of(&mut self, process: u64) -> &mut Children {
        let process = self.processes.get_mut(&process);
        &mut process.expect("a sender or a parent is running").children
    }

    pub(super) async fn reserve(
        &mut self,
        parent: u64,
        slot: usize,
        children: usize,
    ) -> Reply<u64> {
        let owner = &self.processes[&parent];
        let own = (owner.permissions.as_ref()).filter(|own| own.children != 0);
        let permissions = own.ok_or(Refusal::Denied)?.for_child(children);
        if children >= owner.children.room {
            return Err(Refusal::OutOf(Resource::Processes));
        }
        self.accounts.check(parent, Item::Process)?;
        let vspace = loader::new_vspace().await?;
        (owner.slot(slot).cnode_copy(vspace.path(), Rights::all())).await?;

        let (id, siblings) = (new_process(), self.children_of(parent));
        siblings.take_room(1 + children)?;
        let reserved = Reserved {
            vspace: Some(vspace),
            permissions,
        };
        siblings.reserved.insert(id, reserved);
        self.accounts.add_descendant(parent, id);
        Ok(id)
    }

    pub(super) fn allow(&mut self, parent: u64, id: u64, permission: Permission) -> Reply<()> {
        let parent = self.processes.get_mut(&parent).ok_or(Refusal::Invalid)?;
        match (&parent.permissions, parent.children.reserved.get_mut(&id)) {
            (Some(own), Some(child)) => own.pass_on(permission, &mut child.permissions),
            _ => Err(Refusal::Denied),
        }
    }

    pub(super) async fn start_reserved(
        &mut self,
        parent: u64,
        id: u64,
        [tcb, cspace, notification]: [usize; 3],
        sched_context: Option<usize>,
    ) -> Reply<()> {
        let owner = &self.processes[&parent];
        let reserved = owner.children.reserved.get(&id);
        let vspace = reserved.and_then(|reserved| reserved.vspace.as_deref().copied());
        let vspace = vspace.ok_or(Refusal::Denied)?;
        let tcb = copy_of::<Tcb>(owner.slot(tcb)).await?;
        let cspace = copy_of::<CNode>(owner.slot(cspace)).await?;
        let notification = copy_of::<Notification>(owner.slot(notification)).await?;
        let sched_context = match sched_context {
            Some(slot) => Some(copy_of::<SchedContext>(owner.slot(slot)).await?),
            None => None,
        };
        give_caps(*cspace, id).await?;
        tcb.tcb_resume_blocking()?;

        let siblings = self.children_of(parent);
        siblings.notification = Some(notification);
        let reserved = siblings.reserved.remove(&id).ok_or(Refusal::Invalid)?;
        let caps = (*tcb, *cspace, vspace);
        let parts = Parts::Descendant(Descendant {
            tcb,
            _cspace: cspace,
            vspace: reserved.vspace,
            sched_context,
        });
        self.add_process(
            id,
            Process::child(parent, caps, reserved.permissions, parts),
        );
        Ok(())
    }

    /// Does nothing unless `id` is one of the parent's reservations.
    pub(super) fn give_up_reserved(&mut self, parent: u64, id: u64) {
        if let Some(reserved) = self.children_of(parent).reserved.remove(&id) {
            self.forget_child(parent, id, reserved.permissions.children);
        }
    }

    pub(super) fn collect(&mut self, parent: u64) -> Option<(u64, Ending)> {
        let ended = self.children_of(parent).ended.pop_front()?;
        self.forget_child(parent, ended.process, ended.children);
        Some((ended.process, ended.status.encode()))
    }

    fn forget_child(&mut self, parent: u64, id: u64, children: usize) {
        self.children_of(parent).room += 1 + children;
        self.accounts.refund(id, Item::Process);
    }
}
