//! Answers a guest's requests for input, as `rel4_sys::tool::input` describes.
//!
//! A terminal's settings are never changed, so the host edits and echoes lines, and handles Ctrl-C.

use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use rel4_sys::tool::input::{Reply, Request};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use zerocopy::{FromZeros, IntoBytes};

const MAX_READ: usize = 64 << 10;
/// No event tells a job that it has come to the foreground.
const BACKGROUND_RETRY: Duration = Duration::from_millis(100);

/// Serves `source` to the guest, until QEMU closes its end. Without one, the input is empty.
pub fn serve(guest: UnixStream, source: Option<OwnedFd>) {
    thread::spawn(move || {
        // A read in the background then fails, where it would have stopped the tool.
        SigSet::from(Signal::SIGTTIN).thread_block()?;
        answer_requests(&guest, source.as_ref())
    });
}

fn answer_requests(mut guest: &UnixStream, source: Option<&OwnedFd>) -> io::Result<()> {
    let mut buffer = vec![0; MAX_READ];
    loop {
        let mut request = Request::new_zeroed();
        guest.read_exact(request.as_mut_bytes())?;
        let buffer = &mut buffer[..MAX_READ.min(request.argument.get() as usize)];
        let outcome = match source {
            _ if request.command != Request::READ => Err(io::Error::other(
                "the program makes a request that this tool is too old for",
            )),
            Some(source) => read(source, buffer, guest),
            None => Ok(0),
        };
        let (reply, bytes) = match outcome {
            Ok(count) => (Reply((count as u32).into()), &buffer[..count]),
            Err(error) => {
                eprintln!("warning: cannot read the standard input: {error}");
                (Reply::FAILED, &[][..])
            }
        };
        guest.write_all(&[reply.as_bytes(), bytes].concat())?;
    }
}

/// Waits for input. It reads nothing once QEMU has ended, since that would be lost.
fn read(source: &OwnedFd, buffer: &mut [u8], guest: &UnixStream) -> io::Result<usize> {
    loop {
        let mut sources = [
            PollFd::new(source, PollFlags::IN),
            PollFd::new(guest, PollFlags::empty()),
        ];
        retry_on_intr(|| poll(&mut sources, None))?;
        if !sources[1].revents().is_empty() {
            return Ok(0);
        }
        match rustix::io::read(source, &mut *buffer) {
            Err(Errno::INTR | Errno::AGAIN) => {}
            Err(Errno::IO) if source.is_terminal() => thread::sleep(BACKGROUND_RETRY),
            // `nohup` opens the input for writing only, to say that there is none.
            Err(Errno::BADF) => return Ok(0),
            result => return Ok(result?),
        }
    }
}
