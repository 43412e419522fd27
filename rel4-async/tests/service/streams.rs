//! Batches, backpressure and ends.

use crate::now;
use futures_util::stream::{self, Stream, StreamExt};
use rel4::{Error, Resource, service};
use std::cell::Cell;
use std::rc::Rc;

#[service(capacity = 4, max_bytes = 4096)]
trait Source {
    /// An item of each length.
    async fn fill(&self, lengths: Vec<usize>) -> impl Stream<Item = Vec<u8>>;
    async fn repeat(&self, text: &str) -> impl Stream<Item = String>;
}

/// Counts the items that it makes.
impl Source for Rc<Cell<usize>> {
    async fn fill(&self, lengths: Vec<usize>) -> impl Stream<Item = Vec<u8>> {
        stream::iter(lengths).map(|length| vec![length as u8; length])
    }

    async fn repeat(&self, text: &str) -> impl Stream<Item = String> {
        let made = self.clone();
        stream::repeat_with(move || {
            made.update(|count| count + 1);
            text.into()
        })
    }
}

#[test]
fn items_of_any_size_arrive_in_order_up_to_one_that_is_too_large() {
    let source = SourceClient::local(Rc::default());
    let lengths = Vec::from_iter(
        (0..600)
            .map(|index| index % 3)
            .chain([4094, 1, 3000, 3000, 4094, 5, 4095, 6]),
    );
    let items: Vec<_> = now(now(source.fill(lengths.clone())).unwrap().collect());
    let expected = lengths[..606]
        .iter()
        .map(|&length| Ok(vec![length as u8; length]));
    let too_large = Err(Error::TooLarge {
        size: 4097,
        limit: 4096,
    });
    assert!(items.into_iter().eq(expected.chain([too_large])));
}

#[test]
fn the_server_is_at_most_a_batch_ahead_and_its_stream_goes_with_the_clients() {
    let made = Rc::new(Cell::new(0));
    let source = SourceClient::local(made.clone());
    let mut words = now(source.repeat("word")).unwrap();
    assert_eq!((made.get(), Rc::strong_count(&made)), (0, 3));
    for (taken, expected) in [(1, 256), (255, 256), (1, 512)] {
        assert!(now(words
            .by_ref()
            .take(taken)
            .all(async |word| word.unwrap() == "word")));
        assert_eq!(made.get(), expected);
    }
    drop(words);
    assert_eq!(Rc::strong_count(&made), 2);
}

#[test]
fn a_client_has_one_stream_fewer_than_its_capacity() {
    let source = SourceClient::local(Rc::default());
    let mut open = Vec::from_iter((0..3).map(|_| now(source.repeat("")).unwrap()));
    assert_eq!(
        now(source.repeat("")).err(),
        Some(Error::OutOf(Resource::Streams))
    );
    open.pop();
    assert!(now(source.repeat("")).is_ok());
}
