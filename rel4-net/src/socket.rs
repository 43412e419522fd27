//! The application's operations on a pipe, for async and blocking sockets alike. None of them waits.

use crate::protocol::{Flags, MAX_BACKLOG, Open, Record};
use crate::window::Pipe;
use crate::{Error, Result};
use core::net::SocketAddrV4;
use core::task::Poll;

pub fn listener(port: u16, backlog: usize) -> Result<Open> {
    match backlog {
        1..=MAX_BACKLOG => Ok(Open::Listener { port, backlog }),
        _ => Err(Error::invalid("a backlog is from 1 to 128")),
    }
}

fn check(flags: Flags) -> Result<()> {
    match flags & Flags::FAILED {
        failure if failure.is_empty() => Ok(()),
        Flags::REFUSED => Err(Error::Refused),
        Flags::TIMED_OUT => Err(Error::TimedOut),
        _ => Err(Error::Reset),
    }
}

fn ready_if(condition: bool) -> Poll<Result<()>> {
    match condition {
        true => Poll::Ready(Ok(())),
        false => Poll::Pending,
    }
}

pub fn connected(pipe: &Pipe) -> Poll<Result<()>> {
    let flags = pipe.peer_flags();
    if !flags.contains(Flags::CONNECTED) {
        check(flags)?;
    }
    ready_if(flags.contains(Flags::CONNECTED))
}

pub fn accept(pipe: &Pipe) -> Poll<Result<(Pipe, SocketAddrV4)>> {
    pipe.peek_record().map_or(Poll::Pending, |record| {
        pipe.skip(Record::BYTES);
        let accepted = Pipe::new(pipe.window(), record.value());
        Poll::Ready(Ok((accepted, record.peer())))
    })
}

pub fn read(pipe: &Pipe, bytes: &mut [u8]) -> Poll<Result<usize>> {
    // The flags first: the bytes that came before them are then there to read.
    let flags = pipe.peer_flags();
    match pipe.read(bytes) {
        0 if bytes.is_empty() || flags.contains(Flags::FINISHED) => Poll::Ready(Ok(0)),
        0 if flags.contains(Flags::ENDED) => Poll::Ready(check(flags).and(Err(Error::Reset))),
        0 => Poll::Pending,
        count => Poll::Ready(Ok(count)),
    }
}

pub fn write(pipe: &Pipe, bytes: &[u8]) -> Poll<Result<usize>> {
    check(pipe.peer_flags())?;
    if pipe.flags().contains(Flags::FINISHED) {
        return Poll::Ready(Err(Error::ShutDown));
    }
    let count = pipe.write(bytes);
    ready_if(count != 0 || bytes.is_empty()).map_ok(|()| count)
}

pub fn flush(pipe: &Pipe) -> Poll<Result<()>> {
    check(pipe.peer_flags())?;
    ready_if(pipe.unread() == 0)
}
