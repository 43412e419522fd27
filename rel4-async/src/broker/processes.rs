//! The tree of processes that the broker knows, and the order in which a subtree is taken down.

use super::accounts::Item;
use super::descendants::{Children, Descendant};
use super::permissions::{Names, Permissions};
use super::{Broker, Reply, caps, done, encode};
use crate::base::facts::{BROKER_DOORBELL_SLOT, BROKER_SLOT};
use crate::cap::{
    CNode, Capability, INITIAL_TCB, OWN_CNODE, OWN_VSPACE, Path, Rights, SchedContext, Tcb, VSpace,
};
use crate::loader::{BrokerCaps, Loaded};
use crate::protocol::{self, ChildRequest, Ending, Id, ROOT, Refusal, Request, Words};
use crate::sync::{Lock, oneshot};
use crate::{Result, syscall};
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rel4_sys::fault::Fault;
use rel4_sys::object::ASIDS_PER_POOL;

/// How many descendants the root's children may have together. The other ASIDs are the root's.
const MAX_DESCENDANTS: usize = ASIDS_PER_POOL / 2;

/// Loaded by a thread of the root, and not yet started.
static ARRIVALS: Lock<Vec<Arrival>> = Lock::new(Vec::new());

pub type ResetHook = Arc<dyn Fn() + Send + Sync>;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExitStatus {
    /// It returned from `main` or called [`exit`](crate::process::exit). A panic gives 101.
    Exited(u8),
    /// One of its threads faulted.
    Faulted(Fault),
    /// Its parent killed it.
    Killed,
}

impl ExitStatus {
    /// Whether it exited with status 0.
    pub fn success(self) -> bool {
        self == Self::Exited(0)
    }

    pub(super) fn encode(self) -> Ending {
        match self {
            Self::Exited(status) => Ending::Exited(status),
            Self::Faulted(fault) => {
                let (label, words) = fault.encode();
                Ending::Faulted(label, words)
            }
            Self::Killed => Ending::Killed,
        }
    }

    pub(crate) fn decode(ending: Ending) -> Self {
        match ending {
            Ending::Exited(status) => Self::Exited(status),
            Ending::Faulted(label, words) => {
                Fault::decode(label, words).map_or(Self::Killed, Self::Faulted)
            }
            Ending::Killed => Self::Killed,
        }
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exit status {status}"),
            Self::Faulted(fault) => fault.fmt(f),
            Self::Killed => f.write_str("killed"),
        }
    }
}

/// What it takes to clean up after a child. The broker keeps it for the root's children.
pub struct Running {
    pub loaded: Loaded,
    pub reset: Option<ResetHook>,
    pub exit: oneshot::Sender<ExitStatus>,
}

pub struct Arrival {
    pub id: u64,
    pub running: Running,
    pub permissions: Permissions,
}

/// A number that no process has had. Only in the root.
pub fn new_process() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(ROOT);
    LAST.fetch_add(1, Relaxed) + 1
}

/// Gives the CSpace of process `id` its capabilities to the broker. Only in the root.
pub async fn give_caps(cspace: CNode, id: u64) -> Result<()> {
    let BrokerCaps { endpoint, doorbell } = caps();
    for (cptr, source, badge) in [
        (BROKER_SLOT, endpoint.path(), protocol::badge(id)),
        (
            BROKER_DOORBELL_SLOT,
            doorbell.path(),
            protocol::doorbell_badge(id),
        ),
    ] {
        let rights = Rights::WRITE | Rights::GRANT_REPLY;
        slot(cspace, cptr).cnode_mint(source, rights, badge).await?;
    }
    Ok(())
}

/// Has the broker start a process that the root has loaded, and own it from then on.
pub fn submit(arrival: Arrival) -> Result<()> {
    let process = arrival.id;
    ARRIVALS.with(|arrivals| arrivals.push(arrival));
    protocol::call(&Request::Child(ChildRequest::Adopt { process }))
}

#[allow(unsafe_code)]
fn slot(cspace: CNode, cptr: usize) -> Path {
    // SAFETY: a child's CSpace reaches only what its ancestors could, and the root keeps the objects
    // of its SDK to itself. The root's own requests come from the SDK, which names slots that it has
    // set aside for them.
    unsafe { Path::new(cspace, cptr, usize::BITS as u8) }
}

/// What the broker owns of a process.
pub enum Parts {
    Root,
    Child(Box<Running>),
    Descendant(Descendant),
}

pub struct Process {
    pub parent: u64,
    monitor: Tcb,
    cspace: CNode,
    pub vspace: VSpace,
    pub threads: BTreeSet<Id>,
    /// `None` for the root, which may do anything.
    pub permissions: Option<Permissions>,
    pub children: Children,
    parts: Parts,
}

impl Process {
    pub fn root() -> Self {
        let caps = (INITIAL_TCB, OWN_CNODE, OWN_VSPACE);
        Self {
            permissions: None,
            children: Children::with_room(MAX_DESCENDANTS),
            ..Self::child(ROOT, caps, Permissions::default(), Parts::Root)
        }
    }

    pub fn child(
        parent: u64,
        (monitor, cspace, vspace): (Tcb, CNode, VSpace),
        permissions: Permissions,
        parts: Parts,
    ) -> Self {
        Self {
            parent,
            monitor,
            cspace,
            vspace,
            threads: BTreeSet::new(),
            children: Children::with_room(permissions.children),
            permissions: Some(permissions),
            parts,
        }
    }

    /// A slot that the process has named in a request.
    pub fn slot(&self, cptr: usize) -> Path {
        slot(self.cspace, cptr)
    }

    /// Its first thread.
    pub fn monitor(&self) -> Tcb {
        self.monitor
    }

    /// That of its own budget, if it has one.
    pub fn sched_context(&self) -> Option<SchedContext> {
        match &self.parts {
            Parts::Root => None,
            Parts::Child(child) => child.loaded.sched_context(),
            Parts::Descendant(descendant) => descendant.sched_context.as_deref().copied(),
        }
    }

    pub fn badge(&self) -> u64 {
        self.permissions.as_ref().map_or(0, |own| own.badge)
    }

    pub fn may(&self, names: fn(&Permissions) -> &Names, name: &str) -> bool {
        (self.permissions.as_ref())
            .is_none_or(|own| names(own).iter().any(|allowed| **allowed == *name))
    }

    fn stop(&mut self) {
        self.children.stop_reserved();
        match &mut self.parts {
            Parts::Root => {}
            Parts::Child(child) => child.loaded.stop(),
            Parts::Descendant(descendant) => descendant.stop(),
        }
    }
}

impl Broker {
    pub(super) async fn handle_child(&mut self, sender: u64, request: ChildRequest) -> Words {
        match request {
            ChildRequest::Adopt { process } => encode(self.adopt(sender, process)),
            ChildRequest::Kill { process } => done(|| self.kill(sender, process)),
            ChildRequest::Reserve { vspace, children } => {
                encode(self.reserve(sender, vspace, children).await)
            }
            ChildRequest::Allow {
                process,
                permission,
            } => encode(self.allow(sender, process, permission)),
            ChildRequest::Start {
                process,
                tcb,
                cspace,
                notification,
                sched_context,
            } => {
                let slots = [tcb, cspace, notification];
                encode(
                    self.start_reserved(sender, process, slots, sched_context)
                        .await,
                )
            }
            ChildRequest::Collect => encode(Ok(self.collect(sender))),
        }
    }

    fn adopt(&mut self, sender: u64, id: u64) -> Reply<()> {
        if sender != ROOT {
            return Err(Refusal::Denied);
        }
        let arrival = ARRIVALS.with(|all| all.extract_if(.., |one| one.id == id).next());
        let Arrival {
            running,
            permissions,
            ..
        } = arrival.ok_or(Refusal::Invalid)?;
        self.children_of(ROOT).take_room(permissions.children)?;
        let loaded = &running.loaded;
        loaded.resume();
        let caps = (loaded.tcb(), loaded.cspace(), loaded.vspace());
        let parts = Parts::Child(Box::new(running));
        self.add_process(id, Process::child(ROOT, caps, permissions, parts));
        Ok(())
    }

    pub(super) fn add_process(&mut self, id: u64, mut process: Process) {
        let grants = (process.permissions.as_mut()).map(|own| core::mem::take(&mut own.memory));
        self.grant_memory(process.parent, id, grants.unwrap_or_default());
        self.children_of(process.parent).running.insert(id);
        self.processes.insert(id, process);
    }

    fn kill(&mut self, sender: u64, id: u64) {
        match self.children_of(sender).running.contains(&id) {
            true => self.end(id, ExitStatus::Killed),
            false => self.give_up_reserved(sender, id),
        }
    }

    /// Ends a process and its descendants. It loops, so the depth of the tree takes no stack.
    pub(super) fn end(&mut self, id: u64, status: ExitStatus) {
        if id == ROOT || !self.processes.contains_key(&id) {
            return;
        }
        // Parents first, so that none sees its children go.
        let (mut subtree, mut next) = (Vec::from([id]), 0);
        while let Some(process) = subtree.get(next).and_then(|id| self.processes.get_mut(id)) {
            process.stop();
            subtree.extend(&process.children.running);
            next += 1;
        }
        syscall::drain();
        // Children first, so that each still has its parent's record.
        for member in subtree.into_iter().rev() {
            self.remove(member, status);
        }
    }

    /// Cleans up after a stopped process that has no running children.
    fn remove(&mut self, id: u64, status: ExitStatus) {
        let Some(process) = self.processes.remove(&id) else {
            return;
        };
        // Its devices are reset before the memory that they write to is reused.
        if let Parts::Child(child) = &process.parts {
            child.reset.as_ref().inspect(|reset| reset());
        }
        (process.threads.into_iter()).for_each(|thread| self.unregister(thread));
        self.drop_handles(id);
        (process.children.not_running())
            .for_each(|child| self.accounts.refund(child, Item::Process));
        drop(process.children);

        let children = process.permissions.map_or(0, |own| own.children);
        let siblings = self.children_of(process.parent);
        siblings.running.remove(&id);
        if let Parts::Child(child) = process.parts {
            siblings.room += children;
            drop(child.loaded);
            syscall::settle();
            _ = child.exit.send(status);
        } else {
            siblings.note_end(id, status, children);
        }
    }
}
