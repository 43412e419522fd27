//! Drives threads and operations through the kernel's ABI, one syscall at a time.
//!
//! The test gives an [`Agent`] a syscall, waits until every agent has blocked, and then looks at
//! what has happened. So it can assert that something has *not* happened, without waiting for a time.
#![allow(unsafe_code)]

mod agent;
mod many;
pub mod mcs;
mod message;
mod operation;
mod party;
pub mod ring;

pub use agent::{Agent, Job, Via, WAKE_BADGE};
pub use many::Many;
pub use message::{Arrival, Message};
pub use operation::{END_BADGE, Operation};
pub use party::{Kind, Party};
pub use ring::Request;

use crate::bare::{self, Bare, HIGH, LOW, last_core};
use crate::stress::check_kernel;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use rel4::Result;
use rel4::cap::{Capability, Endpoint, Path};
use rel4::memory::{Owned, allocate};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

/// Where an agent runs.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Its core.
    pub core: usize,
    /// Its priority, which is above [`LOW`].
    pub priority: u8,
}

impl Place {
    /// On the test's core, so it runs only while the test waits.
    pub const HOME: Self = Self::at(HIGH);

    /// On the test's core, with this priority.
    pub const fn at(priority: u8) -> Self {
        Self { core: 0, priority }
    }

    /// Each way in which a place can differ from [`HOME`](Self::HOME), and that itself.
    pub fn all() -> Vec<Self> {
        let mut places = Vec::from([HIGH - 2, HIGH, HIGH + 2].map(Self::at));
        let (core, priority) = (last_core(), HIGH);
        places.extend((core != 0).then_some(Self { core, priority }));
        places
    }
}

/// A thread below every agent. It answers a call once those of its core have all blocked.
struct Background {
    _thread: Bare<'static>,
    endpoint: Owned<Endpoint>,
}

impl Background {
    async fn new(core: usize) -> Result<Self> {
        let endpoint = allocate::<Endpoint>().await?;
        let registers = Registers {
            first: endpoint.cptr(),
            ..Registers::default()
        };
        let serve = move |_: &_| loop {
            // SAFETY: empty messages on an endpoint touch only registers.
            unsafe { trap::syscall(Syscall::ReplyRecv, registers) };
        };
        Ok(Self {
            _thread: Bare::start(core, LOW, serve).await?,
            endpoint,
        })
    }

    fn call(&self) {
        // SAFETY: it sends an empty message on an endpoint.
        unsafe { bare::call(self.endpoint.cptr(), 0, &[]) };
    }
}

/// What the agents of one test share.
#[derive(Default)]
pub struct Rig {
    cores: RefCell<BTreeMap<usize, Background>>,
    is_checked: Cell<bool>,
}

impl Rig {
    /// One without agents.
    pub fn new() -> Rc<Self> {
        Rc::default()
    }

    /// Has [`settle`](Self::settle) wait for a core on which no agent has started.
    pub async fn add_core(&self, core: usize) -> Result<()> {
        if !self.cores.borrow().contains_key(&core) {
            let background = Background::new(core).await?;
            self.cores.borrow_mut().insert(core, background);
        }
        Ok(())
    }

    /// Returns once every agent has blocked.
    pub fn settle(&self) {
        let cores = self.cores.borrow();
        // An agent can wake one on a core that was visited before, and that one can fault or repeat
        // its syscall, and so wake a third.
        let rounds = if cores.len() > 1 { 3 } else { 1 };
        (0..rounds).for_each(|_| cores.values().for_each(Background::call));
        self.is_checked.set(false);
    }

    /// Has the kernel check its invariants, unless no agent has run since it last did.
    pub fn check(&self) {
        if !self.is_checked.replace(true) {
            check_kernel();
        }
    }

    /// Deletes a capability to one of the test's objects, and settles.
    ///
    /// # Safety
    /// The SDK does not use the object, and it is no frame that the test still accesses.
    pub unsafe fn delete(&self, slot: Path) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { slot.cnode_delete_blocking() }.map(|()| self.settle())
    }

    /// Revokes a capability, and settles.
    ///
    /// # Safety
    /// As for [`delete`](Self::delete), for all that derives from it.
    pub unsafe fn revoke(&self, slot: Path) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { slot.cnode_revoke_blocking() }.map(|()| self.settle())
    }
}
