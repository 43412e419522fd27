//! The application's operations on a pipe, for async and blocking sockets alike. None of them waits.

use crate::protocol::{Announcement, Endpoints, Flags, MAX_BACKLOG, Open};
use crate::window::Pipe;
use crate::{Error, Result};
use core::net::SocketAddr;
use core::task::Poll;

pub fn listener(local: SocketAddr, backlog: usize) -> Result<Open> {
    match backlog {
        1..=MAX_BACKLOG => Ok(Open::Listener { local, backlog }),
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

pub fn ready_if(condition: bool) -> Poll<Result<()>> {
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

pub fn accept(pipe: &Pipe) -> Poll<Result<(Pipe, Endpoints)>> {
    let Some(id) = pipe.read_record::<Announcement>() else {
        return Poll::Pending;
    };
    let accepted = Pipe::new(pipe.window(), id.into());
    let endpoints = accepted.read_record().ok_or(Error::Reset)?;
    Poll::Ready(Ok((accepted, endpoints)))
}

pub fn read(pipe: &Pipe, bytes: &mut [u8]) -> Poll<Result<usize>> {
    receive(pipe, bytes, Pipe::read)
}

pub fn peek(pipe: &Pipe, bytes: &mut [u8]) -> Poll<Result<usize>> {
    receive(pipe, bytes, Pipe::peek)
}

#[inline(always)]
fn receive(
    pipe: &Pipe,
    bytes: &mut [u8],
    copy: impl FnOnce(&Pipe, &mut [u8]) -> usize,
) -> Poll<Result<usize>> {
    // The flags first: the bytes that came before them are then there to read.
    let flags = pipe.peer_flags();
    match copy(pipe, bytes) {
        0 if bytes.is_empty() || flags.contains(Flags::FINISHED) => Poll::Ready(Ok(0)),
        0 if flags.contains(Flags::ENDED) => Poll::Ready(check(flags).and(Err(Error::Reset))),
        0 => Poll::Pending,
        count => Poll::Ready(Ok(count)),
    }
}

/// Ready when a read would not wait.
pub fn readable(pipe: &Pipe) -> Poll<Result<()>> {
    ready_if(pipe.readable() != 0 || pipe.peer_flags().contains(Flags::ENDED))
}

/// Ready when a write would not wait.
pub fn writable(pipe: &Pipe) -> Poll<Result<()>> {
    let fails = check(pipe.peer_flags()).is_err() || pipe.flags().contains(Flags::FINISHED);
    ready_if(fails || pipe.room() != 0)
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
