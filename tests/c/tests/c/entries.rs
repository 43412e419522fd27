//! Waiting for entries, and mistakes with them: `c/entries.c`.

use crate::{echo, peer};
use rel4::Result;

#[rel4::test]
async fn a_sender_that_skips_successes_waits_for_free_entries() -> Result<()> {
    echo::run_client("skipped_sends", |peer| peer).await
}

#[rel4::test]
async fn an_entry_that_is_used_again_is_reported() -> Result<()> {
    peer::run("reused_entries", |peer| peer.uses("absent")).await
}

#[rel4::test]
async fn a_buffer_or_a_skip_that_does_not_suit_the_entry_is_refused() -> Result<()> {
    peer::run("unsuitable_options", |peer| peer).await
}

#[rel4::test]
async fn a_wait_for_an_entry_submits_while_a_completion_is_unseen() -> Result<()> {
    peer::run("entries_beside_a_completion", |peer| peer).await
}
