//! Methods that return a stream.

use crate::support::{pause, until, until_running, workshop};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;
use futures_util::future::{join_all, pending, select, try_join_all};
use futures_util::stream::{self, Stream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use rel4::{Error, Resource, Result};

#[rel4::test]
async fn each_of_several_streams_gets_its_items_in_order() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    let check = async |(count, width)| {
        let items: Vec<_> = client.numbers(count, width).await?.try_collect().await?;
        assert!(
            items
                .into_iter()
                .eq((0..count).map(|number| vec![number as u8; width]))
        );
        Ok::<_, Error>(())
    };
    try_join_all([(0, 1), (1000, 0), (1000, 3), (100, 5000), (10, 65_533)].map(check)).await?;
    let too_large = Error::TooLarge {
        size: 65_537,
        limit: 65_536,
    };
    assert_eq!(
        client.numbers(2, 65_534).await?.collect::<Vec<_>>().await,
        [Err(too_large)]
    );
    until_running(&client, 0).await;
    Ok(())
}

#[rel4::test]
async fn the_server_makes_items_only_as_they_are_read_and_stops_with_the_client() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    let mut numbers = client.numbers(usize::MAX, 1).await?;
    for (read, made) in [(0, 0), (1, 256), (255, 256), (1, 512)] {
        assert_eq!(numbers.by_ref().take(read).count().await, read);
        pause().await;
        assert_eq!(client.counts().await?.items, made);
    }
    drop(numbers);
    until_running(&client, 0).await;
    Ok(())
}

#[rel4::test]
async fn a_dropped_next_loses_no_item_and_holds_no_buffer() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    let (mut later, mut large) = (client.later().await?, client.numbers(1, 60_000).await?);
    assert!(later.next().now_or_never().is_none() && large.next().now_or_never().is_none());
    client.release().await?;
    until_running(&client, 1).await;
    assert_eq!(client.fetch(65_000).await?.len(), 65_000);
    assert_eq!(later.collect::<Vec<_>>().await, [Ok(9)]);
    assert_eq!(large.next().await, Some(Ok(vec![0; 60_000])));
    Ok(())
}

#[rel4::test]
async fn waiting_streams_leave_room_for_a_call_and_dropping_them_frees_theirs() -> Result<()> {
    let (_child, client, _) = workshop().await?;
    for _ in 0..2 {
        let mut streams = try_join_all((0..255).map(|_| client.later())).await?;
        assert_eq!(
            client.later().await.err(),
            Some(Error::OutOf(Resource::Streams))
        );
        for stream in &mut streams {
            rel4::task::yield_now().await;
            assert_eq!(stream.next().now_or_never(), None);
        }
        until_running(&client, 255).await;
        drop(streams);
        until_running(&client, 0).await;
    }
    Ok(())
}

#[rel4::test]
async fn a_stream_outlives_its_client_and_ends_with_its_server() -> Result<()> {
    let (mut child, client, _) = workshop().await?;
    let mut numbers = client.numbers(usize::MAX, 60_000).await?;
    drop(client);
    assert_eq!(numbers.next().await, Some(Ok(vec![0; 60_000])));
    child.kill().await;
    assert_eq!(
        numbers.collect::<Vec<_>>().await,
        [Err(Error::Disconnected)]
    );
    Ok(())
}

const MEMORY: usize = 256 << 10;

#[rel4::service(memory = MEMORY)]
trait Feed {
    /// A short item, and one that does not fit in the same batch.
    async fn uneven(&self) -> impl Stream<Item = Vec<u8>>;
    /// Never gets as far as making its stream.
    async fn stuck(&self) -> impl Stream<Item = u8>;
}

/// Counts the handlers of `stuck`.
impl Feed for Rc<Cell<usize>> {
    async fn uneven(&self) -> impl Stream<Item = Vec<u8>> {
        stream::iter([9, 65_530]).map(|length| vec![1; length])
    }

    async fn stuck(&self) -> impl Stream<Item = u8> {
        self.update(|count| count + 1);
        let state = [0u8; 2048];
        pending::<()>().await;
        stream::iter(state)
    }
}

#[rel4::test]
async fn items_that_wait_for_the_next_batch_count_in_the_servers_memory() -> Result<()> {
    let server = rel4::spawn(FeedServer::serve("uneven", Rc::default()));
    let feed = FeedClient::connect("uneven").await?;
    let mut streams = try_join_all((0..16).map(|_| feed.uneven())).await?;
    let before = rel4::stats().heap_bytes;
    for stream in &mut streams {
        assert_eq!(stream.try_next().await?, Some(vec![1; 9]));
    }
    assert!(rel4::stats().heap_bytes - before < MEMORY as i64);
    for stream in streams {
        assert!(stream.collect::<Vec<_>>().await == [Ok(vec![1; 65_530])]);
    }
    server.abort();
    Ok(())
}

#[rel4::test]
async fn handlers_that_have_not_made_their_stream_yet_count_too() -> Result<()> {
    let started = Rc::new(Cell::new(0));
    let server = rel4::spawn(FeedServer::serve("stuck", started.clone()));
    let feed = FeedClient::connect("stuck").await?;
    let settled = async {
        until(async || started.get() != 0).await;
        until(async || {
            let before = started.get();
            pause().await;
            started.get() == before
        })
        .await;
    };
    let calls = join_all((0..256).map(|_| feed.stuck()));
    select(Box::pin(calls), Box::pin(settled)).await;
    assert!(started.get() <= MEMORY / 2 / 2048, "{}", started.get());
    server.abort();
    Ok(())
}
