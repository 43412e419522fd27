//! The host's files that are a guest's standard input, output and error.

use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use crate::output::{self, STDOUT};
use crate::terminal::Terminal;

/// What `rel4_console` reads and writes.
#[derive(Default)]
pub struct Streams {
    /// It is read only when the guest asks for input. Without it, the input is empty.
    pub input: Option<OwnedFd>,
    /// The standard output and error. Without them, both arrive as [`Event::Output`](crate::Event),
    /// among the serial console's text.
    pub output: Option<[OwnedFd; 2]>,
    /// Whether `--until` needs a copy of what goes to `output`.
    pub(crate) is_watched: bool,
}

impl Streams {
    /// Those with these files.
    pub fn new(input: Option<OwnedFd>, stdout: OwnedFd, stderr: OwnedFd) -> Self {
        Self {
            input,
            output: Some([stdout, stderr]),
            is_watched: false,
        }
    }

    /// The tool's own.
    pub(crate) fn inherited() -> io::Result<Self> {
        let own = |file: BorrowedFd| file.try_clone_to_owned();
        Ok(Self::new(
            Some(own(io::stdin().as_fd())?),
            own(io::stdout().as_fd())?,
            own(io::stderr().as_fd())?,
        ))
    }

    /// The terminal, if both the input and the standard output are one.
    pub(crate) fn terminal(&self) -> io::Result<Option<Arc<Terminal>>> {
        match (&self.input, &self.output) {
            (Some(input), Some(output)) if input.is_terminal() && output[STDOUT].is_terminal() => {
                Ok(Some(Arc::new(Terminal::new(input.try_clone()?)?)))
            }
            _ => Ok(None),
        }
    }
}

/// The tool's standard error, for the serial console of a guest that has the standard output to itself.
pub struct Diagnostics {
    file: OwnedFd,
    terminal: Option<Arc<Terminal>>,
}

impl Diagnostics {
    pub fn new(terminal: Option<Arc<Terminal>>) -> io::Result<Self> {
        let file = io::stderr().as_fd().try_clone_to_owned()?;
        let terminal = terminal.filter(|_| file.is_terminal());
        Ok(Self { file, terminal })
    }
}

impl Write for Diagnostics {
    /// It never fails, since the guest's own output may still have a reader.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_raw = self.terminal.as_deref().is_some_and(Terminal::is_raw);
        let newline: &[u8] = if is_raw { b"\r\n" } else { b"\n" };
        let text = Vec::from_iter(bytes.split(|&byte| byte == b'\n')).join(newline);
        _ = output::write_all(&self.file, &text);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
