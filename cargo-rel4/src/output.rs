//! Answers a guest's requests to write and to use the terminal, as `rel4_sys::tool::output` describes.

use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use rel4_sys::tool::input::{Reply, Request};
use rel4_sys::tool::output::{self, MAX_WRITE};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt;
use zerocopy::{FromZeros, IntoBytes};

use crate::input::UNKNOWN_REQUEST;
use crate::terminal::Terminal;

/// The index of a stream.
pub const STDOUT: usize = 0;
pub const STDERR: usize = 1;

/// The tool's end and QEMU's. QEMU drops what does not fit, so its end has room for several writes,
/// whatever the host's default is.
pub fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (own, qemus) = UnixStream::pair()?;
    sockopt::set_socket_send_buffer_size(&qemus, 4 * MAX_WRITE)?;
    Ok((own, qemus))
}

pub struct Server {
    pub guest: UnixStream,
    /// Where each stream goes. Without them, only the observer gets the bytes.
    pub files: Option<[OwnedFd; 2]>,
    pub terminal: Option<Arc<Terminal>>,
}

impl Server {
    /// Serves until QEMU closes its end. `observe` gets the stream and the bytes of each write, before
    /// the guest learns that it is done.
    pub fn start(self, observe: impl Fn(usize, &[u8]) + Send + 'static) {
        thread::spawn(move || self.answer_requests(observe));
    }

    fn answer_requests(&self, observe: impl Fn(usize, &[u8])) -> io::Result<()> {
        let mut guest = &self.guest;
        let mut buffer = vec![0; MAX_WRITE];
        loop {
            let mut request = Request::new_zeroed();
            guest.read_exact(request.as_mut_bytes())?;
            let argument = request.argument.get() as usize;
            let mut write = |stream| {
                guest.read_exact(&mut buffer[..argument])?;
                let written = self.write(stream, &buffer[..argument]);
                io::Result::Ok(written.inspect(|()| observe(stream, &buffer[..argument])))
            };
            let nothing = |()| Vec::new();
            let outcome = match request.command {
                output::WRITE_STDOUT if argument <= MAX_WRITE => write(STDOUT)?.map(nothing),
                output::WRITE_STDERR if argument <= MAX_WRITE => write(STDERR)?.map(nothing),
                output::TERMINAL => Ok(self.describe_terminal().unwrap_or_default()),
                output::SET_RAW => (self.terminal.as_ref())
                    .map_or(Ok(()), |terminal| terminal.set_raw(argument != 0))
                    .map(nothing),
                _ => Err(io::Error::other(UNKNOWN_REQUEST)),
            };
            let (reply, bytes) = match outcome {
                Ok(bytes) => (Reply((bytes.len() as u32).into()), bytes),
                Err(error) if is_closed(&error) => (Reply::CLOSED, Vec::new()),
                Err(error) => {
                    // `eprintln!` would panic if it is the standard error that has failed.
                    _ = writeln!(io::stderr(), "warning: cannot write the output: {error}");
                    (Reply::FAILED, Vec::new())
                }
            };
            guest.write_all(&[reply.as_bytes(), &bytes].concat())?;
        }
    }

    fn write(&self, stream: usize, bytes: &[u8]) -> io::Result<()> {
        (self.files.as_ref()).map_or(Ok(()), |files| write_all(&files[stream], bytes))
    }

    fn describe_terminal(&self) -> Option<Vec<u8>> {
        let files = self.files.as_ref().filter(|_| self.terminal.is_some())?;
        let size = rustix::termios::tcgetwinsize(&files[STDOUT]).ok()?;
        let terminal = output::Terminal {
            rows: size.ws_row.into(),
            columns: size.ws_col.into(),
            has_stderr: files[STDERR].is_terminal().into(),
        };
        Some(terminal.as_bytes().into())
    }
}

/// Unlike `Write::write_all`, it also waits for a file that its owner has made non-blocking.
pub fn write_all(file: &OwnedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::write(file, bytes)) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN) => {
                retry_on_intr(|| poll(&mut [PollFd::new(file, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn is_closed(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset};
    matches!(error.kind(), BrokenPipe | ConnectionReset)
}
