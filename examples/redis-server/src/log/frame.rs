//! The headers of the file and of each record. All numbers are little-endian.

use crate::data::Time;
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The format that this program writes.
pub const VERSION: u32 = 1;
pub(super) const MAGIC: [u8; 8] = *b"rel4-kv\n";

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct FileHeader {
    pub magic: [u8; 8],
    pub version: U32,
    /// Each compaction adds one, so that a record of an earlier file never passes for one of this.
    pub generation: U32,
    checksum: U32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct RecordHeader {
    /// Where it is in the file. A copy of a log that a client has stored has the wrong offsets.
    pub offset: U64,
    pub generation: U32,
    pub time: I64,
    pub body_length: U32,
    pub body_checksum: U32,
    checksum: U32,
}

const _: () = assert!(size_of::<FileHeader>() == 20 && size_of::<RecordHeader>() == 32);

/// That of all of a header but its last field.
fn checksum(header: &(impl IntoBytes + Immutable)) -> U32 {
    let bytes = header.as_bytes();
    crc32fast::hash(&bytes[..bytes.len() - size_of::<U32>()]).into()
}

/// The first bytes of a log.
pub fn file_header(generation: u32) -> [u8; size_of::<FileHeader>()] {
    let mut header = FileHeader {
        magic: MAGIC,
        version: VERSION.into(),
        generation: generation.into(),
        checksum: U32::ZERO,
    };
    header.checksum = checksum(&header);
    zerocopy::transmute!(header)
}

impl FileHeader {
    pub fn is_intact(&self) -> bool {
        self.checksum == checksum(self)
    }
}

impl RecordHeader {
    pub fn new(generation: u32, offset: u64, time: Time, body: &[u8]) -> Self {
        let length = u32::try_from(body.len()).expect("a record is smaller than the heap");
        let mut header = Self {
            offset: offset.into(),
            generation: generation.into(),
            time: time.into(),
            body_length: length.into(),
            body_checksum: crc32fast::hash(body).into(),
            checksum: U32::ZERO,
        };
        header.checksum = checksum(&header);
        header
    }

    /// The header at the start of `bytes`, if it is intact and was written to this place.
    pub fn find(bytes: &[u8], generation: u32, offset: u64) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        let is_in_place = header.offset == offset && header.generation == generation;
        (is_in_place && header.checksum == checksum(&header)).then_some(header)
    }
}
