//! A CSpace in which random invocations can reach nothing that the process needs.
//!
//! It has two halves. Invocations work on the *arena*. The *fixed* half can be invoked, but no CNode
//! capability leads to it, so its slots never change.
#![allow(unsafe_code)]

use rel4::cap::{
    AsidPool, CNode, Capability, Endpoint, Frame, Notification, Path, Rights, Spaces, Untyped,
    cnode_guard,
};
use rel4::memory::{self, Owned, Slot};
use rel4::{Env, Result};

/// The depth of an arena slot.
pub const DEPTH: usize = 6;
pub const SLOTS: usize = 1 << DEPTH;
/// Keeps every address above 0.
const GUARD: usize = 1;

/// The address of an arena slot.
pub const fn arena(index: usize) -> usize {
    GUARD << (DEPTH + 1) | index
}

/// The fixed capability to the arena.
pub const ROOT: usize = arena(SLOTS);
/// A notification that an actor signals when it has finished.
pub const DONE: usize = ROOT + 1;
/// The endpoint for the actors' faults.
pub const FAULTS: usize = ROOT + 2;
/// A notification that nobody signals.
pub const NEVER: usize = ROOT + 3;
/// A frame for the buffers of operations, if one was put there.
pub const BUFFERS: usize = ROOT + 4;
/// A slot that stays empty.
pub const NOTHING: usize = ROOT + 5;

/// What an arena starts with.
pub mod slot {
    pub const ARENA: usize = 0;
    pub const ASID_POOL: usize = 1;
    pub const UINTR_CONTROL: usize = 2;
    pub const UNTYPED: usize = 3;
    /// Four slots for what only the root can give.
    pub const PRIVILEGED: usize = 4;
    /// From here on, slots are empty.
    pub const FIRST_FREE: usize = 8;
}

/// An ASID pool, so that no other process runs short of address spaces.
pub struct Pool {
    pub cap: AsidPool,
    _slot: Slot,
    _memory: Owned<Untyped>,
}

impl Pool {
    pub async fn new() -> Result<Self> {
        let (memory, slot) = (memory::allocate_untyped(12).await?, Slot::new()?);
        let control = Env::get().asid_control()?;
        control.asid_control_make_pool(*memory, slot.path()).await?;
        Ok(Self {
            cap: slot.get().expect("the pool was just made"),
            _slot: slot,
            _memory: memory,
        })
    }
}

pub struct Sandbox {
    top: Owned<CNode>,
    fixed: Owned<CNode>,
    arena: Owned<CNode>,
    untyped: Owned<Untyped>,
    pub done: Owned<Notification>,
    _faults: Owned<Endpoint>,
    _never: Owned<Notification>,
}

impl Sandbox {
    /// With an empty arena.
    pub async fn new() -> Result<Self> {
        let top = memory::allocate_cnode(1).await?;
        let fixed = memory::allocate_cnode(DEPTH).await?;
        let arena = memory::allocate_cnode(DEPTH).await?;
        let done = memory::allocate::<Notification>().await?;
        let faults = memory::allocate::<Endpoint>().await?;
        let never = memory::allocate::<Notification>().await?;
        let fixed_slot = |cptr| fixed.slot(cptr - ROOT);
        for (target, source) in [
            (top.slot(0), arena.path()),
            (top.slot(1), fixed.path()),
            (fixed_slot(ROOT), arena.path()),
            (fixed_slot(DONE), done.path()),
            (fixed_slot(FAULTS), faults.path()),
            (fixed_slot(NEVER), never.path()),
        ] {
            target.cnode_copy(source, Rights::all()).await?;
        }
        Ok(Self {
            top,
            fixed,
            arena,
            untyped: memory::allocate_untyped(22).await?,
            done,
            _faults: faults,
            _never: never,
        })
    }

    /// Gives the arena the same content and the same memory each time.
    pub async fn reset(&self, pool: AsidPool) -> Result<()> {
        // SAFETY: the process uses nothing in the arena, and nothing made from its untyped.
        unsafe {
            self.untyped.path().cnode_revoke().await?;
            for index in 0..SLOTS {
                self.slot(index).cnode_delete().await?;
            }
        }
        self.put(slot::ARENA, *self.arena).await?;
        self.put(slot::ASID_POOL, pool).await?;
        self.put(slot::UNTYPED, *self.untyped).await?;
        let env = Env::get();
        if let Some(control) = env.uintr_control().or(env.uintc_control()) {
            self.put(slot::UINTR_CONTROL, control).await?;
        }
        Ok(())
    }

    pub fn slot(&self, index: usize) -> Path {
        self.arena.slot(index)
    }

    /// Copies a capability into the arena.
    pub async fn put(&self, index: usize, cap: impl Capability) -> Result<()> {
        self.slot(index).cnode_copy(cap.path(), Rights::all()).await
    }

    /// Copies a frame to [`BUFFERS`].
    pub async fn put_buffers(&self, frame: Frame) -> Result<()> {
        let slot = self.fixed.slot(BUFFERS - ROOT);
        slot.cnode_copy(frame.path(), Rights::all()).await
    }

    /// Has the kernel report an actor's fault on the console.
    pub async fn remove_fault_endpoint(&self) -> Result<()> {
        // SAFETY: the slot holds a copy.
        unsafe { self.fixed.slot(FAULTS - ROOT).cnode_delete() }.await
    }

    /// For a thread that has this CSpace, and runs the process's code.
    pub fn spaces(&self) -> Spaces {
        Spaces {
            fault_endpoint: FAULTS,
            cspace: *self.top,
            cspace_guard: cnode_guard(GUARD, usize::BITS as usize - DEPTH - 1),
            vspace: Env::get().vspace(),
        }
    }
}
