//! The kernel booted with `fastpath=off`.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

mod hand_over;
#[cfg(target_arch = "riscv64")]
mod operations {
    mod faults;
    mod messages;
    mod support;
    mod wake_ups;
}

use hand_over::ROUNDS;
use rel4_tests::bare;

#[rel4::test]
async fn every_hand_over_goes_through_the_scheduler() -> rel4::Result<()> {
    for cost in hand_over::costs().await? {
        assert!(cost.schedules >= 2 * ROUNDS, "{cost:?}");
        assert_eq!(cost.tlb_changes, 0);
    }
    Ok(())
}
