//! The settings of a child.

use super::{Child, Prepared};
use crate::base::facts;
use crate::base::thread::DEFAULT_PRIORITY;
use crate::broker::ResetHook;
use crate::cap::{Capability, Rights};
use crate::device::virtio;
use crate::ipc::SharedMemory;
use crate::loader::{Grant, Plan};
use crate::protocol::{MAX_MEMORY_GRANTS, MAX_NAME, MemoryGrant, Permission};
use crate::thread::{Backend, Budget};
use crate::{Error, Result};
use alloc::borrow::Cow;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;
use core::time::Duration;

/// Settings for a child process. It gets nothing that is not set here.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(super) plan: Plan,
    pub(super) permissions: Vec<Permission>,
    /// Keeps the handles that the permissions name.
    memory: Vec<SharedMemory>,
    pub(super) children: usize,
    reset: Option<ResetHook>,
    devices: Vec<virtio::Device>,
}

impl Builder {
    /// For the program of this name, which `programs` in `[package.metadata.rel4]` must list.
    /// A parent other than the root needs [`starts`](Self::starts) for it.
    pub fn new(program: &str) -> Self {
        Self {
            plan: Plan {
                program: program.into(),
                file: None,
                starts: Vec::new(),
                arguments: Vec::new(),
                core: 0,
                priority: DEFAULT_PRIORITY.min(facts::priority_ceiling()),
                memory: facts::DEFAULT_CHILD_MEMORY,
                budget: None,
                backend: facts::process().backend,
                grants: Vec::new(),
            },
            permissions: Vec::new(),
            memory: Vec::new(),
            children: 0,
            reset: None,
            devices: Vec::new(),
        }
    }

    /// For the program in `file`, a static executable for 64-bit RISC-V. Its messages call it `name`.
    /// Any other file makes the start fail with an [`InvalidInput`](crate::Error::InvalidInput) that
    /// says what is wrong.
    pub fn from_elf(name: &str, file: impl Into<Cow<'static, [u8]>>) -> Self {
        let mut builder = Self::new(name);
        builder.plan.file = Some(Arc::new(file.into()));
        builder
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
    /// It is at most the parent's own. The default is 128, or the parent's if that is lower.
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

    /// Lets it run for at most `budget` in any `period`: all its threads, syscall workers and descendants
    /// together, on all cores. Then it waits, and [`Child::overrun`] says so. That time also counts
    /// against the parent's own budget, which is the only limit by default. On several cores at once it can
    /// use more in one period, and then waits for longer.
    ///
    /// The start fails with an [`InvalidInput`](crate::Error::InvalidInput) without the setting
    /// `abi = "mcs"`, for a budget under 20 µs or above its period, for a period that is too long for the
    /// kernel, and for more than 7 budgets one within the other.
    pub fn budget(mut self, budget: Duration, period: Duration) -> Self {
        self.plan.budget = Some(Budget {
            time: budget,
            period,
        });
        self
    }

    /// The user-interrupt backend of its threads; the parent's by default.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.plan.backend = backend;
        self
    }

    /// Lets it listen under this name.
    pub fn serves(mut self, name: &str) -> Self {
        self.permissions.push(Permission::Serves(name.into()));
        self
    }

    /// Lets it connect to the server of this name.
    pub fn uses(mut self, name: &str) -> Self {
        self.permissions.push(Permission::Uses(name.into()));
        self
    }

    /// What servers see as its [`Caller::badge`](crate::ipc::Caller::badge). The default is the
    /// parent's, and the root's is 0. Only the root and [`child_badges`](Self::child_badges) allow another.
    pub fn badge(mut self, badge: u64) -> Self {
        (self.permissions).retain(|earlier| !matches!(earlier, Permission::Badge(_)));
        self.permissions.push(Permission::Badge(badge));
        self
    }

    /// Lets it start processes from its own memory, and have `count` descendants at a time. They end
    /// when it does, and can have only permissions that it has.
    ///
    /// This takes `count` from what the parent may have, beside one for the child itself. The root
    /// has 256 to give, and its own children do not count.
    pub fn children(mut self, count: usize) -> Self {
        self.children = count;
        self
    }

    /// Lets it start this program by name, if it may have [`children`](Self::children). It gets a
    /// copy of the file, from the parent's memory.
    pub fn starts(mut self, program: &str) -> Self {
        self.plan.starts.push(program.into());
        self
    }

    /// Lets it give its children these [badges](Self::badge), beside its own.
    pub fn child_badges(mut self, badges: RangeInclusive<u64>) -> Self {
        (self.permissions).retain(|earlier| !matches!(earlier, Permission::ChildBadges(_)));
        self.permissions.push(Permission::ChildBadges(badges));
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

    /// Gives it `memory`, writable if this handle is. It finds that with
    /// [`Env::granted_memory`](crate::Env::granted_memory), and is a holder until it ends.
    /// A child can have 64 such grants, whose names have at most 64 bytes.
    pub fn grant_memory(mut self, name: &str, memory: &SharedMemory) -> Self {
        self.permissions.push(Permission::Memory(MemoryGrant {
            name: name.into(),
            handle: memory.id(),
            is_writable: memory.is_writable(),
        }));
        self.memory.push(memory.clone());
        self
    }

    /// Gives it a virtio device, which it finds with [`Env::granted_virtio`](crate::Env::granted_virtio).
    /// When the process ends, the device is reset as by [`reset_devices`](Self::reset_devices).
    pub fn grant_virtio(mut self, name: &str, device: &virtio::Device) -> Self {
        self.devices.push(device.clone());
        let irq = virtio::Device::irq_grant(name);
        self.grant(name, device.frame, Rights::READ_WRITE).grant(
            &irq,
            device.irq_handler(),
            Rights::all(),
        )
    }

    /// All that ends the DMA of its devices.
    pub(super) fn reset_hook(&self) -> Option<ResetHook> {
        let (devices, own) = (self.devices.clone(), self.reset.clone());
        if devices.is_empty() {
            return own;
        }
        Some(Arc::new(move || {
            if devices.iter().filter(|device| !device.reset()).count() > 0 {
                log::error!(
                    "a virtio device has not confirmed its reset, and may still write to memory"
                );
            }
            own.as_ref().inspect(|reset| reset());
        }))
    }

    pub(super) fn check_memory_grants(&self) -> Result<()> {
        let is_long = |given: &Permission| matches!(given, Permission::Memory(grant) if grant.name.len() > MAX_NAME);
        if self.memory.len() > MAX_MEMORY_GRANTS || self.permissions.iter().any(is_long) {
            return Err(Error::InvalidInput(
                "a child has at most 64 grants of memory, with names of at most 64 bytes",
            ));
        }
        Ok(())
    }

    /// Runs `reset` after the process has stopped and before its memory is reused, to end the DMA
    /// of its devices. It may run on a thread of the SDK's, so it must not wait, use channels, or start
    /// or end a process. It does not run if the parent itself ends.
    pub fn reset_devices(self, reset: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            reset: Some(Arc::new(reset)),
            ..self
        }
    }

    /// Loads and starts the process. A parent other than the root needs [`children`](Self::children).
    ///
    /// # Dropping the future
    /// The process has not run, and what was loaded is freed.
    pub async fn start(self) -> Result<Child> {
        self.load().await?.start()
    }

    /// Loads the process without starting it, so that the parent can first add to its memory or take
    /// its faults.
    ///
    /// # Dropping the future
    /// What was loaded is freed.
    pub async fn load(self) -> Result<Prepared> {
        Prepared::new(self).await
    }
}
