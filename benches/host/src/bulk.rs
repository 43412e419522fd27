//! The bulk load: one connection that sends as fast as the server echoes, with every byte checked.

use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use rel4_network_tests::{Address, PATIENCE};

use crate::row::{Figures, Key};

/// The most in one read or write, and what counts as one operation.
const BLOCK: usize = 64 << 10;
/// The most bytes that have been sent and have not come back.
const IN_FLIGHT: usize = 4 * BLOCK;
/// The bytes repeat after this many, a prime, so that no lost or repeated segment goes unseen.
const PERIOD: usize = 524_287;

/// The key of the bulk row that goes with this one.
pub fn key(key: Key) -> Key {
    Key {
        block_bytes: Some(BLOCK),
        ..key
    }
}

/// Warms up for a quarter of `length`, and then measures.
pub fn measure(server: Address, length: Duration) -> Result<Figures> {
    let stream = server.connect()?;
    stream.set_nonblocking(true)?;
    let mut stream = TcpStream::from_std(stream);
    let mut poll = Poll::new()?;
    (poll.registry()).register(
        &mut stream,
        Token(0),
        Interest::READABLE | Interest::WRITABLE,
    )?;
    let mut pattern = vec![0; PERIOD];
    fastrand::fill(&mut pattern);
    pattern.extend_from_within(..BLOCK);

    transfer(&mut stream, &mut poll, &pattern, length / 4)?;
    let start = Instant::now();
    let bytes = transfer(&mut stream, &mut poll, &pattern, length)?;
    Ok(Figures {
        ns_per_op: Some(start.elapsed().as_nanos() as f64 * BLOCK as f64 / bytes as f64),
        ..Figures::default()
    })
}

/// Sends for `length`, waits for the last bytes, and returns how many there were.
fn transfer(
    stream: &mut TcpStream,
    poll: &mut Poll,
    pattern: &[u8],
    length: Duration,
) -> Result<usize> {
    let (start, mut sent, mut echoed) = (Instant::now(), 0, 0);
    let (mut bytes, mut events) = (vec![0; BLOCK], Events::with_capacity(1));
    loop {
        let is_over = start.elapsed() >= length;
        if is_over && echoed == sent {
            return Ok(echoed);
        }
        let room = if is_over {
            0
        } else {
            BLOCK.min(IN_FLIGHT + echoed - sent)
        };
        let written = match room {
            0 => None,
            _ => unless_blocked(stream.write(&pattern[sent % PERIOD..][..room]))?,
        };
        sent += written.unwrap_or(0);
        match unless_blocked(stream.read(&mut bytes))? {
            Some(0) => bail!("the server closed the connection"),
            Some(count) => {
                let is_right = echoed + count <= sent
                    && pattern[echoed % PERIOD..].starts_with(&bytes[..count]);
                ensure!(is_right, "the echo differs from what was sent");
                echoed += count;
            }
            None if written.is_some() => {}
            None => match poll.poll(&mut events, Some(PATIENCE)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                polled => ensure!(
                    polled.map(|()| !events.is_empty())?,
                    "the server has stopped answering"
                ),
            },
        }
    }
}

fn unless_blocked(outcome: std::io::Result<usize>) -> Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}
