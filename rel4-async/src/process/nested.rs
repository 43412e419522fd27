//! The children of a process other than the root.
//!
//! The broker stops such a child and closes its channels, but its memory is the parent's to free. A
//! helper thread does that, so that it happens also for a child that no task waits for.

use super::{Builder, ExitStatus};
use crate::base::{explain, facts};
use crate::broker::Running;
use crate::cap::{Capability, Notification};
use crate::memory::{self, RootTable, Slot, Typed};
use crate::protocol::{self, ChildRequest, Ending, Permission, Request};
use crate::sync::Lock;
use crate::syscall::blocking;
use crate::thread::{self, helper_stack};
use crate::{Error, Resource, Result};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use serde::de::DeserializeOwned;

/// Held while a child is freed, so that a thread that has killed one finds its memory back.
static RUNNING: Lock<BTreeMap<u64, Running>> = Lock::new(BTreeMap::new());
/// What the helper waits on, once it has started.
static ENDS: Lock<Option<Notification>> = Lock::new(None);

fn call<R: DeserializeOwned>(request: ChildRequest) -> Result<R> {
    protocol::call(&Request::Child(request))
}

/// For a start that has failed with `OutOf(Processes)`.
pub fn warn_of_descendants(builder: &Builder) {
    let (name, children) = (&builder.plan.program, builder.children);
    explain::warn(format_args!(
        "cannot start `{name}` with `.children({children})`: a process has only as many descendants \
         to give as its own `.children(count)` says, and the root has 256"
    ));
}

/// The broker's record of a child that has not started. Dropping it gives that up.
pub struct Reservation {
    process: u64,
}

impl Reservation {
    pub async fn new(builder: &Builder) -> Result<(Self, RootTable)> {
        let (slot, name) = (Slot::private()?, &builder.plan.program);
        let reserved = call(ChildRequest::Reserve {
            vspace: slot.cptr(),
            children: builder.children,
        });
        let process = reserved.inspect_err(|error| match error {
            Error::Denied => explain::warn(format_args!(
                "this process may not start `{name}`: its parent must start it with `.children(count)`"
            )),
            Error::OutOf(Resource::Processes) => warn_of_descendants(builder),
            _ => explain::warn(format_args!("cannot start `{name}`: in the root: {error}")),
        })?;
        let reservation = Self { process };
        let vspace = Typed::new(slot).ok_or(Error::Stale)?;
        for permission in &builder.permissions {
            reservation.allow(name, permission)?;
        }
        start_helper().await?;
        Ok((reservation, RootTable::Brokers(vspace)))
    }

    pub fn id(&self) -> u64 {
        self.process
    }

    fn allow(&self, program: &str, permission: &Permission) -> Result<()> {
        if let Permission::Serves(name) | Permission::Uses(name) = permission {
            protocol::check_name(name)?;
        }
        let allowed = call(ChildRequest::Allow {
            process: self.process,
            permission: permission.clone(),
        });
        allowed.inspect_err(|_| {
            let needed = match permission {
                Permission::Badge(badge) => &Permission::ChildBadges(*badge..=*badge),
                _ => permission,
            };
            explain::warn(format_args!(
                "cannot start `{program}` with `{permission}`: its own parent must allow `{needed}`"
            ));
        })
    }

    pub fn start(self, running: Running) -> Result<()> {
        let (process, ends) = (self.process, ENDS.with(|ends| *ends));
        let request = ChildRequest::Start {
            process,
            tcb: running.loaded.tcb().cptr(),
            cspace: running.loaded.cspace().cptr(),
            notification: ends.expect("`new` has started the helper").cptr(),
            sched_context: running.loaded.sched_context().map(Capability::cptr),
        };
        // First, since the child may end before the broker's answer is read.
        RUNNING.with(|all| all.insert(process, running));
        call::<()>(request).inspect_err(|_| drop(RUNNING.with(|all| all.remove(&process))))?;
        core::mem::forget(self);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let process = self.process;
        _ = call::<()>(ChildRequest::Kill { process });
    }
}

async fn start_helper() -> Result<()> {
    if ENDS.with(|ends| ends.is_some()) {
        return Ok(());
    }
    let owned = memory::allocate_for_sdk::<Notification>().await?;
    // No child has a higher priority, so none keeps it from running.
    let builder = thread::Builder::new()
        .name("child helper")
        .core(facts::process().core)
        .priority(facts::priority_ceiling());
    let builder = builder.system().stack(helper_stack(60 << 10));
    let (mut helper, notification) = (builder.build().await?, *owned);
    // Another task may have started one meanwhile.
    if ENDS.with(|ends| *ends.get_or_insert(notification) == notification) {
        owned.leak();
        helper.start(Box::new(move || {
            loop {
                notification.wait_blocking();
                collect_ended();
            }
        }))?;
    }
    Ok(())
}

/// Frees the children that have ended, and tells whoever waits for them. In the root it does nothing.
pub fn collect_ended() {
    let free_one = |all: &mut BTreeMap<u64, Running>| {
        let (process, ending) = call::<Option<(u64, Ending)>>(ChildRequest::Collect).ok()??;
        let child = all.remove(&process)?;
        child.reset.as_ref().inspect(|reset| reset());
        blocking(async { drop(child.loaded) });
        // The hook is dropped outside the lock, since it may own a `Child`.
        Some((child.exit, ExitStatus::decode(ending), child.reset))
    };
    while !facts::is_root()
        && let Some((exit, status, _reset)) = RUNNING.with(free_one)
    {
        _ = exit.send(status);
    }
}
