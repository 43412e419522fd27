//! `#[rel4::service]` between processes, and within one.

use crate::support::{idle_usage, pause, peer, start_hog, until};
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use futures_util::future::{join, try_join_all};
use rel4::process::Child;
use rel4::{Error, Result, memory};
use rel4_tests::ipc::{Clerk, DESK, DeskClient, DeskServer};

async fn desk() -> Result<(Child, DeskClient)> {
    let child = peer("desk").serves(DESK).start().await?;
    Ok((child, DeskClient::connect(DESK).await?))
}

/// What a client may count on, wherever its service is.
async fn use_desk(desk: &DeskClient) -> Result<()> {
    assert!(
        try_join_all((0..300).map(|_| desk.add(1)))
            .await?
            .into_iter()
            .eq(1..=300)
    );
    assert_eq!(desk.divide(-6, 3).await?, Ok(-2));
    assert_eq!(desk.divide(1, 0).await?, Err("division by zero".into()));

    // On both sides of the size that fits in a message.
    for length in [0, 100, 101, 102, 20_000] {
        let words = ["x".repeat(length), "y".into()];
        assert!(
            desk.reverse(words.to_vec())
                .await?
                .iter()
                .eq(words.iter().rev())
        );
    }
    let too_large = |size| {
        Some(Error::TooLarge {
            size,
            limit: 65_536,
        })
    };
    assert_eq!(desk.sevens(65_533).await?.len(), 65_533);
    assert_eq!(desk.sevens(65_534).await.err(), too_large(65_537));
    assert_eq!(
        desk.reverse(["x".repeat(70_000)].into()).await.err(),
        too_large(70_004)
    );

    // No `take` can end unless `give` runs while it waits.
    let give = async {
        pause().await;
        try_join_all((0..20).map(|number| desk.give(number))).await
    };
    let (taken, given) = join(try_join_all((0..20).map(|_| desk.take())), give).await;
    let mut taken = given.and(taken)?;
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..20));
    Ok(())
}

#[rel4::test]
async fn a_service_in_another_process() -> Result<()> {
    let (_child, desk) = desk().await?;
    use_desk(&desk).await
}

#[rel4::test]
async fn the_same_service_in_this_process_needs_no_ipc() -> Result<()> {
    let doorbells = rel4::stats().doorbells;
    use_desk(&DeskClient::local(Clerk::default())).await?;
    assert_eq!(rel4::stats().doorbells, doorbells);
    Ok(())
}

#[rel4::test]
async fn a_handler_knows_its_caller() -> Result<()> {
    let (_child, first) = desk().await?;
    let second = DeskClient::connect(DESK).await?;
    let (caller, other) = (first.who().await?, second.who().await?);
    assert_eq!(first.clone().who().await?, caller);
    assert_eq!((caller.process, other.process), (0, 0));
    assert_ne!(caller.connection, other.connection);
    Ok(())
}

#[rel4::test]
async fn another_version_fails_to_connect() -> Result<()> {
    mod first {
        #[rel4::service(version = 1)]
        pub trait Clock {
            async fn now(&self) -> u32;
        }
    }
    mod raised {
        #[rel4::service(version = 2)]
        pub trait Clock {
            async fn now(&self) -> u32;
        }
    }
    mod widened {
        #[rel4::service(version = 1)]
        pub trait Clock {
            async fn now(&self) -> u64;
        }
    }
    impl first::Clock for u32 {
        async fn now(&self) -> u32 {
            *self
        }
    }
    let server = rel4::spawn(first::ClockServer::serve("clock", 12));
    assert_eq!(first::ClockClient::connect("clock").await?.now().await?, 12);
    assert_eq!(
        raised::ClockClient::connect("clock").await.err(),
        Some(Error::VersionMismatch)
    );
    let error = widened::ClockClient::connect("clock")
        .await
        .err()
        .map(|error| error.to_string());
    assert!(error.is_some_and(|text: String| text.contains("different versions")));
    server.abort();
    Ok(())
}

#[rel4::test]
async fn a_client_carries_on_after_a_restart() -> Result<()> {
    let (mut child, desk) = desk().await?;
    assert_eq!(desk.add(5).await?, 5);
    let (taken, restarted) = join(desk.take(), child.restart()).await;
    assert_eq!((taken, restarted), (Err(Error::Disconnected), Ok(())));
    desk.reconnect().await?;
    assert_eq!(desk.add(1).await?, 1);
    Ok(())
}

#[rel4::test]
async fn large_results_wait_for_room_and_all_arrive() -> Result<()> {
    let (_child, desk) = desk().await?;
    let results = try_join_all((0..100).map(|extra| desk.sevens(5_000 + extra))).await?;
    assert!(results.iter().map(Vec::len).eq(5_000..5_100));
    Ok(())
}

#[rel4::test]
async fn results_that_a_client_never_reads_do_not_pile_up() -> Result<()> {
    let (_child, desk) = desk().await?;
    let _hog = start_hog(peer("hog-desk").uses(DESK)).await?;
    for total in 1..=20 {
        pause().await;
        assert_eq!(desk.add(1).await?, total);
    }
    assert!(desk.heap_bytes().await? < 1 << 20);
    assert_eq!(desk.sevens(60_000).await?.len(), 60_000);
    Ok(())
}

#[rel4::test]
async fn a_dead_clients_handlers_are_dropped_and_its_channel_comes_back() -> Result<()> {
    let (_child, desk) = desk().await?;
    desk.add(0).await?;
    let before = idle_usage().await;
    let (mut client, _never) = start_hog(peer("wait-at-desk").uses(DESK)).await?;
    // The server takes its clients in turn, so by then it has every one of that client's calls.
    for _ in 0..100 {
        desk.add(0).await?;
    }
    client.kill().await;
    // Page tables stay, but they are far smaller than a channel.
    until(async || memory::usage().free_memory + (64 << 10) > before.free_memory).await;
    // A handler of the dead client would take the number first.
    assert_eq!(join(desk.take(), desk.give(7)).await, (Ok(7), Ok(())));
    Ok(())
}

#[rel4::test]
async fn short_calls_allocate_nothing_at_either_end() -> Result<()> {
    let server = rel4::spawn(DeskServer::serve("own desk", Clerk::default()));
    let desk = DeskClient::connect("own desk").await?;
    desk.add(0).await?;
    desk.add(0).await?;
    let before = rel4::stats().allocations;
    for total in 1..=50 {
        assert_eq!(desk.add(1).await?, total);
    }
    assert_eq!(rel4::stats().allocations, before);
    server.abort();
    Ok(())
}

#[rel4::test]
async fn a_request_that_does_not_decode_fails_alone() -> Result<()> {
    // Both spell their types alike, so only decoding can tell them apart.
    mod old {
        pub type Setting = u8;
        #[rel4::service]
        pub trait Dial {
            async fn set(&self, setting: Setting) -> Setting;
        }
    }
    mod new {
        pub type Setting = bool;
        #[rel4::service]
        pub trait Dial {
            async fn set(&self, setting: Setting) -> Setting;
        }
    }
    impl new::Dial for () {
        async fn set(&self, setting: bool) -> bool {
            !setting
        }
    }
    let server = rel4::spawn(new::DialServer::serve("dial", ()));
    let dial = old::DialClient::connect("dial").await?;
    assert_eq!(dial.set(2).await, Err(Error::Encoding));
    assert_eq!(dial.set(1).await, Ok(0));
    server.abort();
    Ok(())
}
