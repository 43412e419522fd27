//! Capabilities, clients and errors in a service's arguments and results.

use crate::support::{idle_usage, peer, settled_usage, until, workshop};
use alloc::string::ToString;
use alloc::vec::Vec;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use rel4::cap::{Notification, Rights};
use rel4::memory::{Slot, allocate};
use rel4::{Error, Result};
use rel4_tests::ipc::{Clerk, DESK, DeskClient};
use rel4_tests::workshop::{Bench, WORKSHOP, WorkshopClient};

async fn pass_capabilities(workshop: &WorkshopClient) -> Result<()> {
    let notification = allocate::<Notification>().await?;
    let badged = |count| {
        try_join_all((0..count).map(|bit| Slot::mint(*notification, Rights::READ_WRITE, 1 << bit)))
    };
    let returned = workshop.signal(badged(16).await?).await??;
    assert_eq!(
        returned.get::<Notification>().expect("it is one").poll(),
        0xffff
    );
    let error = workshop.signal(badged(17).await?).await.unwrap_err();
    assert!(error.to_string().contains("at most 16"), "{error}");
    assert_eq!(
        workshop.signal(Vec::new()).await?.err(),
        Some(Error::NotFound("notification"))
    );
    assert!(matches!(
        workshop.signal([Slot::new()?].into()).await,
        Err(Error::InvalidInput(_))
    ));
    Ok(())
}

#[rel4::test]
async fn capabilities_go_both_ways() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    pass_capabilities(&client).await?;
    pass_capabilities(&WorkshopClient::local(Bench::new(0))).await
}

#[rel4::test]
async fn borrowed_arguments_last_through_a_wait_and_errors_keep_their_text() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    let texts = [0, 50, 30_000].map(|length| "ä".repeat(length / 2));
    let joined = try_join_all(texts.iter().map(|text| client.join(text, text.as_bytes()))).await?;
    assert!(
        joined
            .into_iter()
            .eq(texts.iter().map(|text| Ok(text.repeat(2))))
    );
    assert_eq!(
        client.join("", &[0xff]).await?,
        Err(Error::InvalidInput("the bytes are no text"))
    );
    Ok(())
}

#[rel4::test]
async fn a_passed_client_lets_its_receiver_call_as_itself() -> Result<()> {
    let _desk = peer("desk").serves(DESK).start().await?;
    let (child, client, _) = workshop().await?;
    let (total, caller, returned) = client.add_at(DeskClient::connect(DESK).await?, 5).await??;
    assert_eq!((total, caller.process), (5, child.id()));
    assert_eq!(returned.add(1).await?, 6);
    Ok(())
}

#[rel4::test]
async fn a_passed_local_client_is_served_until_its_last_holder_lets_go() -> Result<()> {
    let (mut child, client, _) = workshop().await?;
    let round = async || {
        // The workshop calls back into this thread, and then this thread calls a desk of the workshop's.
        let own = DeskClient::local(Clerk::default());
        let (_, caller, returned) = client.add_at(own.clone(), 5).await??;
        assert_eq!(
            (caller.process, returned.add(1).await?, own.add(1).await?),
            (child.id(), 6, 7)
        );
        let (first, second) = (client.new_desk().await?, client.new_desk().await?);
        assert_eq!((first.add(2).await?, second.add(3).await?), (2, 3));
        assert_eq!(client.add_at(first, 1).await??.0, 3);
        // Its reply is discarded, and so is the desk in it.
        assert!(client.new_desk().now_or_never().is_none());
        client.counts().await
    };
    round().await?;
    let (before, tasks) = (idle_usage().await, rel4::stats().heap_bytes);
    for _ in 0..5 {
        round().await?;
    }
    until(async || settled_usage().await == before).await;
    assert!(rel4::stats().heap_bytes < tasks + 4096);

    let orphan = client.new_desk().await?;
    child.kill().await;
    assert_eq!(orphan.add(1).await, Err(Error::Disconnected));
    Ok(())
}

#[rel4::test]
async fn a_client_whose_server_is_away_can_still_be_passed() -> Result<()> {
    let mut desk = peer("desk").serves(DESK).start().await?;
    let passed = DeskClient::connect(DESK).await?;
    desk.kill().await;
    let _child = peer("workshop").serves(WORKSHOP).start().await?;
    let client = WorkshopClient::connect(WORKSHOP).await?;
    let (added, restarted) =
        futures_util::future::join(client.add_at(passed, 4), desk.restart()).await;
    assert_eq!(restarted.and(added)??.0, 4);
    Ok(())
}
