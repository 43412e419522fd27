//! Making rings, batches of invocations, and deadlines: `c/ring.c`.

use crate::{echo, peer};
use alloc::vec::Vec;
use core::pin::pin;
use futures_util::future::{Either, select};
use rel4::cap::{Endpoint, Rights};
use rel4::{Env, Result, ipc, sel4};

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

#[rel4::test]
async fn invocations_and_messages_of_one_submission_keep_their_order() -> Result<()> {
    let endpoint = Env::get().allocate::<Endpoint>().await?;
    let mut plain = sel4::Server::new(*endpoint).await?;
    let server = ipc::Server::listen(echo::NAME)?;
    let child = peer::start("mixed_batch", |peer| {
        (peer.uses(echo::NAME).core(0).priority(1)).grant("plain", *endpoint, Rights::WRITE)
    });
    let (child, mut labels) = (child.await?, Vec::new());
    for _ in 0..3 {
        let (mut first, mut second) = (ipc::Message::new(), sel4::Message::new());
        // If both are ready, this takes the channel's.
        let is_from_channel = matches!(
            select(pin!(server.recv(&mut first)), pin!(plain.recv(&mut second))).await,
            Either::Left(_)
        );
        labels.push(if is_from_channel { first.label } else { 2 });
    }
    assert_eq!(labels, [1, 2, 3]);
    peer::succeeds(child).await
}
