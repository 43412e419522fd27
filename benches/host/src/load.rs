//! The load generator: one thread that keeps a request in flight on each of its connections.

use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hdrhistogram::Histogram;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use rel4_network_tests::{Address, PATIENCE};

use crate::row::Figures;

const REQUEST_BYTES: usize = 64;

struct Connection {
    stream: TcpStream,
    request: [u8; REQUEST_BYTES],
    /// How much of the reply has come.
    received: usize,
    sent_at: Instant,
}

impl Connection {
    /// No two requests of a run are alike.
    fn send(&mut self, serial: u64) -> Result<()> {
        for (index, word) in (1..).zip(self.request.as_chunks_mut().0) {
            *word = serial.wrapping_mul(index).to_le_bytes();
        }
        (self.received, self.sent_at) = (0, Instant::now());
        // The send buffer is empty, so this cannot block.
        Ok(self.stream.write_all(&self.request)?)
    }

    /// Checks what has come, and returns whether that completes the reply.
    fn receive(&mut self) -> Result<bool> {
        // One byte more than a reply: a short read then shows that there is nothing else.
        let mut bytes = [0; REQUEST_BYTES + 1];
        let count = match self.stream.read(&mut bytes) {
            Ok(0) => bail!("the server closed a connection"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            count => count?,
        };
        let is_right = self.request[self.received..].starts_with(&bytes[..count]);
        ensure!(is_right, "a reply differs from its request");
        self.received += count;
        Ok(self.received == REQUEST_BYTES)
    }
}

pub struct Load {
    server: Address,
    poll: Poll,
    connections: Vec<Connection>,
    serial: u64,
}

pub struct Run {
    pub elapsed: Duration,
    /// In nanoseconds, one for each request.
    pub latencies: Histogram<u64>,
}

impl Run {
    pub fn figures(&self) -> Figures {
        Figures {
            ns_per_op: Some(self.elapsed.as_nanos() as f64 / self.latencies.len() as f64),
            p50_ns: Some(self.latencies.value_at_quantile(0.5) as f64),
            p99_ns: Some(self.latencies.value_at_quantile(0.99) as f64),
            ..Figures::default()
        }
    }
}

impl Load {
    pub fn new(server: Address) -> Result<Self> {
        Ok(Self {
            server,
            poll: Poll::new()?,
            connections: Vec::new(),
            serial: 0,
        })
    }

    /// Opens connections until there are `count`.
    pub fn grow_to(&mut self, count: usize) -> Result<()> {
        for index in self.connections.len()..count {
            let mut stream = self.server.connect()?;
            stream.write_all(b"?")?;
            stream.read_exact(&mut [0])?;
            stream.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(stream);
            (self.poll.registry()).register(&mut stream, Token(index), Interest::READABLE)?;
            self.connections.push(Connection {
                stream,
                request: [0; _],
                received: REQUEST_BYTES,
                sent_at: Instant::now(),
            });
        }
        Ok(())
    }

    /// Starts requests for `length`, and waits for the last replies.
    pub fn run(&mut self, length: Duration) -> Result<Run> {
        let mut latencies = Histogram::new_with_max(PATIENCE.as_nanos() as u64, 3)?;
        let mut events = Events::with_capacity(self.connections.len());
        let (start, mut in_flight) = (Instant::now(), self.connections.len());
        for connection in &mut self.connections {
            self.serial += 1;
            connection.send(self.serial)?;
        }
        while in_flight != 0 {
            match self.poll.poll(&mut events, Some(PATIENCE)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            ensure!(!events.is_empty(), "the server has stopped answering");
            for event in &events {
                let connection = &mut self.connections[event.token().0];
                if !connection.receive()? {
                    continue;
                }
                let now = Instant::now();
                latencies.saturating_record((now - connection.sent_at).as_nanos() as u64);
                if now - start < length {
                    self.serial += 1;
                    connection.send(self.serial)?;
                } else {
                    in_flight -= 1;
                }
            }
        }
        Ok(Run {
            elapsed: start.elapsed(),
            latencies,
        })
    }
}
