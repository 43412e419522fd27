//! A thread of low priority floods the kernel with long revokes and retypes, while one of high
//! priority keeps waking up.
#![allow(unsafe_code)]

use super::{Counts, Trial};
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use rel4::Result;
use rel4::cap::{CNode, Capability, ObjectType, Untyped};
use rel4::memory::{self, Owned};
use rel4::syscall::{self, Policy};
use rel4::thread::DEFAULT_PRIORITY;
use rel4::time::{self, Duration, Instant};
use rel4_sys::object::RETYPE_FAN_OUT;

const SLOT_BITS: u8 = 14;
const ENDPOINTS: usize = 1 << SLOT_BITS;
const MEMORY_BITS: usize = 24;

/// What the two threads share.
struct Flood {
    untyped: Owned<Untyped>,
    cnode: Owned<CNode>,
    /// Odd during a revoke of all the endpoints.
    phase: AtomicU64,
    stop: AtomicBool,
}

impl Flood {
    async fn run(&self) -> Result<u64> {
        let (untyped, cnode) = (*self.untyped, *self.cnode);
        // SAFETY: nothing uses what is made from this untyped.
        let revoke = async || unsafe { untyped.path().cnode_revoke() }.await;
        let policies = [Policy::Trap, Policy::OwnCore, Policy::IdleCore];
        for policy in policies.into_iter().cycle() {
            if self.stop.load(SeqCst) {
                break;
            }
            syscall::set_policy(policy);
            for first in (0..ENDPOINTS).step_by(RETYPE_FAN_OUT) {
                let kind = ObjectType::Endpoint;
                (untyped.untyped_retype(kind, 0, cnode, first, RETYPE_FAN_OUT)).await?;
            }
            self.phase.fetch_add(1, SeqCst);
            revoke().await?;
            self.phase.fetch_add(1, SeqCst);
            let kind = ObjectType::MegaPage;
            let frames = 1 << (MEMORY_BITS - kind.size_bits(0));
            untyped.untyped_retype(kind, 0, cnode, 0, frames).await?;
            revoke().await?;
        }
        Ok(self.floods())
    }

    fn floods(&self) -> u64 {
        self.phase.load(SeqCst) / 2
    }

    /// Whether this thread runs while a revoke has deleted some endpoints and not yet others.
    fn is_half_revoked(&self) -> bool {
        let phase = self.phase.load(SeqCst);
        // With no caller to save, this only checks that the slot is empty.
        let is_empty = |index| {
            let slot = self.cnode.slot(index);
            slot.cnode_save_caller_blocking().is_ok()
        };
        let [first, last, first_again] = [0, ENDPOINTS - 1, 0].map(is_empty);
        let is_partial = (first && !last) || (last && !first_again);
        is_partial && phase % 2 == 1 && self.phase.load(SeqCst) == phase
    }
}

/// Goes on for `floods` rounds, and until the waking thread has got in half way through a revoke.
/// Returns also its longest delay, which means something only under `--icount`.
pub async fn flood(mut trial: Trial, floods: u64) -> Result<(Counts, Duration)> {
    let flood = Arc::new(Flood {
        untyped: memory::allocate_untyped(MEMORY_BITS).await?,
        cnode: memory::allocate_cnode(SLOT_BITS.into()).await?,
        phase: AtomicU64::new(0),
        stop: AtomicBool::new(false),
    });
    let (low, high, mut rng) = (trial.place(), trial.place(), trial.rng);
    let shared = flood.clone();
    let flooder = low.thread("flooder").priority(DEFAULT_PRIORITY - 1);
    let flooder = flooder.spawn(async move || shared.run().await).await?;
    let sleeper = async move || {
        let (mut interruptions, mut longest) = (0, Duration::ZERO);
        while flood.floods() < floods || interruptions == 0 {
            assert!(flood.floods() < floods + 1000, "a revoke never gives way");
            let deadline = Instant::now() + Duration::from_micros(rng.u64(100..600));
            time::sleep_until(deadline).await;
            longest = longest.max(deadline.elapsed());
            interruptions += u64::from(flood.is_half_revoked());
        }
        flood.stop.store(true, SeqCst);
        Ok((interruptions, longest))
    };
    let (interruptions, longest) = high.run("sleeper", sleeper).await?;
    let counts = [
        ("floods", flooder.await?),
        ("revokes interrupted", interruptions),
    ];
    Ok((counts.into(), longest))
}
