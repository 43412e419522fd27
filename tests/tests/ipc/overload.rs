//! A server survives its clients.

use crate::support::{pause, peer, until, until_running, until_share_is_full, workshop};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;
use futures_util::future::{join, join_all, pending, select, try_join_all};
use futures_util::{FutureExt, StreamExt, stream};
use rel4::ipc::{Caller, SharedMemory};
use rel4::sync::Mutex;
use rel4::{Error, Resource, Result};
use rel4_tests::workshop::{
    ARCHIVE, ArchiveClient, Bench, Chain, Sparse, WORKSHOP, Wide, WorkshopClient, WorkshopServer,
};

/// A default child's server has 2 MiB, of which one process gets half.
const SHARE: usize = 1 << 20;
const LARGE: usize = 60_000;

#[rel4::test]
async fn large_arguments_wait_for_the_servers_memory() -> Result<()> {
    let (_child, client, observer) = workshop().await?;
    let calls = try_join_all((0..200).map(|extra| client.store(vec![1; LARGE + extra])));
    let release = async {
        until_share_is_full(&observer).await;
        pause().await;
        assert!(observer.counts().await?.running <= SHARE / LARGE);
        observer.release().await
    };
    let (lengths, released) = join(calls, release).await;
    assert!(released.and(lengths)?.into_iter().eq(LARGE..LARGE + 200));
    assert!(observer.counts().await?.peak_heap < (SHARE + SHARE / 2) as i64);
    Ok(())
}

#[rel4::test]
async fn large_results_that_are_ready_together_wait_for_it_too() -> Result<()> {
    let (_child, client, observer) = workshop().await?;
    let calls = try_join_all((0..200).map(|extra| client.fetch(LARGE + extra)));
    let release = async {
        until_running(&observer, 200).await;
        observer.release().await
    };
    let (results, released) = join(calls, release).await;
    assert!(
        released
            .and(results)?
            .iter()
            .map(Vec::len)
            .eq(LARGE..LARGE + 200)
    );
    assert!(observer.counts().await?.peak_heap < (SHARE + SHARE / 2) as i64);
    Ok(())
}

#[rel4::test]
async fn a_greedy_process_leaves_room_for_another() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    let _greedy = peer("fill-workshop").uses(WORKSHOP).start().await?;
    until_share_is_full(&client).await;
    let text = "x".repeat(LARGE);
    assert_eq!(client.join(&text, b"y").await?, Ok(text + "y"));
    assert!(client.counts().await?.running <= SHARE / LARGE);
    Ok(())
}

#[rel4::test]
async fn more_sessions_give_a_client_no_more_of_the_servers_memory() -> Result<()> {
    #[rel4::service(max_bytes = 4096, memory = 64 << 10)]
    trait Session {
        async fn open(&self) -> SessionClient;
        async fn keep(&self, bytes: Vec<u8>);
    }
    impl Session for Rc<Cell<usize>> {
        async fn open(&self) -> SessionClient {
            SessionClient::local(self.clone())
        }

        async fn keep(&self, bytes: Vec<u8>) {
            self.update(|kept| kept + bytes.len());
            pending().await
        }
    }
    let kept = Rc::new(Cell::new(0));
    let server = rel4::spawn(SessionServer::serve("sessions", kept.clone()));
    let first = SessionClient::connect("sessions").await?;
    let sessions = try_join_all((0..4).map(|_| first.open())).await?;
    try_join_all(sessions.iter().map(SessionClient::reconnect)).await?;
    let calls = (0..40).map(|index| sessions[index % 4].keep(vec![0; 4000]));
    let settled = async {
        until(async || kept.get() >= 16_000).await;
        for _ in 0..20 {
            pause().await;
        }
    };
    select(Box::pin(join_all(calls)), Box::pin(settled)).await;
    assert!(kept.get() <= 32 << 10, "{}", kept.get());
    server.abort();
    Ok(())
}

#[rel4::test]
async fn the_deepest_argument_fits_on_the_stack_and_a_deeper_one_is_refused() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    let chain = |links| (0..links).fold(Chain::End, |chain, _| Chain::Link(Box::new(chain)));
    // The arguments are a tuple, which is the first level.
    assert_eq!(client.measure(chain(255)).await, Ok(255));
    let error = client.measure(chain(256)).await.unwrap_err();
    assert!(
        error.to_string().contains("more than 256 levels"),
        "{error}"
    );
    assert_eq!(client.count_units(vec![(); 65_536]).await, Ok(65_536));
    let error = client.count_units(vec![(); 65_537]).await.unwrap_err();
    assert!(error.to_string().contains("32 times"), "{error}");
    Ok(())
}

#[rel4::test]
async fn the_server_refuses_what_only_a_forged_client_could_send() -> Result<()> {
    // Both spell their types alike. A tuple of bytes is sent as it is.
    mod honest {
        pub type Argument = (rel4_tests::workshop::Chain, alloc::vec::Vec<()>);
        #[rel4::service]
        pub trait Sink {
            async fn take(&self, argument: Argument);
        }
        impl Sink for () {
            async fn take(&self, _: Argument) {}
        }
    }
    mod forged {
        pub struct Argument(pub alloc::vec::Vec<u8>);
        impl serde::Serialize for Argument {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeTuple;
                let mut tuple = serializer.serialize_tuple(self.0.len())?;
                self.0
                    .iter()
                    .try_for_each(|byte| tuple.serialize_element(byte))?;
                tuple.end()
            }
        }
        impl<'de> serde::Deserialize<'de> for Argument {
            fn deserialize<D: serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
                unreachable!("nobody serves this")
            }
        }
        #[rel4::service]
        pub trait Sink {
            async fn take(&self, argument: Argument);
        }
    }
    let server = rel4::spawn(honest::SinkServer::serve("sink", ()));
    let sink = forged::SinkClient::connect("sink").await?;
    for (bytes, reason) in [
        (
            [vec![1; 10_000], vec![0, 0]].concat(),
            "more than 256 levels",
        ),
        ([vec![0], vec![0xff; 9], vec![1]].concat(), "32 times"),
    ] {
        let error = sink.take(forged::Argument(bytes)).await.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert_eq!(sink.take(forged::Argument(vec![1, 0, 3])).await, Ok(()));
    server.abort();
    Ok(())
}

#[rel4::test]
async fn a_service_sets_its_own_limits() -> Result<()> {
    const MAX: usize = 9 << 20;
    #[rel4::service(capacity = 2, max_bytes = MAX)]
    trait Bulk {
        async fn flip(&self, bytes: Vec<u8>) -> Vec<u8>;
    }
    impl Bulk for () {
        async fn flip(&self, mut bytes: Vec<u8>) -> Vec<u8> {
            let last = bytes.len() - 1;
            bytes.swap(0, last);
            bytes
        }
    }
    let server = rel4::spawn(BulkServer::serve("bulk", ()));
    let bulk = BulkClient::connect("bulk").await?;
    let mut bytes = vec![5; MAX - 4];
    bytes[0] = 1;
    let flipped = bulk.flip(bytes).await?;
    assert_eq!(
        (flipped.len(), flipped[0], flipped[MAX - 5]),
        (MAX - 4, 5, 1)
    );
    let too_large = Error::TooLarge {
        size: MAX + 1,
        limit: MAX,
    };
    assert_eq!(bulk.flip(vec![0; MAX - 3]).await.err(), Some(too_large));
    server.abort();
    Ok(())
}

#[rel4::test]
async fn a_service_learns_of_each_client_that_has_gone_after_its_handlers() -> Result<()> {
    let server = rel4::spawn(WorkshopServer::serve("own", Bench::new(0)));
    let connect = || WorkshopClient::connect("own");
    let (observer, silent, client) = (connect().await?, connect().await?, connect().await?);
    let connection = client.who().await?.0.connection;
    let caller = rel4::spawn(async move { client.store(Vec::new()).await });
    until_running(&observer, 1).await;
    assert_eq!(observer.departed().await?, []);
    caller.abort();
    until(async || observer.departed().await == Ok(vec![(connection, 0)])).await;
    drop(silent);
    until(async || observer.departed().await.is_ok_and(|all| all.len() == 2)).await;
    server.abort();
    Ok(())
}

#[rel4::test]
async fn values_that_are_too_large_for_the_budget_go_one_at_a_time() -> Result<()> {
    const LENGTH: usize = 2 << 20;
    let _child = peer("archive").serves(ARCHIVE).start().await?;
    let (archive, bytes) = (ArchiveClient::connect(ARCHIVE).await?, vec![1; LENGTH]);
    assert_eq!(
        try_join_all((0..6).map(|_| archive.store(&bytes))).await?,
        [LENGTH; 6]
    );
    for waits in [false, true] {
        let load = async |_| archive.load(LENGTH, waits).await.map(|bytes| bytes.len());
        assert_eq!(try_join_all((0..6).map(load)).await?, [LENGTH; 6]);
    }
    Ok(())
}

#[rel4::test]
async fn calls_that_wait_hold_no_copy_of_their_arguments() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    let text = "x".repeat(LARGE);
    let before = rel4::stats().heap_bytes;
    let mut calls = Vec::from_iter((0..100).map(|_| Box::pin(client.join(&text, b""))));
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    assert!(rel4::stats().heap_bytes - before < 4 * LARGE as i64);
    for result in try_join_all(calls).await? {
        assert_eq!(result.as_ref(), Ok(&text));
    }
    Ok(())
}

fn boxes(count: usize) -> Sparse {
    Sparse::Boxes(Vec::from_iter((0..count).map(|_| Wide::nested(1))))
}

#[rel4::test]
async fn the_nodes_of_maps_and_the_contents_of_boxes_count() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    client.release().await?;
    let maps = |count| Sparse::Maps(vec![BTreeMap::from([<(String, String)>::default()]); count]);
    for (small, large) in [(maps(3000), maps(21_000)), (boxes(400), boxes(2500))] {
        assert_eq!(client.store_sparse(small).await, Ok(()));
        let error = client.store_sparse(large).await.unwrap_err();
        assert!(error.to_string().contains("32 times"), "{error}");
    }
    Ok(())
}

#[rel4::test]
async fn nesting_stops_before_the_end_of_the_stack() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    client.release().await?;
    let wide = |count| Sparse::Boxes(vec![Wide::nested(count)]);
    assert_eq!(client.store_sparse(wide(2)).await, Ok(()));
    let small_then_wide = (0..110).fold(wide(70), |inner, _| Sparse::Within(Box::new(inner)));
    for value in [wide(120), small_then_wide] {
        let error = client.store_sparse(value).await.unwrap_err();
        assert!(error.to_string().contains("for the stack"), "{error}");
    }
    Ok(())
}

/// Starts the calls, and returns how many the workshop holds once it has taken `least`. Then it lets them finish.
async fn count_held_calls(
    observer: &WorkshopClient,
    least: usize,
    calls: impl Iterator<Item: Future<Output = Result<()>>>,
) -> Result<usize> {
    let look = async {
        until(async || {
            observer
                .counts()
                .await
                .is_ok_and(|now| now.running >= least)
        })
        .await;
        for _ in 0..20 {
            pause().await;
        }
        let held = observer.counts().await?.running;
        observer.release().await.map(|()| held)
    };
    let (outcome, held) = join(try_join_all(calls), look).await;
    outcome.and(held)
}

#[rel4::test]
async fn short_arguments_count_with_their_decoded_size() -> Result<()> {
    const BOXES: usize = 16;
    let (_child, client, observer) = workshop().await?;
    let calls = (0..200).map(|_| client.store_sparse(boxes(BOXES)));
    let held = count_held_calls(&observer, 14, calls).await?;
    assert!(held <= SHARE / (BOXES * size_of::<Wide>()) + 1, "{held}");
    Ok(())
}

#[rel4::test]
async fn more_connections_give_short_arguments_no_more_memory() -> Result<()> {
    const BOXES: usize = 30;
    let (_child, _, observer) = workshop().await?;
    let clients = try_join_all((0..40).map(|_| WorkshopClient::connect(WORKSHOP))).await?;
    let refused = Cell::new(0);
    let call = async |client: &WorkshopClient| {
        match client.store_sparse(boxes(BOXES)).await {
            Err(Error::OutOf(Resource::Memory)) => refused.update(|count| count + 1),
            outcome => outcome?,
        }
        Ok::<_, Error>(())
    };
    let release = async {
        let running = async || observer.counts().await.expect("it answers").running;
        until(async || running().await + refused.get() == clients.len()).await;
        observer.release().await
    };
    let (outcome, released) = join(try_join_all(clients.iter().map(call)), release).await;
    released.and(outcome)?;
    let held = clients.len() - refused.get();
    assert!(
        (1..=SHARE / (BOXES * size_of::<Wide>()) + 1).contains(&held),
        "{held}"
    );
    Ok(())
}

#[rel4::test]
async fn waiting_calls_hold_at_most_a_quarter_of_the_servers_handles() -> Result<()> {
    let (_child, client, observer) = workshop().await?;
    let memory = SharedMemory::new(1).await?;
    let calls = (0..80).map(|_| client.store_memories(vec![memory.clone(); 16]));
    let held = count_held_calls(&observer, 50, calls).await?;
    assert!(held * 16 <= 1024, "{held}");
    Ok(())
}

#[rel4::test]
async fn sessions_count_against_the_client_that_holds_them() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    let mut desks = Vec::new();
    let error = loop {
        match client.new_desk().await {
            Ok(desk) => desks.push(desk),
            Err(error) => break error,
        }
    };
    assert_eq!(error, Error::OutOf(Resource::Memory));
    assert!((256..=1024).contains(&desks.len()), "{}", desks.len());
    assert_eq!(desks[0].add(2).await, Ok(2));
    client.release().await?;
    assert_eq!(client.store(vec![1; LARGE]).await, Ok(LARGE));
    assert!(client.counts().await?.peak_heap < (SHARE + SHARE / 2) as i64);
    drop(desks);
    until(async || client.new_desk().await.is_ok()).await;
    Ok(())
}

#[rel4::test]
async fn a_session_is_not_told_of_a_disconnect_when_it_is_handed_out() -> Result<()> {
    #[rel4::service]
    trait Door {
        async fn open(&self) -> DoorClient;
        async fn departures(&self) -> usize;
        fn disconnected(&self, caller: Caller);
    }
    impl Door for Rc<Cell<usize>> {
        async fn open(&self) -> DoorClient {
            DoorClient::local(self.clone())
        }

        async fn departures(&self) -> usize {
            self.get()
        }

        fn disconnected(&self, _: Caller) {
            self.update(|count| count + 1);
        }
    }
    let departures = Rc::new(Cell::new(0));
    let server = rel4::spawn(DoorServer::serve("door", departures.clone()));
    let door = DoorClient::connect("door").await?;
    let session = door.open().await?;
    assert_eq!(session.departures().await, Ok(0));
    drop(session);
    until(async || departures.get() == 1).await;
    server.abort();
    Ok(())
}

#[rel4::test]
async fn results_that_nobody_polls_for_hold_up_no_other_call() -> Result<()> {
    let _child = peer("archive").serves(ARCHIVE).start().await?;
    let archive = ArchiveClient::connect(ARCHIVE).await?;
    let loads = stream::iter(0..8).map(|_| archive.load(1 << 20, false));
    let mut loads = loads.buffered(4);
    while let Some(bytes) = loads.next().await {
        assert_eq!(bytes?.len(), 1 << 20);
        assert_eq!(archive.store(&[1]).await, Ok(1));
    }
    Ok(())
}

#[rel4::test]
async fn results_that_nobody_polls_for_keep_no_lock_from_other_clients() -> Result<()> {
    #[rel4::service]
    trait Locked {
        async fn get(&self, length: usize) -> Vec<u8>;
    }
    impl Locked for Mutex<()> {
        async fn get(&self, length: usize) -> Vec<u8> {
            let _guard = self.lock().await;
            pause().await;
            vec![1; length]
        }
    }
    let server = rel4::spawn(LockedServer::serve("locked", Mutex::new(())));
    let connect = || LockedClient::connect("locked");
    let (idle, other) = (connect().await?, connect().await?);
    let mut calls = Vec::from_iter((0..20).map(|_| Box::pin(idle.get(LARGE))));
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    pause().await;
    assert_eq!(other.get(1).await, Ok(vec![1]));
    assert!((try_join_all(calls).await?.iter()).all(|bytes| *bytes == [1; LARGE]));
    server.abort();
    Ok(())
}
