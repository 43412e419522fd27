//! A program that has been started, and the pipes to it.

use super::{Error, Linux, Result};
use crate::abi::SIGKILL;
use crate::file::File;
use crate::process::table;
use crate::server::console::{read_some, write_all};
use crate::streams::pipe;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::fmt;
use rel4::sync::{mpsc, oneshot};

/// The most bytes in one message between the threads, and the messages that can wait.
const PIECE: usize = 16 << 10;
const PIECES: usize = 4;

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExitStatus(i32);

impl ExitStatus {
    /// Whether it exited with 0.
    pub fn success(self) -> bool {
        self.0 == 0
    }

    /// What it exited with, unless a signal killed it.
    pub fn code(self) -> Option<u8> {
        self.signal().is_none().then_some((self.0 >> 8) as u8)
    }

    /// The signal that killed it.
    pub fn signal(self) -> Option<u8> {
        Some(self.0 as u8 & 0x7f).filter(|&signal| signal != 0)
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.signal() {
            Some(signal) => write!(f, "killed by the signal {signal}"),
            None => write!(f, "exited with {}", self.0 >> 8),
        }
    }
}

/// A Linux process. Dropping it closes its pipes, and lets it run on.
pub struct Child {
    /// Its standard input, if that is [piped](super::Stdio::piped).
    pub stdin: Option<ChildInput>,
    /// Its standard output, likewise.
    pub stdout: Option<ChildOutput>,
    /// Its standard error, likewise.
    pub stderr: Option<ChildOutput>,
    linux: Linux,
    id: u32,
    ending: oneshot::Receiver<i32>,
    status: Option<ExitStatus>,
}

impl Child {
    pub(super) fn new(linux: Linux, id: u32, ending: oneshot::Receiver<i32>) -> Self {
        Self {
            stdin: None,
            stdout: None,
            stderr: None,
            linux,
            id,
            ending,
            status: None,
        }
    }

    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Closes its piped input, and waits until it has ended. Dropping the future loses nothing.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.stdin = None;
        let status = match self.status {
            Some(status) => status,
            None => ExitStatus((&mut self.ending).await.or(Err(Error::ShutDown))?),
        };
        Ok(*self.status.insert(status))
    }

    /// Sends it SIGKILL, unless it has ended.
    pub async fn kill(&self) -> Result<()> {
        let (id, has_ended) = (self.id, self.status.is_some());
        let kill = async move || {
            _ = table::process(id).map(|process| (!has_ended).then(|| process.signal(SIGKILL)))
        };
        self.linux.run(false, kill).await
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Child({})", self.id)
    }
}

/// The writing end of a pipe. Dropping it ends the program's input, after what was written.
pub struct ChildInput(mpsc::Sender<Vec<u8>>);

impl ChildInput {
    /// Waits for room as it goes. If the future is dropped, a first part may have been written.
    pub async fn write_all(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PIECE) {
            self.0.send(piece.into()).await.or(Err(Error::BrokenPipe))?;
        }
        Ok(())
    }
}

/// The reading end of a pipe. Once it is dropped, the program's writes come to fail with `EPIPE`.
pub struct ChildOutput {
    pieces: mpsc::Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl ChildOutput {
    /// Waits for some bytes, and returns how many it stored: 0 at the end. Dropping the future loses none.
    pub async fn read(&mut self, buffer: &mut [u8]) -> usize {
        if self.unread.is_empty() && !buffer.is_empty() {
            self.unread = self.pieces.recv().await.unwrap_or_default();
        }
        let count = buffer.len().min(self.unread.len());
        buffer[..count].copy_from_slice(self.unread.drain(..count).as_slice());
        count
    }

    /// The rest, once every process has closed the pipe. Dropping the future loses none of it.
    pub async fn read_to_end(&mut self) -> Vec<u8> {
        while let Some(piece) = self.pieces.recv().await {
            self.unread.extend(piece);
        }
        core::mem::take(&mut self.unread)
    }
}

/// On the server's thread: a pipe, with the end for a program.
pub(super) fn input_pipe() -> (ChildInput, Rc<File>) {
    let ([read_end, write_end], (sender, mut pieces)) = (
        pipe::pair(&Default::default(), 0),
        mpsc::channel::<Vec<u8>>(PIECES),
    );
    rel4::spawn(async move {
        while let (Some(mut piece), Some(pipe)) = (pieces.recv().await, write_end.stream())
            && write_all(&**pipe, &mut piece).await.is_ok()
        {}
    });
    (ChildInput(sender), read_end)
}

pub(super) fn output_pipe() -> (ChildOutput, Rc<File>) {
    let ([read_end, write_end], (sender, pieces)) =
        (pipe::pair(&Default::default(), 0), mpsc::channel(PIECES));
    rel4::spawn(async move {
        while let Some(pipe) = read_end.stream()
            && let Some(piece) = read_some(&**pipe)
                .await
                .ok()
                .filter(|piece| !piece.is_empty())
            && sender.send(piece).await.is_ok()
        {}
    });
    (
        ChildOutput {
            pieces,
            unread: Vec::new(),
        },
        write_end,
    )
}
