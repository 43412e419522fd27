//! Child processes: programs in address spaces of their own, started and supervised by the root.

mod image;
mod loader;

pub use rel4_sys::fault::{Access, Fault};

pub(crate) use loader::Loaded;

use crate::boot::{self, child::BROKER_SLOT, root};
use crate::broker::{self, Arrival, Permissions, link, protocol::Request};
use crate::cap::{Capability, Endpoint, Rights};
use crate::thread::{Backend, DEFAULT_PRIORITY};
use crate::{Result, runtime, syscall};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use futures_channel::oneshot;

pub(crate) type ResetHook = Arc<dyn Fn() + Send + Sync>;

/// Ends this process. If it is the root, that ends the machine.
pub fn exit(status: u8) -> ! {
    syscall::drain();
    runtime::try_current().inspect(|runtime| runtime.flush());
    if root::is_this_process() {
        root::exit(status);
    }
    loop {
        _ = link::call_on::<()>(Endpoint(BROKER_SLOT), &Request::Exit { status });
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExitStatus {
    /// It returned from `main` or called [`exit`]. A panic gives 101.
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

#[derive(Clone)]
struct Grant {
    name: String,
    cptr: usize,
    rights: Rights,
    badge: Option<usize>,
}

/// Settings for a child process. It gets nothing that is not set here.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    program: String,
    arguments: Vec<String>,
    core: usize,
    priority: u8,
    memory: usize,
    backend: Backend,
    grants: Vec<Grant>,
    permissions: Permissions,
    reset: Option<ResetHook>,
}

impl Builder {
    /// For the program of this name, which `programs` in `[package.metadata.rel4]` must list.
    pub fn new(program: &str) -> Self {
        Self {
            program: program.into(),
            arguments: Vec::new(),
            core: 0,
            priority: DEFAULT_PRIORITY,
            memory: 8 << 20,
            backend: boot::process().backend,
            grants: Vec::new(),
            permissions: Permissions::default(),
            reset: None,
        }
    }

    /// Adds an argument.
    pub fn arg(mut self, argument: impl fmt::Display) -> Self {
        self.arguments.push(alloc::format!("{argument}"));
        self
    }

    /// The core of its main thread; 0 by default.
    pub fn core(self, core: usize) -> Self {
        Self { core, ..self }
    }

    /// The seL4 priority of its main thread, and the highest that any of its threads can have.
    pub fn priority(self, priority: u8) -> Self {
        Self { priority, ..self }
    }

    /// The bytes that it has for its heap, stacks and objects; 8 MiB by default, 1 MiB at least.
    /// Its image and its channels are not counted.
    pub fn memory(self, bytes: usize) -> Self {
        Self {
            memory: bytes,
            ..self
        }
    }

    /// The user-interrupt backend of its threads; the parent's by default.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Lets it listen under this name.
    pub fn serves(mut self, name: &str) -> Self {
        self.permissions.serves.push(name.into());
        self
    }

    /// Lets it connect to the server of this name.
    pub fn uses(mut self, name: &str) -> Self {
        self.permissions.uses.push(name.into());
        self
    }

    /// What servers see as its [`Caller::badge`](crate::ipc::Caller::badge).
    pub fn badge(mut self, badge: u64) -> Self {
        self.permissions.badge = badge;
        self
    }

    /// Gives it a copy of `cap` with at most `rights`, which it finds with
    /// [`Env::granted`](crate::Env::granted). The copy is made at each start.
    ///
    /// For a program that does not use the SDK: `a2` holds the slot of the first grant, the others
    /// follow it, and `a0` minus 4096 is the address of its IPC buffer.
    pub fn grant(mut self, name: &str, cap: impl Capability, rights: Rights) -> Self {
        self.grants.push(Grant {
            name: name.into(),
            cptr: cap.cptr(),
            rights,
            badge: None,
        });
        self
    }

    /// Like [`grant`](Self::grant), for an endpoint or a notification whose copy gets a badge.
    pub fn grant_badged(
        mut self,
        name: &str,
        cap: impl Capability,
        rights: Rights,
        badge: usize,
    ) -> Self {
        self.grants.push(Grant {
            name: name.into(),
            cptr: cap.cptr(),
            rights,
            badge: Some(badge),
        });
        self
    }

    /// Runs `reset` after the process has stopped and before its memory is reused, to end the DMA
    /// of its devices. It runs on the broker's thread, so it must not wait or use channels.
    pub fn reset_devices(self, reset: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            reset: Some(Arc::new(reset)),
            ..self
        }
    }

    /// Loads and starts the process. Only the root may.
    ///
    /// # Dropping the future
    /// The process has not run, and what was loaded is freed.
    pub async fn start(self) -> Result<Child> {
        let (id, exit) = self.launch().await?;
        Ok(Child {
            builder: self,
            id,
            exit,
            status: None,
        })
    }

    async fn launch(&self) -> Result<(u64, oneshot::Receiver<ExitStatus>)> {
        static LAST_ID: AtomicU64 = AtomicU64::new(broker::ROOT);
        let id = LAST_ID.fetch_add(1, Relaxed) + 1;
        let loaded = Loaded::new(self, id).await?;
        let (exit, receiver) = oneshot::channel();
        broker::submit(Arrival {
            id,
            loaded,
            permissions: self.permissions.clone(),
            reset: self.reset.clone(),
            exit,
        })?;
        Ok((id, receiver))
    }
}

/// A child process. Dropping this kills it.
#[must_use = "dropping a child kills it; call `detach` to let it run on"]
pub struct Child {
    builder: Builder,
    id: u64,
    exit: oneshot::Receiver<ExitStatus>,
    status: Option<ExitStatus>,
}

impl Child {
    /// What servers see as its [`Caller::process`](crate::ipc::Caller::process). A restart changes it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Waits until it has ended, its channels are closed, and all its memory has come back.
    pub async fn wait(&mut self) -> ExitStatus {
        if let Some(status) = self.status {
            return status;
        }
        runtime::note_wait(&"a child process to end");
        *self
            .status
            .insert((&mut self.exit).await.unwrap_or(ExitStatus::Killed))
    }

    /// Kills it, unless it has ended, and returns how it did.
    pub async fn kill(&mut self) -> ExitStatus {
        self.send_kill();
        self.wait().await
    }

    /// Kills it, unless it has ended, and starts it again with the same settings.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill().await;
        (self.id, self.exit) = self.builder.launch().await?;
        self.status = None;
        Ok(())
    }

    /// Lets it run on with no one to wait for it.
    pub fn detach(mut self) {
        self.status = Some(ExitStatus::Killed);
    }

    fn send_kill(&self) {
        if self.status.is_none() {
            _ = link::call::<()>(&Request::Kill { process: self.id });
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.send_kill();
    }
}
