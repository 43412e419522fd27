//! An open file.

use crate::connection::Handle;
use crate::error::fail;
use crate::protocol::MAX_TRANSFER;
use crate::{Attributes, Error, Metadata, Permissions, Result, SeekFrom};
use alloc::vec::Vec;
use rel4::time::SystemTime;

/// An open file, and a position in it. Dropping it closes the file.
///
/// It has no buffer: a finished write is with the server, where every process sees it. The methods that
/// take an offset leave the position alone, so many tasks can use them at once.
#[derive(Debug)]
pub struct File {
    handle: Handle,
    position: u64,
}

impl File {
    pub(crate) fn new(handle: Handle) -> Self {
        Self {
            handle,
            position: 0,
        }
    }

    /// Reads from `offset`, and returns the count. The buffer is full unless the file ends first.
    pub async fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.handle.read_at(buffer, offset).await
    }

    /// Fills the buffer from `offset`, or gives [`Error::UnexpectedEof`].
    pub async fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        match self.read_at(buffer, offset).await? == buffer.len() {
            true => Ok(()),
            false => Err(Error::UnexpectedEof),
        }
    }

    /// Writes all the bytes at `offset`, or at the end of a file that appends. A gap before them reads as
    /// zeros. After an error, a first part may have been written.
    pub async fn write_all_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.handle.write_all_at(bytes, offset).await
    }

    /// Reads from the position, and returns the count. The buffer is full unless the file ends first.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = self.read_at(buffer, self.position).await?;
        self.position += count as u64;
        Ok(count)
    }

    /// Fills the buffer from the position, or gives [`Error::UnexpectedEof`] and stays there.
    pub async fn read_exact(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.read_exact_at(buffer, self.position).await?;
        self.position += buffer.len() as u64;
        Ok(())
    }

    /// Appends the rest of the file to `bytes`, and returns the count.
    pub async fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> Result<usize> {
        let before = bytes.len();
        loop {
            let part = self.handle.fetch(self.position, MAX_TRANSFER).await?;
            let is_last = part.len() < MAX_TRANSFER;
            // Room for all of a long file at once, since doubling would take up to three times as much.
            if !is_last && bytes.len() == before {
                let rest = self.metadata().await?.len().saturating_sub(self.position);
                (bytes.try_reserve_exact(rest as usize)).map_err(|_| Error::OUT_OF_MEMORY)?;
            }
            (bytes.try_reserve(part.len())).map_err(|_| Error::OUT_OF_MEMORY)?;
            bytes.extend_from_slice(&part);
            self.position += part.len() as u64;
            if is_last {
                return Ok(bytes.len() - before);
            }
        }
    }

    /// Writes up to 124 KiB at the position, and returns the count. In a file that appends they go to
    /// the end, in one piece.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let (count, end) = self.handle.store(bytes, self.position).await?;
        self.position = end;
        Ok(count)
    }

    /// Writes all the bytes at the position. After an error, a first part may have been written.
    pub async fn write_all(&mut self, mut bytes: &[u8]) -> Result<()> {
        loop {
            bytes = &bytes[self.write(bytes).await?..];
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    /// Sets the position, which may lie past the end, and returns it.
    pub async fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        rel4::task::consume_budget().await;
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(distance) => self.metadata().await?.len().checked_add_signed(distance),
        };
        let Some(position) = position else {
            return fail(Error::invalid("a position in a file is from 0 to 2^64 - 1")).await;
        };
        self.position = position;
        Ok(position)
    }

    /// Shortens the file, or lengthens it with zeros. The position stays.
    pub async fn set_len(&self, length: u64) -> Result<()> {
        self.handle.set_len(length).await
    }

    /// The file's metadata.
    pub async fn metadata(&self) -> Result<Metadata> {
        self.handle.metadata().await
    }

    /// Sets its permission bits.
    pub async fn set_permissions(&self, permissions: Permissions) -> Result<()> {
        self.handle
            .set_attributes(Attributes::of_permissions(permissions))
            .await
    }

    /// Sets the time of its last change.
    pub async fn set_modified(&self, time: SystemTime) -> Result<()> {
        let attributes = Attributes {
            modified: Some(time),
            ..Attributes::default()
        };
        self.handle.set_attributes(attributes).await
    }

    /// Waits until every finished change to the file system is on the disk: this file's contents, its
    /// name, and all else. Calls that overlap share a flush.
    pub async fn sync_all(&self) -> Result<()> {
        self.handle.calls().sync(self.handle.id).await?
    }

    /// The same as [`sync_all`](Self::sync_all).
    pub async fn sync_data(&self) -> Result<()> {
        self.sync_all().await
    }
}

impl embedded_io_async::ErrorType for File {
    type Error = Error;
}

impl embedded_io_async::Read for File {
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        Self::read(self, buffer).await
    }
}

impl embedded_io_async::Write for File {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        Self::write(self, bytes).await
    }

    /// There is no buffer to flush. [`File::sync_all`] waits for the disk.
    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl embedded_io_async::Seek for File {
    async fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        Self::seek(self, to).await
    }
}
