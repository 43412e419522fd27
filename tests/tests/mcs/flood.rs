//! A syscall buffer full of long requests.

use rel4::cap::{Capability, ObjectType, Untyped};
use rel4::memory::{Owned, Slot, allocate_untyped};
use rel4::{Env, Result};
use rel4_sys::label::Label;
use rel4_tests::rig::ring::CAPACITY;
use rel4_tests::rig::{Agent, Request};

/// What the requests work on. Each pair of them zeroes a frame of 2 MiB, and deletes it.
pub struct Flood {
    slot: Slot,
    memory: Owned<Untyped>,
}

impl Flood {
    /// Publishes them, and does not wake the worker.
    pub async fn submit(owner: &Agent) -> Result<Self> {
        let (abi, kind, root) = (
            owner.thread.abi(),
            ObjectType::MegaPage,
            Env::get().cspace(),
        );
        let flood = Self {
            slot: Slot::new()?,
            memory: allocate_untyped(kind.size_bits(0)).await?,
        };
        let words = [abi.object_number(kind), 0, 0, 0, flood.slot.cptr(), 1];
        let retype = Request::new(
            flood.memory.cptr(),
            Label::UntypedRetype,
            &[root.cptr()],
            &words,
        );
        let revoke = Request::on_slot(Label::CNodeRevoke, flood.memory.cptr());
        for request in [retype, revoke].iter().cycle().take(CAPACITY) {
            owner.ring.submit(&request.in_abi(abi));
        }
        Ok(flood)
    }
}
