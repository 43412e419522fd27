//! The processes that the broker knows, and the order in which one is taken down.

use super::protocol::Request;
use super::{Broker, ROOT, link};
use crate::cap::{CNode, Endpoint, Notification, OWN_CNODE, OWN_VSPACE, Path, Tcb, VSpace};
use crate::lock::Lock;
use crate::process::{ExitStatus, Loaded, ResetHook};
use crate::{Result, boot, memory, syscall};
use alloc::string::String;
use alloc::vec::Vec;
use futures_channel::oneshot;
use spin::Once;

static ENDPOINT: Once<Endpoint> = Once::new();
/// Loaded by a thread of the root, and not yet started.
static ARRIVALS: Lock<Vec<Arrival>> = Lock::new(Vec::new());

pub(super) async fn set_up(endpoint: Endpoint) -> Result<()> {
    ENDPOINT.call_once(|| endpoint);
    ARRIVALS.share(memory::allocate::<Notification>().await?.leak());
    Ok(())
}

/// The unbadged endpoint, which children's capabilities are minted from.
pub fn endpoint() -> Endpoint {
    *ENDPOINT.get().expect("the root has a broker")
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
    link::call(&Request::Adopt)
}

pub struct Process {
    cspace: CNode,
    pub vspace: VSpace,
    /// `None` for the root, which may do anything.
    child: Option<Arrival>,
}

impl Process {
    pub fn root() -> Self {
        Self {
            cspace: OWN_CNODE,
            vspace: OWN_VSPACE,
            child: None,
        }
    }

    pub fn slot(&self, cptr: usize) -> Path {
        self.cspace.slot(cptr, usize::BITS as u8)
    }

    /// Its first thread.
    pub fn monitor(&self) -> Tcb {
        (self.child.as_ref()).map_or(boot::INITIAL_TCB, |child| child.loaded.tcb())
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
                    child: Some(child),
                },
            );
        }
    }

    pub(super) fn end(&mut self, id: u64, status: ExitStatus) {
        if id == ROOT {
            return;
        }
        let Some(Arrival {
            mut loaded,
            reset,
            exit,
            ..
        }) = self.processes.remove(&id).and_then(|process| process.child)
        else {
            return;
        };
        // Stopped before its devices are reset, and those before the memory they write to is reused.
        loaded.stop();
        reset.inspect(|reset| reset());
        let threads = self
            .threads
            .iter()
            .filter(|(_, thread)| thread.process == id);
        for thread in Vec::from_iter(threads.map(|(&thread, _)| thread)) {
            self.unregister(thread);
        }
        drop(loaded);
        syscall::settle();
        _ = exit.send(status);
    }
}
