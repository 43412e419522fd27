//! Answers a guest's requests for input, as `rel4_sys::tool::input` describes.
//!
//! The source is read only on request. A raw terminal is the exception: Ctrl-C cannot end the run
//! there, so the tool reads ahead to see the escape, also when the guest is stuck.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use rel4_sys::tool::input::{Reply, Request};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use zerocopy::{FromZeros, IntoBytes};

use crate::terminal::{Mode, Terminal};

const MAX_READ: usize = 64 << 10;
/// No event tells a job that it has come to the foreground.
const BACKGROUND_RETRY: Duration = Duration::from_millis(100);

/// Ctrl-], this many times in a row, interrupts the tool. No key has to be held back for that.
const ESCAPE_KEY: u8 = 0x1d;
const ESCAPE_PRESSES: usize = 3;

pub const UNKNOWN_REQUEST: &str = "the program makes a request that this tool is too old for";

/// Serves `source` to the guest, until QEMU closes its end. Without one, the input is empty.
pub fn serve(guest: UnixStream, source: Option<OwnedFd>, terminal: Option<Arc<Terminal>>) {
    let mut server = Server {
        guest,
        source,
        terminal,
        wanted: None,
        unsent: VecDeque::new(),
        failure: None,
        escape_presses: 0,
    };
    thread::spawn(move || -> io::Result<()> {
        // A read in the background then fails, where it would have stopped the tool.
        SigSet::from(Signal::SIGTTIN).thread_block()?;
        let mut buffer = vec![0; MAX_READ];
        loop {
            server.wait(&mut buffer)?;
            server.answer()?;
        }
    });
}

struct Server {
    guest: UnixStream,
    /// `None` after its end.
    source: Option<OwnedFd>,
    terminal: Option<Arc<Terminal>>,
    /// The most bytes that the guest is waiting for.
    wanted: Option<usize>,
    unsent: VecDeque<u8>,
    /// It is the answer once `unsent` is empty.
    failure: Option<io::Error>,
    escape_presses: usize,
}

impl Server {
    /// Handles one request, change of mode or read of the source.
    fn wait(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        // A terminal that is gone fails the read too.
        let mode = (self.terminal.as_ref()).and_then(|terminal| terminal.update().ok());
        let is_raw = mode == Some(Mode::Raw);
        let length = if is_raw { Some(MAX_READ) } else { self.wanted };
        let changes = self.terminal.as_deref().map(Terminal::changes);
        let source = self.source.as_ref().zip(length);

        let mut watched = vec![PollFd::new(&self.guest, PollFlags::IN)];
        watched.extend(changes.map(|changes| PollFd::new(changes, PollFlags::IN)));
        watched.extend(source.map(|(source, _)| PollFd::new(source, PollFlags::IN)));
        let retry = Timespec::try_from(BACKGROUND_RETRY).ok();
        let retry = retry.filter(|_| mode == Some(Mode::Deferred));
        retry_on_intr(|| poll(&mut watched, retry.as_ref()))?;
        let ready = watched.iter().position(|own| !own.revents().is_empty());

        match (ready, changes, source) {
            // This comes first, since what is read after QEMU has ended would be lost.
            (Some(0), _, _) => self.take_request(),
            (Some(1), Some(mut changes), _) => changes.read(buffer).map(drop),
            (Some(_), _, Some((source, length))) => {
                match rustix::io::read(source, &mut buffer[..length]) {
                    Err(Errno::INTR | Errno::AGAIN) => {}
                    Err(Errno::IO) if source.is_terminal() => thread::sleep(BACKGROUND_RETRY),
                    // `nohup` opens the input for writing only, to say that there is none.
                    Ok(0) | Err(Errno::BADF) => self.source = None,
                    Err(error) => (self.source, self.failure) = (None, Some(error.into())),
                    Ok(count) if is_raw => self.take_keys(&buffer[..count])?,
                    Ok(count) => self.unsent.extend(&buffer[..count]),
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn take_request(&mut self) -> io::Result<()> {
        let mut request = Request::new_zeroed();
        self.guest.read_exact(request.as_mut_bytes())?;
        if request.command != Request::READ {
            return self.refuse(io::Error::other(UNKNOWN_REQUEST));
        }
        self.wanted = Some(MAX_READ.min(request.argument.get() as usize));
        Ok(())
    }

    fn take_keys(&mut self, keys: &[u8]) -> io::Result<()> {
        for &key in keys {
            self.escape_presses = match key {
                ESCAPE_KEY => self.escape_presses + 1,
                _ => 0,
            };
            if self.escape_presses == ESCAPE_PRESSES {
                signal_hook::low_level::raise(signal_hook::consts::SIGINT)?;
                return Err(io::ErrorKind::Interrupted.into());
            }
        }
        self.unsent.extend(keys);
        Ok(())
    }

    /// Replies to the guest's request, if there is one and something to say.
    fn answer(&mut self) -> io::Result<()> {
        let can_answer = !self.unsent.is_empty() || self.source.is_none();
        let Some(wanted) = self.wanted.take_if(|_| can_answer) else {
            return Ok(());
        };
        if let Some(error) = self.failure.take_if(|_| self.unsent.is_empty()) {
            return self.refuse(error);
        }
        let count = wanted.min(self.unsent.len());
        let reply = Reply((count as u32).into());
        let message = [reply.as_bytes(), &self.unsent.make_contiguous()[..count]].concat();
        self.unsent.drain(..count);
        self.guest.write_all(&message)
    }

    fn refuse(&mut self, error: io::Error) -> io::Result<()> {
        eprintln!("warning: cannot read the standard input: {error}");
        self.guest.write_all(Reply::FAILED.as_bytes())
    }
}
