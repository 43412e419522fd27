//! Making rings, batches of invocations, and deadlines: `c/ring.c`.

use crate::{echo, peer};
use rel4::Result;

#[rel4::test]
async fn a_batch_larger_than_the_syscall_buffer_completes_in_order() -> Result<()> {
    peer::run("batches", |peer| peer).await
}

#[rel4::test]
async fn a_bad_entry_fails_alone_and_names_the_cause() -> Result<()> {
    peer::run("bad_entries", |peer| peer).await
}

#[rel4::test]
async fn a_bad_configuration_is_refused_and_leaves_nothing() -> Result<()> {
    echo::run_client("bad_configurations", |peer| peer).await
}

#[rel4::test]
async fn a_destroyed_ring_gives_everything_back() -> Result<()> {
    echo::run_client("many_rings", |peer| peer).await
}

#[rel4::test]
async fn a_wait_ends_at_its_deadline() -> Result<()> {
    peer::run("deadline", |peer| peer).await
}

#[rel4::test]
async fn the_record_of_another_version_is_refused() -> Result<()> {
    peer::run("other_versions", |peer| peer).await
}
