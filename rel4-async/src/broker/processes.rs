//! The processes that the broker knows, and the order in which one is taken down.

use super::Broker;
use crate::cap::{CNode, INITIAL_TCB, OWN_CNODE, OWN_VSPACE, Path, Tcb, VSpace};
use crate::loader::Loaded;
use crate::protocol::{self, Id, ROOT, Request};
use crate::sync::{Lock, oneshot};
use crate::{Result, syscall};
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use rel4_sys::fault::Fault;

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

/// What a child may do through the broker, and who servers are told that it is.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    pub serves: Vec<String>,
    pub uses: Vec<String>,
    pub badge: u64,
}

pub struct Arrival {
    pub id: u64,
    pub loaded: Loaded,
    pub permissions: Permissions,
    pub reset: Option<ResetHook>,
    pub exit: oneshot::Sender<ExitStatus>,
}

/// Has the broker start a loaded process, and own it from then on.
pub fn submit(arrival: Arrival) -> Result<()> {
    ARRIVALS.with(|arrivals| arrivals.push(arrival));
    protocol::call(&Request::Adopt)
}

pub struct Process {
    cspace: CNode,
    pub vspace: VSpace,
    pub threads: BTreeSet<Id>,
    /// `None` for the root, which may do anything.
    child: Option<Arrival>,
}

impl Process {
    pub fn root() -> Self {
        Self {
            cspace: OWN_CNODE,
            vspace: OWN_VSPACE,
            threads: BTreeSet::new(),
            child: None,
        }
    }

    /// A slot that the process has named in a request.
    #[allow(unsafe_code)]
    pub fn slot(&self, cptr: usize) -> Path {
        // SAFETY: a child can name only its own slots. The root's requests come from the SDK, which names
        // slots that it has set aside for them.
        unsafe { Path::new(self.cspace, cptr, usize::BITS as u8) }
    }

    /// Its first thread.
    pub fn monitor(&self) -> Tcb {
        (self.child.as_ref()).map_or(INITIAL_TCB, |child| child.loaded.tcb())
    }

    pub fn badge(&self) -> u64 {
        self.child
            .as_ref()
            .map_or(0, |child| child.permissions.badge)
    }

    pub fn may(&self, names: fn(&Permissions) -> &[String], name: &str) -> bool {
        self.child.as_ref().is_none_or(|child| {
            names(&child.permissions)
                .iter()
                .any(|allowed| allowed == name)
        })
    }
}

impl Broker {
    pub(super) fn adopt(&mut self) {
        for child in ARRIVALS.with(core::mem::take) {
            child.loaded.resume();
            self.processes.insert(
                child.id,
                Process {
                    cspace: child.loaded.cspace(),
                    vspace: child.loaded.vspace(),
                    threads: BTreeSet::new(),
                    child: Some(child),
                },
            );
        }
    }

    pub(super) fn end(&mut self, id: u64, status: ExitStatus) {
        if id == ROOT {
            return;
        }
        let Some(Process {
            threads,
            child: Some(child),
            ..
        }) = self.processes.remove(&id)
        else {
            return;
        };
        let Arrival {
            mut loaded,
            reset,
            exit,
            ..
        } = child;
        // Stopped before its devices are reset, and those before the memory they write to is reused.
        loaded.stop();
        reset.inspect(|reset| reset());
        threads
            .into_iter()
            .for_each(|thread| self.unregister(thread));
        drop(loaded);
        syscall::settle();
        _ = exit.send(status);
    }
}
