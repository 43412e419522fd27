//! Child processes: programs in address spaces of their own, started and supervised by the root.

pub use crate::broker::ExitStatus;
pub use rel4_sys::fault::{Access, Fault};

use crate::base::task::{budget_failure, consume_budget};
use crate::base::thread::DEFAULT_PRIORITY;
use crate::base::{context, facts};
use crate::broker::{self, Arrival, Permissions, ResetHook};
use crate::cap::{self, Capability, Rights};
use crate::channel::Channels;
use crate::device::Mmio;
use crate::ipc::Mailbox;
use crate::loader::{Grant, Loaded, Plan};
use crate::protocol::{self, ROOT, Request};
use crate::reactor::{self, Source};
use crate::sync::oneshot;
use crate::thread::Backend;
use crate::{Result, syscall};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rel4_sys::trap;
use spin::Once;

/// The device through which the root ends the machine.
pub(crate) static EXIT_DEVICE: Once<Mmio> = Once::new();

/// Ends this process. If it is the root, that ends the machine.
pub fn exit(status: u8) -> ! {
    syscall::drain();
    // The peers get all that was written to them.
    if let Some((channels, reactor)) = Channels::try_current().zip(reactor::try_current()) {
        channels.flush(reactor, false);
        reactor.send_hand_over();
    }
    if !facts::is_root() {
        loop {
            _ = protocol::call_on::<()>(cap::process::PARENT, &Request::Exit { status });
        }
    }
    if let Some(device) = EXIT_DEVICE.get() {
        device.write(0, rel4_sys::image::exit_command(status));
    }
    // Not a halt, whose status would be 0: without the device, the run ends at its time limit.
    loop {
        trap::yield_thread();
    }
}

/// Settings for a child process. It gets nothing that is not set here.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    plan: Plan,
    permissions: Permissions,
    reset: Option<ResetHook>,
}

impl Builder {
    /// For the program of this name, which `programs` in `[package.metadata.rel4]` must list.
    pub fn new(program: &str) -> Self {
        Self {
            plan: Plan {
                program: program.into(),
                arguments: Vec::new(),
                core: 0,
                priority: DEFAULT_PRIORITY,
                memory: 8 << 20,
                backend: facts::process().backend,
                grants: Vec::new(),
            },
            permissions: Permissions::default(),
            reset: None,
        }
    }

    /// Adds an argument.
    pub fn arg(mut self, argument: impl fmt::Display) -> Self {
        self.plan.arguments.push(alloc::format!("{argument}"));
        self
    }

    /// The core of its main thread; 0 by default.
    pub fn core(mut self, core: usize) -> Self {
        self.plan.core = core;
        self
    }

    /// The seL4 priority of its main thread, and the highest that any of its threads can have.
    pub fn priority(mut self, priority: u8) -> Self {
        self.plan.priority = priority;
        self
    }

    /// The bytes that it has for its heap, stacks and objects; 8 MiB by default, 1 MiB at least.
    /// Its image and its slots come on top, and its channels have a quota of their own.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.plan.memory = bytes;
        self
    }

    /// The user-interrupt backend of its threads; the parent's by default.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.plan.backend = backend;
        self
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
    /// [`Env::granted`](crate::Env::granted). The copy is made at each start. A restart gives the same
    /// object also if the `Slot` of `cap` has been dropped since, unless that is untyped memory.
    ///
    /// For a program that does not use the SDK: `a2` holds the slot of the first grant, the others
    /// follow it, and `a0` minus 4096 is the address of its IPC buffer.
    pub fn grant(mut self, name: &str, cap: impl Capability, rights: Rights) -> Self {
        (self.plan.grants).push(Grant::new(name, cap, rights, None));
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
        (self.plan.grants).push(Grant::new(name, cap, rights, Some(badge)));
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
    pub async fn start(mut self) -> Result<Child> {
        let (id, exit) = self.launch().await?;
        Ok(Child {
            builder: self,
            id,
            exit,
            status: None,
        })
    }

    async fn launch(&mut self) -> Result<(u64, oneshot::Receiver<ExitStatus>)> {
        static LAST_ID: AtomicU64 = AtomicU64::new(ROOT);
        let id = LAST_ID.fetch_add(1, Relaxed) + 1;
        let loaded = budget_failure(Loaded::new(&mut self.plan, id, broker::caps).await).await?;
        let (exit, receiver) = oneshot::labelled(&"a child process to end");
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
            consume_budget().await;
            return status;
        }
        *self
            .status
            .insert((&mut self.exit).await.unwrap_or(ExitStatus::Killed))
    }

    /// Kills it, unless it has ended, and returns how it did.
    pub async fn kill(&mut self) -> ExitStatus {
        match Mailbox::current().filter(|_| self.status.is_none() && !context().blocking.get()) {
            Some(mailbox) => mailbox.post::<()>(&Request::Kill { process: self.id }, drop),
            None => self.send_kill(),
        }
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
            _ = protocol::call::<()>(&Request::Kill { process: self.id });
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.send_kill();
    }
}
