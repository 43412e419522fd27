//! U-Boot's legacy image format, which is Microkit's default on RISC-V.

use anyhow::{Context, Result, ensure};
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAGIC: &[u8] = b"\x27\x05\x19\x56";
const NAME: &[u8] = b"seL4 Microkit\0";
const TRUNCATED: &str = "the image is truncated";

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    /// Of this header, with 0 here.
    checksum: U32,
    time: U32,
    payload_size: U32,
    addresses: [U32; 2],
    payload_checksum: U32,
    kind: [u8; 4],
    name: [u8; 32],
}

/// What follows the header, checked against it.
pub fn payload(file: &[u8]) -> Result<&[u8]> {
    let (mut header, rest) = Header::read_from_prefix(file).ok().context(TRUNCATED)?;
    let checksum = std::mem::take(&mut header.checksum);
    ensure!(
        checksum == crc32fast::hash(header.as_bytes()),
        "the image is damaged: its header has the wrong checksum"
    );
    ensure!(
        header.name.starts_with(NAME),
        "the file is a U-Boot image, but not one of Microkit"
    );
    let payload = rest.get(..header.payload_size.get() as usize);
    let payload = payload.context(TRUNCATED)?;
    ensure!(
        header.payload_checksum == crc32fast::hash(payload),
        "the image is damaged: its contents have the wrong checksum"
    );
    Ok(payload)
}
