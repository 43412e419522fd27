//! What must fault does, and requests that destroy their own ring end cleanly.

use crate::support::{POLICIES, SCRATCH, leaks_nothing, page_fault, peer, require, succeeds};
use rel4::memory::SDK_BASE;
use rel4::process::Access;
use rel4::{Env, Result};

#[rel4::test]
async fn a_page_allows_only_what_it_is_mapped_for() -> Result<()> {
    for (role, access) in [
        ("read-unmapped", Access::Load),
        ("read-dropped", Access::Load),
        ("write-read-only", Access::Store),
        ("execute-data", Access::Fetch),
    ] {
        let fault = page_fault(peer(role).arg(SCRATCH)).await?;
        assert_eq!(fault, (access, SCRATCH), "{role}");
    }
    Ok(())
}

#[rel4::test]
async fn an_awaited_unmap_holds_on_every_core() -> Result<()> {
    for policy in POLICIES {
        let peer = peer("read-stale").arg(format_args!("{policy:?}"));
        assert_eq!(
            page_fault(peer.arg(SCRATCH)).await?,
            (Access::Load, SCRATCH)
        );
    }
    Ok(())
}

#[rel4::test]
async fn a_request_may_delete_its_own_thread() -> Result<()> {
    for policy in POLICIES {
        succeeds(peer("delete-own-thread").arg(format_args!("{policy:?}"))).await?;
    }
    Ok(())
}

#[rel4::test]
async fn a_request_may_revoke_its_own_buffer(env: Env) -> Result<()> {
    require!(env.has_extensions(), "stock seL4 has no ring");
    leaks_nothing(async || succeeds(peer("revoke-own-buffer")).await).await
}

/// The tool's tests read the report that names the thread.
#[rel4::test]
async fn a_stack_overflow_faults_in_the_guard() -> Result<()> {
    for role in ["recurse", "huge-local"] {
        let (access, address) = page_fault(peer(role)).await?;
        assert!(access == Access::Store && address > SDK_BASE, "{role}");
    }
    Ok(())
}
