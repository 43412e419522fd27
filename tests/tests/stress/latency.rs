//! Bounds in instructions. Under `icount` the clock advances one nanosecond with each, but it follows
//! the host's while the core idles.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rel4::cap::{Capability, Endpoint, Rights};
use rel4::memory::{Slot, allocate};
use rel4::time::{self, Duration, Instant};
use rel4::{Env, Result, thread};
use rel4_sys::label::Label;
use rel4_tests::rig::{Agent, Many, Place, Request, Rig, Via};
use rel4_tests::stress::{Trial, long_work};

/// One revoke or retype of the flood takes over a million.
const MOST_INSTRUCTIONS: u128 = 50_000;

/// Runs `measure` beside a thread of the lowest priority that keeps the core from idling.
async fn without_idling<T>(measure: impl Future<Output = Result<T>>) -> Result<T> {
    static SPINNING: AtomicBool = AtomicBool::new(false);
    SPINNING.store(true, Relaxed);
    let spin = || {
        while SPINNING.load(Relaxed) {
            core::hint::spin_loop();
        }
    };
    let spinner = thread::Builder::new().priority(0);
    let spinner = spinner.spawn_blocking(spin).await?;
    let outcome = measure.await;
    SPINNING.store(false, Relaxed);
    spinner.await;
    outcome
}

#[rel4::test]
async fn long_kernel_work_delays_a_higher_priority_only_briefly() -> Result<()> {
    let (counts, longest) = without_idling(long_work::flood(Trial::new(1), 9)).await?;
    let instructions = longest.as_nanos();
    rel4::println!("{counts}, at most {instructions} instructions late");
    assert!(instructions < MOST_INSTRUCTIONS);
    Ok(())
}

/// Has the owner of thousands of calls make a request that ends them all. Returns by how many
/// instructions that has made this thread late at most.
async fn delay_of_ending(request: impl Fn(&Many, &Slot) -> Request) -> Result<u128> {
    let many = Many::new(Agent::new(&Rig::new(), Place::HOME).await?).await?;
    let endpoint = allocate::<Endpoint>().await?;
    let badged = Slot::mint(*endpoint, Rights::all(), 1).await?;
    many.start(Label::OperationCall, |_| badged.cptr());
    // Only the badged capability is left, so deleting that ends the endpoint.
    // SAFETY: the endpoint is the test's.
    unsafe { endpoint.path().cnode_delete_blocking() }?;
    (many.owner).begin_invocation(Via::Trap, &request(&many, &badged));
    let mut delays = Vec::with_capacity(1000);
    while many.owner.result().is_none() {
        // The worst deadline falls just after a preemption point, so try many.
        let wait = 5_000 + delays.len() as u64 * 1_700 % 25_000;
        let deadline = Instant::now() + Duration::from_nanos(wait);
        time::sleep_until(deadline).await;
        delays.push(deadline.elapsed().as_nanos());
    }
    assert!(
        many.template.take_status().is_some() && delays.len() > 4,
        "{delays:?}"
    );
    Ok(delays.into_iter().max().unwrap_or(0))
}

#[rel4::test]
async fn ending_thousands_of_operations_delays_a_higher_priority_only_briefly(
    env: Env,
) -> Result<()> {
    if !env.has_extensions() {
        rel4::testing::skip("there are no operations");
        return Ok(());
    }
    let on_slot = Request::on_slot;
    let measure = async {
        Ok([
            delay_of_ending(|_, endpoint| on_slot(Label::CNodeDelete, endpoint.cptr())).await?,
            delay_of_ending(|_, endpoint| on_slot(Label::CNodeCancelBadgedSends, endpoint.cptr()))
                .await?,
            delay_of_ending(|many, _| on_slot(Label::CNodeRevoke, many.memory.cptr())).await?,
            delay_of_ending(|many, _| on_slot(Label::CNodeRevoke, many.template.frame.cptr()))
                .await?,
            delay_of_ending(|many, _| many.owner.remove_buffer()).await?,
        ])
    };
    let delays = without_idling(measure).await?;
    rel4::println!("at most {delays:?} instructions late");
    assert!(delays.iter().all(|&delay| delay < MOST_INSTRUCTIONS));
    Ok(())
}
