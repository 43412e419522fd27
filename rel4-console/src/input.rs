//! A reader of the console.

use crate::protocol::{Amount, ConsoleClient, Ending, Taken};
use crate::{Error, MAX_LINE, Result, SERVICE, server};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::pin::Pin;
use embedded_io_async::{BufRead, ErrorType, Read};
use rel4::task::consume_budget;

type Fetch = Pin<Box<dyn Future<Output = Result<Vec<u8>>>>>;

/// A reader of the console's input. It belongs to the thread that made it.
///
/// All readers share one input, and each byte goes to one of them. A reader takes only what it is asked
/// for, or for `fill_buf` the rest of the line, so another can go on where it stopped.
///
/// # Dropping a future
/// No byte is lost: the next read of this `Input` gets what the dropped one had taken.
pub struct Input {
    client: ConsoleClient,
    /// What has been taken from the server. The caller has had those before `start`.
    bytes: Vec<u8>,
    start: usize,
    /// It outlives a dropped read, since its reply may have bytes.
    fetch: Option<Fetch>,
}

impl Input {
    /// Makes a reader in the root. The first call starts the thread that serves all readers.
    pub async fn open() -> Result<Self> {
        server::start().await.map_err(|error| match error {
            rel4::Error::Denied => rel4::Error::InvalidInput(
                "only the root may open the console's input: a child uses `Input::connect`",
            ),
            error => error,
        })?;
        Self::connect().await
    }

    /// Makes a reader in a child that was started with `.uses(rel4_console::SERVICE)`. It waits until
    /// the root has called [`open`](Self::open).
    pub async fn connect() -> Result<Self> {
        Ok(Self {
            client: ConsoleClient::connect(SERVICE).await?,
            bytes: Vec::new(),
            start: 0,
            fetch: None,
        })
    }

    /// Waits for input, and returns how many bytes it put in `buffer`. That is 0 at the end of the input.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        consume_budget().await;
        if self.unread().is_empty() && !buffer.is_empty() {
            self.fetch(Amount::Bytes(buffer.len())).await?;
        }
        let count = buffer.len().min(self.unread().len());
        buffer[..count].copy_from_slice(&self.unread()[..count]);
        self.consume(count);
        Ok(count)
    }

    /// Appends the next line to `line`, with its newline if it has one, and returns its length in bytes.
    /// That is 0 at the end of the input. After an error, or if the future is dropped, `line` is unchanged.
    pub async fn read_line(&mut self, line: &mut String) -> Result<usize> {
        consume_budget().await;
        let mut length = 0;
        loop {
            let new = &self.unread()[length..];
            let newline = new.iter().position(|&byte| byte == b'\n');
            length += newline.map_or(new.len(), |index| index + 1);
            if length > MAX_LINE {
                return Err(Error::LineTooLong);
            }
            if newline.is_some() || self.fetch(Amount::Line).await? == 0 {
                break;
            }
        }
        let text = String::from_utf8(self.unread()[..length].into());
        self.consume(length);
        line.push_str(&text.map_err(Error::NotUtf8)?);
        Ok(length)
    }

    fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Adds to the unread bytes, and returns how many. That is 0 at the end of the input.
    async fn fetch(&mut self, amount: Amount) -> Result<usize> {
        let start = || Box::pin(take(self.client.clone(), amount)) as Fetch;
        let taken = self.fetch.get_or_insert_with(start).await;
        self.fetch = None;
        let taken = taken?;
        self.bytes.drain(..core::mem::take(&mut self.start));
        self.bytes.extend_from_slice(&taken);
        Ok(taken.len())
    }
}

async fn take(client: ConsoleClient, amount: Amount) -> Result<Vec<u8>> {
    loop {
        match client.take(amount).await? {
            Taken::Bytes(bytes) if bytes.is_empty() => client.wait().await??,
            Taken::Bytes(bytes) => return Ok(bytes),
            Taken::Ended(Ending::End) => return Ok(Vec::new()),
            Taken::Ended(Ending::Unreadable) => return Err(Error::Unreadable),
        }
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Input({} bytes unread)", self.unread().len())
    }
}

impl ErrorType for Input {
    type Error = Error;
}

impl Read for Input {
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        Input::read(self, buffer).await
    }
}

impl BufRead for Input {
    async fn fill_buf(&mut self) -> Result<&[u8]> {
        consume_budget().await;
        if self.unread().is_empty() {
            self.fetch(Amount::Line).await?;
        }
        Ok(self.unread())
    }

    fn consume(&mut self, count: usize) {
        self.start += count.min(self.unread().len());
    }
}
