//! C clients of a Rust server: `c/client.c`.

use crate::echo::{self, NAME, run_client};
use crate::peer;
use rel4::time::{Duration, sleep};
use rel4::{Env, Result};

#[rel4::test]
async fn calls_wait_for_room_and_complete_in_any_order() -> Result<()> {
    run_client("calls", |peer| peer).await
}

#[rel4::test]
async fn buffers_of_any_length_and_alignment_wait_for_room() -> Result<()> {
    run_client("buffers", |peer| peer).await
}

#[rel4::test]
async fn bad_names_options_and_handles_are_refused() -> Result<()> {
    run_client("refusals", |peer| peer.serves(NAME).serves("c")).await
}

#[rel4::test]
async fn a_reply_with_a_capability_or_shared_memory_is_an_error() -> Result<()> {
    run_client("attachments", |peer| peer).await
}

#[rel4::test]
async fn the_server_learns_of_a_cancelled_call() -> Result<()> {
    run_client("cancels", |peer| peer.serves("c").uses("absent")).await
}

#[rel4::test]
async fn a_call_wakes_a_server_that_has_parked_the_channel() -> Result<()> {
    run_client("many_channels", |peer| peer).await
}

#[rel4::test]
async fn a_reply_just_before_the_flag_is_lowered_is_not_missed() -> Result<()> {
    run_client("preempted_calls", |peer| peer.core(0).priority(1)).await
}

#[rel4::test]
async fn each_lone_reply_wakes_the_client() -> Result<()> {
    run_client("lone_calls", |peer| peer).await
}

#[rel4::test]
async fn a_client_outlives_its_server_and_waits_for_the_next() -> Result<()> {
    let client = peer::start("outlives_server", |peer| peer.uses(NAME)).await?;
    let core = 2 % Env::get().cores();
    peer::run("echo", |peer| peer.serves(NAME).core(core)).await?;
    // Most likely the client waits for a server by then.
    sleep(Duration::from_millis(20)).await;
    let (_next, _) = echo::start_in_c().await?;
    peer::succeeds(client).await
}
