//! Clients that write until the server fails, and the check of what they were told.
//!
//! Each step of a writer is one batch: it adds 1 to a counter, pushes its number on a list, and
//! replaces a value that is large enough to have the log compacted every few dozen steps. A reader
//! watches the counters meanwhile.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rel4_network_tests::{Address, PATIENCE};

use crate::client::{Client, Reply, encode, random_bytes};

const WRITERS: usize = 4;
const VALUE: usize = 12_000;

/// What is known of one of a writer's three keys, in steps.
#[derive(Default)]
struct Progress {
    sent: AtomicU64,
    /// By an acknowledgement, or by a read.
    seen: AtomicU64,
}

#[derive(Default)]
pub struct Workload {
    writers: [[Progress; 3]; WRITERS],
    steps: AtomicU64,
    is_over: AtomicBool,
    sockets: Mutex<Vec<TcpStream>>,
}

fn value(step: u64) -> Vec<u8> {
    [&step.to_le_bytes()[..], &random_bytes(step, VALUE)].concat()
}

impl Workload {
    /// Runs the clients, and calls `trouble` at a random moment after some writes.
    pub fn run(&self, address: Address, trouble: impl FnOnce()) {
        self.is_over.store(false, SeqCst);
        let goal = self.steps.load(SeqCst) + fastrand::u64(10..120);
        thread::scope(|scope| {
            for writer in 0..WRITERS {
                scope.spawn(move || self.write(address, writer));
            }
            scope.spawn(|| self.read(address));
            let start = Instant::now();
            while self.steps.load(SeqCst) < goal && start.elapsed() < PATIENCE {
                thread::sleep(Duration::from_millis(1));
            }
            thread::sleep(Duration::from_micros(fastrand::u64(..30_000)));
            let _end = End(&self.is_over);
            trouble();
        });
        assert!(self.steps.load(SeqCst) >= goal, "the writers are stuck");
    }

    /// Closes the clients' sockets. TCP tells those that only wait nothing of a stack that has ended.
    pub fn disconnect(&self) {
        for socket in self.sockets.lock().unwrap().drain(..) {
            _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn connect(&self, address: Address) -> io::Result<Client> {
        let socket = address.connect()?;
        self.sockets.lock().unwrap().push(socket.try_clone()?);
        Ok(Client::new(socket))
    }

    fn write(&self, address: Address, writer: usize) -> io::Result<()> {
        let (mut client, keys) = (self.connect(address)?, &self.writers[writer]);
        while !self.is_over.load(SeqCst) {
            let steps = keys.each_ref().map(|key| key.sent.fetch_add(1, SeqCst) + 1);
            let counts = format!("incr count{writer}\r\nrpush list{writer} {}\r\n", steps[1]);
            let set = encode(&[
                b"set",
                format!("value{writer}").as_bytes(),
                &value(steps[2]),
            ]);
            client.send([counts.as_bytes(), &set].concat())?;
            let expected = [
                format!(":{}", steps[0]),
                format!(":{}", steps[1]),
                "+OK".into(),
            ];
            for ((key, step), expected) in keys.iter().zip(steps).zip(expected) {
                assert_eq!(answer(&mut client)?.text(), expected);
                key.seen.fetch_max(step, SeqCst);
            }
            self.steps.fetch_add(1, SeqCst);
        }
        Ok(())
    }

    fn read(&self, address: Address) -> io::Result<()> {
        let mut client = self.connect(address)?;
        while !self.is_over.load(SeqCst) {
            let writer = fastrand::usize(..WRITERS);
            client.send(format!("get count{writer}\r\n"))?;
            let count = answer(&mut client)?.number();
            self.writers[writer][0].seen.fetch_max(count, SeqCst);
        }
        Ok(())
    }

    /// Every step that a client has seen must be there once, and none that was not sent. The next
    /// run goes on from what is there.
    pub fn check(&self, client: &mut Client) {
        for (writer, keys) in self.writers.iter().enumerate() {
            let count = client.ask(&format!("get count{writer}")).number();
            let Reply::Array(list) = client.ask(&format!("lrange list{writer} 0 -1")) else {
                panic!("no list");
            };
            assert!(list.iter().map(Reply::number).eq(1..=list.len() as u64));
            let mut step = 0;
            if let Reply::Bulk(bytes) = client.ask(&format!("get value{writer}")) {
                step = u64::from_le_bytes(*bytes.first_chunk().unwrap());
                assert!(bytes == value(step), "a value is damaged");
            }
            for (key, found) in keys.iter().zip([count, list.len() as u64, step]) {
                let (seen, sent) = (key.seen.swap(found, SeqCst), key.sent.swap(found, SeqCst));
                assert!(
                    (seen..=sent).contains(&found),
                    "{found} is not in {seen}..={sent}"
                );
            }
        }
    }
}

/// The only error that a client may get is that of a store that has ended.
fn answer(client: &mut Client) -> io::Result<Reply> {
    match client.receive()? {
        Reply::Line(line) if line.starts_with("-ERR the store ended") => {
            Err(io::Error::other(line))
        }
        reply => Ok(reply),
    }
}

/// Stops the clients, also in a panic.
struct End<'a>(&'a AtomicBool);

impl Drop for End<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
