//! The operations on a file's contents and metadata, which a `File` and a `Node` share.

use crate::connection::Handle;
use crate::protocol::MAX_TRANSFER;
use crate::{Attributes, Metadata, Result};
use alloc::vec::Vec;

impl Handle {
    pub async fn fetch(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = self.calls().read(self.id, offset, length).await??;
        bytes.truncate(length);
        Ok(bytes)
    }

    /// Returns how many bytes it wrote, and the offset after them.
    pub async fn store(&self, bytes: &[u8], offset: u64) -> Result<(usize, u64)> {
        let bytes = &bytes[..bytes.len().min(MAX_TRANSFER)];
        let end = self.calls().write(self.id, offset, bytes).await??;
        Ok((bytes.len(), end))
    }

    pub async fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let mut count = 0;
        loop {
            let wanted = MAX_TRANSFER.min(buffer.len() - count);
            let bytes = self.fetch(offset + count as u64, wanted).await?;
            buffer[count..][..bytes.len()].copy_from_slice(&bytes);
            count += bytes.len();
            if bytes.len() < wanted || count == buffer.len() {
                return Ok(count);
            }
        }
    }

    pub async fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> Result<()> {
        loop {
            let (count, end) = self.store(bytes, offset).await?;
            (bytes, offset) = (&bytes[count..], end);
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    pub async fn set_len(&self, length: u64) -> Result<()> {
        self.calls().set_len(self.id, length).await?
    }

    pub async fn metadata(&self) -> Result<Metadata> {
        self.calls().metadata(self.id).await?
    }

    pub async fn set_attributes(&self, attributes: Attributes) -> Result<()> {
        self.calls().set_attributes(self.id, attributes).await?
    }
}
