//! The tool's standard output and error, and its terminal.

use crate::driver::{Driver, Port};
use crate::{Error, Result};
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use rel4::task::consume_budget;
use rel4_sys::tool::input::{Reply, Request};
use rel4_sys::tool::output::{self, MAX_WRITE};
use zerocopy::FromBytes;
use zerocopy::little_endian::U32;

/// Where the tool writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stream {
    /// Its standard output.
    Stdout,
    /// Its standard error, which `println!` and the log share.
    Stderr,
}

/// The terminal that is the tool's standard input and output.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Terminal {
    /// Its height in characters, or 0 if the host does not know it.
    pub rows: u16,
    /// Its width, likewise.
    pub columns: u16,
    /// Whether the standard error is a terminal too.
    pub has_stderr: bool,
}

/// The writer of the tool's standard output and error, which get any bytes unchanged.
///
/// In a program that can open one, `println!` and the log go to the standard error. There is one
/// `Output` at a time, in the root, and it belongs to the thread that opened it.
///
/// # Dropping a future
/// What has been sent to the tool still happens: for a write, that is some first part of the bytes. The
/// next call waits for it. An `Output` that is dropped before then cannot be opened again.
pub struct Output {
    // Before the claim, so that the device is reset before another can open it.
    driver: Driver,
    claim: Claim,
}

static IS_CLAIMED: AtomicBool = AtomicBool::new(false);

/// The right to drive the device.
struct Claim {
    is_permanent: bool,
}

impl Claim {
    fn take() -> rel4::Result<Self> {
        // Pairs with the store in `drop`.
        match IS_CLAIMED.swap(true, Acquire) {
            true => Err(rel4::Error::InvalidInput(
                "the console's output is open already, or was dropped in the middle of a call",
            )),
            false => Ok(Self {
                is_permanent: false,
            }),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        IS_CLAIMED.store(self.is_permanent, Release);
    }
}

impl Output {
    /// Opens it, on any thread of the root.
    pub async fn open() -> Result<Self> {
        consume_budget().await;
        let claim = Claim::take()?;
        let driver = (Driver::open(Port::output()).await).map_err(|error| match error {
            rel4::Error::Denied => {
                rel4::Error::InvalidInput("only the root may open the console's output")
            }
            error => error,
        })?;
        Ok(Self { driver, claim })
    }

    /// Returns when the tool has written all the bytes, so a slow reader on the host makes it wait.
    /// The error is [`Error::Closed`] once that reader has gone.
    pub async fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        consume_budget().await;
        let command = match stream {
            Stream::Stdout => output::WRITE_STDOUT,
            Stream::Stderr => output::WRITE_STDERR,
        };
        for piece in bytes.chunks(MAX_WRITE) {
            self.call(command, piece.len() as u32, piece).await?;
        }
        Ok(())
    }

    /// The terminal as it is now, if both the tool's standard input and its standard output are one.
    pub async fn terminal(&mut self) -> Result<Option<Terminal>> {
        let bytes = self.call(output::TERMINAL, 0, &[]).await?;
        let terminal = output::Terminal::read_from_prefix(&bytes).ok();
        Ok(terminal.map(|(terminal, _)| Terminal {
            rows: terminal.rows.get(),
            columns: terminal.columns.get(),
            has_stderr: terminal.has_stderr != 0,
        }))
    }

    /// Makes the [terminal](Self::terminal) raw, or restores it. Without one it does nothing.
    ///
    /// A raw terminal gives each key at once and echoes none, Ctrl-C is the byte 3, and `\n` does not
    /// return to the start of the line. The tool restores it when the run ends.
    pub async fn set_raw(&mut self, raw: bool) -> Result<()> {
        self.call(output::SET_RAW, raw.into(), &[]).await.map(drop)
    }

    async fn call(&mut self, command: U32, argument: u32, payload: &[u8]) -> Result<Vec<u8>> {
        if self.driver.is_asking() {
            // It is for a call that was dropped.
            self.driver.reply().await?;
        }
        let argument = argument.into();
        (self.driver.ask(Request { command, argument }, payload)).await?;
        match self.driver.reply().await? {
            (Reply::CLOSED, _) => Err(Error::Closed),
            (Reply::FAILED, _) => Err(Error::Unwritable),
            (_, bytes) => Ok(bytes),
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // The next driver could not tell whether the reply is still to come.
        self.claim.is_permanent = self.driver.is_asking();
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Output")
    }
}
