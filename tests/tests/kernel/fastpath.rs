//! What a switch between two threads of one address space does without.

use crate::hand_over::{self, ROUNDS};

#[rel4::test]
async fn a_hand_over_needs_no_scheduler_and_no_flush() -> rel4::Result<()> {
    for cost in hand_over::costs().await? {
        // An interrupt may still run the scheduler.
        assert!(cost.schedules < ROUNDS / 10, "{cost:?}");
        assert_eq!(cost.tlb_changes, 0);
    }
    Ok(())
}
