//! Two threads end a process at once.

use crate::support::{outcome, peer};
use rel4::Result;
use rel4::process::ExitStatus::{self, Exited};

async fn overlap(first: &str, second: &str) -> Result<ExitStatus> {
    outcome(peer("end-twice").arg(first).arg(second)).await
}

#[rel4::test]
async fn an_exit_does_not_hide_a_panic_that_has_begun() -> Result<()> {
    assert_eq!(overlap("panic", "exit").await?, Exited(101));
    Ok(())
}

#[rel4::test]
async fn a_failure_of_main_stands_while_its_tasks_are_dropped() -> Result<()> {
    for second in ["exit", "panic", "fault"] {
        assert_eq!(overlap("fail", second).await?, Exited(1), "{second}");
    }
    Ok(())
}

#[rel4::test]
async fn a_success_of_main_does_not_hide_a_panic_while_its_tasks_are_dropped() -> Result<()> {
    assert_eq!(overlap("succeed", "panic").await?, Exited(101));
    Ok(())
}

mod slow {
    use super::*;

    #[rel4::test]
    async fn a_process_ends_though_its_first_thread_to_fail_hangs() -> Result<()> {
        assert_eq!(overlap("hang", "exit").await?, Exited(101));
        Ok(())
    }
}
