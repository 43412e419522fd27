//! Reading a log back, and telling a torn tail from damage.
//!
//! A record is written only after the one before it has been flushed. So a power cut can tear only
//! the last record, which nobody was told of. A bad record with another after it is damage.

use super::frame::{FileHeader, MAGIC, RecordHeader, VERSION};
use super::record::Decoder;
use crate::data::Keyspace;
use crate::{Error, heap};
use alloc::vec::Vec;
use embedded_io_async::Read;
use zerocopy::FromBytes;

const HEADER: usize = size_of::<RecordHeader>();
/// The least that is read at a time.
const READ_AHEAD: usize = 64 << 10;

/// What a log holds.
#[derive(Debug, PartialEq)]
pub struct Replayed {
    /// The data as of the last whole record.
    pub keyspace: Keyspace,
    /// That of the file's header.
    pub generation: u32,
    /// Where the last whole record ends. What follows is a torn tail, to be cut off.
    pub length: u64,
}

/// Why a log cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "the texts say it")]
pub enum ReplayError<E> {
    #[error("it is not a log of this server")]
    NotALog,
    #[error("it has version {0} of the format, and this server reads only version {VERSION}")]
    Version(u32),
    #[error("it is damaged at byte {0}")]
    Damaged(u64),
    #[error("its data does not fit in memory: raise --maxmemory")]
    OutOfMemory,
    #[error(transparent)]
    Io(#[from] E),
}

/// Reads a log from its start.
pub async fn replay<R: Read>(file: R) -> Result<Replayed, ReplayError<R::Error>> {
    let mut input = Input::new(file);
    let generation = read_file_header(&mut input).await?;
    let (mut keyspace, mut key) = (Keyspace::default(), None);
    loop {
        let offset = input.offset;
        let is_torn = match RecordHeader::find(input.peek(HEADER).await?, generation, offset) {
            None => !has_later_record(&mut input, generation).await?,
            Some(header) => {
                let end = HEADER + header.body_length.get() as usize;
                // One byte more shows whether this is the last record.
                let bytes = input.peek(end + 1).await?;
                let is_intact = |body: &&[u8]| header.body_checksum == crc32fast::hash(body);
                if let Some(body) = bytes.get(HEADER..end).filter(is_intact) {
                    keyspace.expire(header.time.get());
                    let (rest, key) = (body, &mut key);
                    apply(Decoder { rest, key }, &mut keyspace).map_err(|error| match error {
                        Error::OutOfMemory => ReplayError::OutOfMemory,
                        _ => ReplayError::Damaged(offset),
                    })?;
                    input.skip(end);
                    continue;
                }
                bytes.len() <= end
            }
        };
        return match is_torn {
            true => Ok(Replayed {
                keyspace,
                generation,
                length: offset,
            }),
            false => Err(ReplayError::Damaged(offset)),
        };
    }
}

/// Returns the generation. A file gets its name only once it is whole, so this is never torn.
async fn read_file_header<R: Read>(input: &mut Input<R>) -> Result<u32, ReplayError<R::Error>> {
    let bytes = input.peek(size_of::<FileHeader>()).await?;
    let header = match FileHeader::read_from_prefix(bytes) {
        Ok((header, _)) if header.magic == MAGIC => header,
        _ => return Err(ReplayError::NotALog),
    };
    if header.version != VERSION {
        return Err(ReplayError::Version(header.version.get()));
    }
    if !header.is_intact() {
        return Err(ReplayError::Damaged(0));
    }
    input.skip(size_of::<FileHeader>());
    Ok(header.generation.get())
}

fn apply(mut decoder: Decoder, keyspace: &mut Keyspace) -> crate::Result<()> {
    let mut count = 0_usize;
    while !decoder.rest.is_empty() {
        if count.is_multiple_of(heap::CHANGES_PER_CHECK) {
            heap::check_margin()?;
        }
        keyspace.apply(decoder.change()?)?;
        count += 1;
    }
    Ok(())
}

/// Looks for a record's header at every byte of the rest of the file.
async fn has_later_record<R: Read>(
    input: &mut Input<R>,
    generation: u32,
) -> Result<bool, ReplayError<R::Error>> {
    loop {
        let start = input.offset;
        let windows = input.peek(HEADER).await?.windows(HEADER);
        let count = windows.len();
        let is_header = |(bytes, offset)| RecordHeader::find(bytes, generation, offset).is_some();
        if count == 0 || windows.zip(start..).any(is_header) {
            return Ok(count != 0);
        }
        input.skip(count);
    }
}

/// A file with a buffer.
struct Input<R> {
    file: R,
    buffer: Vec<u8>,
    /// The bytes of the buffer that have been skipped.
    skipped: usize,
    /// Where in the file the rest of the buffer starts.
    offset: u64,
}

impl<R: Read> Input<R> {
    fn new(file: R) -> Self {
        Self {
            file,
            buffer: Vec::new(),
            skipped: 0,
            offset: 0,
        }
    }

    /// The next bytes: at least `count`, unless the file ends first.
    async fn peek(&mut self, count: usize) -> Result<&[u8], ReplayError<R::Error>> {
        if self.buffer.len() - self.skipped < count {
            self.buffer.drain(..core::mem::take(&mut self.skipped));
            let (mut filled, wanted) = (self.buffer.len(), count + READ_AHEAD);
            // A long record gets the memory that it needs and no more, and gives it back.
            self.buffer.shrink_to(wanted + READ_AHEAD);
            heap::reserve(&mut self.buffer, wanted - filled)
                .map_err(|_| ReplayError::OutOfMemory)?;
            self.buffer.resize(wanted, 0);
            while filled < count
                && let read @ 1.. = self.file.read(&mut self.buffer[filled..]).await?
            {
                filled += read;
            }
            self.buffer.truncate(filled);
        }
        Ok(&self.buffer[self.skipped..])
    }

    fn skip(&mut self, count: usize) {
        self.skipped += count;
        self.offset += count as u64;
    }
}
