//! The ring on the host: doorbells, bad indices, layout, and two real threads.

#![cfg(not(rel4_loom))]

mod support;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use rel4_sys::PAGE_SIZE;
use rel4_sys::extension::ring::{Consumer, Corrupt, PairLayout, Producer, Word};
use support::{Memory, read, write};

#[test]
#[should_panic(expected = "power")]
fn the_capacity_is_a_power_of_two() {
    Memory::new(3).ring();
}

#[test]
fn zeroed_memory_is_an_empty_ring_whose_consumer_sleeps() {
    let memory = Memory::new(4);
    let (producer, consumer) = (memory.ring().producer(), memory.ring().consumer());
    assert_eq!(consumer.refresh(), Ok(0));
    assert!(!consumer.is_online() && !producer.peer_online());
    producer.push();
    assert!(producer.publish());
}

#[test]
fn a_sleep_gets_one_doorbell_and_an_online_consumer_none() {
    let memory = Memory::new(4);
    let (producer, consumer) = (memory.ring().producer(), memory.ring().consumer());
    for asleep in [true, true, false, true] {
        assert!(consumer.go_offline());
        if !asleep {
            consumer.go_online();
        }
        let doorbells = [(); 3].map(|()| {
            producer.push();
            producer.publish()
        });
        assert_eq!(doorbells, [asleep, false, false]);
        assert_eq!(consumer.refresh(), Ok(3));
        while consumer.pop().is_some() {}
    }
}

#[test]
fn an_index_behind_the_consumer_or_beyond_the_ring_is_refused() {
    let memory = Memory::new(4);
    let consumer = memory.ring().consumer();
    let index = &memory.control.published.0;
    index.set(2);
    assert_eq!(consumer.refresh(), Ok(2));
    while consumer.pop().is_some() {}
    for bad in [1, 7, usize::MAX] {
        index.set(bad);
        assert_eq!(consumer.refresh(), Err(Corrupt));
        assert!(consumer.pop().is_none());
    }
    index.set(6);
    assert_eq!(consumer.refresh(), Ok(4));
}

#[test]
fn the_producer_learns_whether_the_consumer_is_parked_or_only_asleep() {
    let memory = Memory::new(4);
    let (producer, consumer) = (memory.ring().producer(), memory.ring().consumer());
    for parked in [true, true, false, true] {
        assert!(match parked {
            true => consumer.park(),
            false => consumer.go_offline(),
        });
        let doorbells = [(); 2].map(|()| {
            producer.push();
            producer.publish()
        });
        assert_eq!((doorbells, producer.peer_parked()), ([true, false], parked));
        assert_eq!(consumer.refresh(), Ok(2));
        while consumer.pop().is_some() {}
    }
}

#[test]
fn a_consumer_with_entries_stays_online_instead_of_parking() {
    let memory = Memory::new(4);
    let (producer, consumer) = (memory.ring().producer(), memory.ring().consumer());
    consumer.go_online();
    producer.push();
    assert!(!producer.publish());
    assert!(!consumer.park());
    assert!(consumer.is_online() && producer.peer_online());
}

#[test]
#[allow(unsafe_code)]
fn the_parts_of_a_pair_lie_within_its_bytes_and_do_not_overlap() {
    #[repr(C, align(4096))]
    struct Page([usize; PAGE_SIZE / size_of::<usize>()]);

    for capacity in [1, 2, 32, 64, 512] {
        let layout = PairLayout::<16, 8>::new(capacity);
        assert_eq!(layout.bytes() % PAGE_SIZE, 0);
        let pages = layout.bytes() / PAGE_SIZE;
        let mut memory: Vec<_> = (0..=pages).map(|_| Page([0; _])).collect();
        // SAFETY: the memory is aligned, a page longer than `bytes`, and unused until the rings are.
        let (requests, answers) = unsafe { layout.rings(memory.as_mut_ptr().cast()) };
        let (requests, answers) = (requests.producer(), answers.producer());
        let count_use = |word: &Word| word.set(word.get() + 1);
        for _ in 0..capacity {
            requests
                .push()
                .iter()
                .chain(answers.push())
                .for_each(count_use);
        }
        assert!(requests.publish() && answers.publish());

        let used = |pages: &[Page]| -> Vec<usize> {
            pages
                .iter()
                .flat_map(|page| page.0)
                .filter(|&word| word != 0)
                .collect()
        };
        assert_eq!(used(&memory[..1]), [capacity; 2]);
        assert_eq!(used(&memory[1..pages]), vec![1; capacity * (16 + 8)]);
        assert_eq!(used(&memory[pages..]), []);
    }
}

/// One thread's ends of a pair, with the doorbells of both sides.
struct Side<'m> {
    producer: Producer<'m, 2>,
    consumer: Consumer<'m, 2>,
    peer_doorbell: Sender<()>,
    doorbell: Receiver<()>,
}

impl Side<'_> {
    fn send(&mut self, value: usize) {
        write(self.producer.push(), value);
        if self.producer.publish() {
            // The peer may have found its last entry without the doorbell, and left.
            _ = self.peer_doorbell.send(());
        }
    }

    fn receive(&mut self) -> usize {
        while self.consumer.refresh().unwrap() == 0 {
            if self.consumer.go_offline() {
                self.doorbell
                    .recv_timeout(Duration::from_secs(60))
                    .expect("a lost wake-up");
                self.consumer.go_online();
            }
        }
        read(self.consumer.pop().unwrap())
    }
}

#[test]
fn two_threads_that_sleep_when_idle_lose_nothing() {
    const CALLS: usize = 20_000;
    for capacity in [1, 8] {
        let (requests, answers) = (Memory::new(capacity), Memory::new(capacity));
        let (signal_server, server_doorbell) = mpsc::channel();
        let (signal_client, client_doorbell) = mpsc::channel();
        let mut client = Side {
            producer: requests.ring().producer(),
            consumer: answers.ring().consumer(),
            peer_doorbell: signal_server,
            doorbell: client_doorbell,
        };
        let mut server = Side {
            producer: answers.ring().producer(),
            consumer: requests.ring().consumer(),
            peer_doorbell: signal_client,
            doorbell: server_doorbell,
        };
        thread::scope(|scope| {
            scope.spawn(move || {
                for _ in 0..CALLS {
                    let request = server.receive();
                    server.send(3 * request);
                }
            });
            for answered in 0..CALLS {
                let credit = CALLS.min(answered + capacity);
                (client.producer.pushed()..credit).for_each(|request| client.send(request));
                assert_eq!(client.receive(), 3 * answered);
            }
        });
    }
}
