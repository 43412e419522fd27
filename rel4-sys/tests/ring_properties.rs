//! Random use of the ring: against a queue, and with a peer that overwrites shared memory.

#![cfg(not(rel4_loom))]

mod support;

use std::collections::VecDeque;
use std::{mem, ptr};

use proptest::prelude::*;
use rel4_sys::extension::ring::Corrupt;
use support::{Memory, read, write};

#[derive(Clone, Copy, Debug)]
enum Step {
    Push(usize),
    Publish,
    Retract,
    Refresh,
    Pop,
    GoOnline,
    GoOffline,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        5 => any::<usize>().prop_map(Step::Push),
        3 => Just(Step::Publish),
        1 => Just(Step::Retract),
        3 => Just(Step::Refresh),
        5 => Just(Step::Pop),
        1 => Just(Step::GoOnline),
        2 => Just(Step::GoOffline),
    ]
}

fn capacity() -> impl Strategy<Value = usize> {
    (0..5).prop_map(|bits| 1usize << bits)
}

/// Which shared word to overwrite, and with what: any value, or one close to the consumer's position.
fn scribble() -> impl Strategy<Value = (usize, isize)> {
    (
        prop_oneof![0..2usize, 0..34usize],
        prop_oneof![any::<isize>(), -20..20isize],
    )
}

proptest! {
    #[test]
    fn the_ring_behaves_like_a_queue(capacity in capacity(), steps in prop::collection::vec(step(), 0..400)) {
        let memory = Memory::new(capacity);
        let (producer, consumer) = (memory.ring().producer(), memory.ring().consumer());
        let (mut unpublished, mut published) = (Vec::new(), VecDeque::new());
        let (mut refreshed, mut online, mut wants_doorbell) = (0, false, true);
        for step in steps {
            match step {
                Step::Push(_) if unpublished.len() + published.len() == capacity => {}
                Step::Push(value) => {
                    write(producer.push(), value);
                    unpublished.push(value);
                    prop_assert_eq!(read(producer.entry(producer.pushed() - 1)), value);
                }
                Step::Publish if unpublished.is_empty() => {}
                Step::Publish => {
                    published.extend(unpublished.drain(..));
                    prop_assert_eq!(producer.publish(), mem::take(&mut wants_doorbell));
                }
                Step::Retract => {
                    producer.retract();
                    unpublished.clear();
                }
                Step::Refresh => {
                    refreshed = published.len();
                    prop_assert_eq!(consumer.refresh(), Ok(refreshed));
                }
                Step::Pop => {
                    let expected = published.pop_front_if(|_| refreshed > 0);
                    refreshed = refreshed.saturating_sub(1);
                    prop_assert_eq!(consumer.peek().map(read), expected);
                    prop_assert_eq!(consumer.pop().map(read), expected);
                }
                Step::GoOnline => {
                    consumer.go_online();
                    (online, wants_doorbell) = (true, false);
                }
                Step::GoOffline => {
                    (online, wants_doorbell) = (!published.is_empty(), published.is_empty());
                    prop_assert_eq!(consumer.go_offline(), wants_doorbell);
                }
            }
            prop_assert_eq!(producer.unpublished(), unpublished.len());
            prop_assert_eq!(producer.pushed() - consumer.popped(), unpublished.len() + published.len());
            prop_assert_eq!(consumer.has_entries(), !published.is_empty());
            prop_assert_eq!((consumer.is_online(), producer.peer_online()), (online, online));
        }
    }

    #[test]
    fn scribbles_move_neither_end_and_yield_at_most_a_ringful(
        capacity in capacity(),
        steps in prop::collection::vec((step(), prop::option::of(scribble())), 0..400),
    ) {
        let memory = Memory::new(capacity);
        let (producer, consumer) = (memory.ring().producer(), memory.ring().consumer());
        let control = [&memory.control.published.0, &memory.control.flag.0];
        let words: Vec<_> = control.into_iter().chain(memory.entries.as_flattened()).collect();
        let (mut pushed, mut published, mut popped, mut granted) = (0, 0, 0usize, 0);
        for (step, scribble) in steps {
            if let Some((word, offset)) = scribble {
                words[word % words.len()].set(popped.wrapping_add_signed(offset));
            }
            match step {
                Step::Push(_) => {
                    prop_assert!(ptr::eq(producer.push(), &memory.entries[pushed % capacity]));
                    pushed += 1;
                }
                Step::Publish => {
                    _ = producer.publish();
                    published = pushed;
                    prop_assert_eq!(control[0].get(), pushed);
                }
                Step::Retract => {
                    producer.retract();
                    pushed = published;
                }
                Step::Refresh => {
                    let claimed = control[0].get().wrapping_sub(popped);
                    match consumer.refresh() {
                        Ok(ready) => {
                            prop_assert!(ready == claimed && ready <= capacity);
                            granted = ready;
                        }
                        Err(Corrupt) => prop_assert!(!(granted..=capacity).contains(&claimed)),
                    }
                }
                Step::Pop => {
                    let expected = (granted > 0).then(|| ptr::from_ref(&memory.entries[popped % capacity]));
                    prop_assert_eq!(consumer.pop().map(ptr::from_ref), expected);
                    popped += usize::from(granted > 0);
                    granted = granted.saturating_sub(1);
                }
                Step::GoOnline => {
                    consumer.go_online();
                    prop_assert!(consumer.is_online() && producer.peer_online());
                }
                Step::GoOffline => {
                    let may_sleep = consumer.go_offline();
                    prop_assert_eq!(may_sleep, control[0].get() == popped);
                    prop_assert_eq!(consumer.is_online(), !may_sleep);
                }
            }
            prop_assert_eq!((producer.pushed(), consumer.popped()), (pushed, popped));
        }
    }
}
