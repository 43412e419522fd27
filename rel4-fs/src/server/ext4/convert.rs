//! Between the types of `rsext4` and ours.

use super::features;
use crate::metadata::ModeType;
use crate::{Error, Metadata, Permissions, Result};
use alloc::vec::Vec;
use rel4::time::{Duration, SystemTime, UNIX_EPOCH};
use rsext4::{
    DeviceNumber, DirectoryCursor, DirectoryEntryType, ErrorContext, Ext4Error, Ext4ErrorKind,
    Ext4Result, Ext4Timestamp, InodeInfo,
};

/// The server checks what clients send, so what `rsext4` finds invalid comes from the disk.
pub fn error(error: Ext4Error) -> Error {
    use Ext4ErrorKind as Kind;
    let logged = |own| {
        match features::refused(&error).as_slice() {
            [] => log::warn!("ext4: {error}"),
            names => log::warn!("ext4: unsupported features: {}", names.join(", ")),
        }
        own
    };
    match error.kind() {
        Kind::NotFound => Error::NotFound,
        Kind::AlreadyExists => Error::AlreadyExists,
        Kind::NotDirectory => Error::NotADirectory,
        Kind::IsDirectory => Error::IsADirectory,
        Kind::NotEmpty => Error::DirectoryNotEmpty,
        Kind::NoSpace | Kind::QuotaExceeded => Error::StorageFull,
        Kind::NoMemory => Error::OUT_OF_MEMORY,
        Kind::TooManyLinks => Error::TooManyLinks,
        Kind::FileTooLarge => Error::FileTooLarge,
        Kind::ReadOnly => Error::ReadOnlyFilesystem,
        Kind::PermissionDenied => Error::PermissionDenied,
        Kind::Io | Kind::JournalAborted | Kind::Timeout => Error::Io,
        Kind::Unsupported | Kind::UnsupportedFeature | Kind::UnsupportedCapability => {
            logged(Error::Unsupported)
        }
        _ if error.context()
            == Some(ErrorContext::Operation {
                op: "rename:directory_cycle",
            }) =>
        {
            Error::INTO_ITSELF
        }
        _ => logged(Error::Damaged),
    }
}

pub fn mode_type(kind: DirectoryEntryType) -> ModeType {
    match kind {
        DirectoryEntryType::RegularFile => ModeType::FILE,
        DirectoryEntryType::Directory => ModeType::DIR,
        DirectoryEntryType::Symlink => ModeType::SYMLINK,
        DirectoryEntryType::CharacterDevice => ModeType::CHAR_DEVICE,
        DirectoryEntryType::BlockDevice => ModeType::BLOCK_DEVICE,
        DirectoryEntryType::Fifo => ModeType::FIFO,
        DirectoryEntryType::Socket => ModeType::SOCKET,
        DirectoryEntryType::Unknown => ModeType::UNKNOWN,
    }
}

/// Linux has the low 8 bits of the minor number, then the 12 of the major one, and then the other 12.
fn rdev(device: DeviceNumber) -> u32 {
    device.minor() & 0xff | device.major() << 8 | device.minor() >> 8 << 20
}

pub fn device_number(rdev: u32) -> Ext4Result<DeviceNumber> {
    DeviceNumber::new(rdev >> 8 & 0xfff, rdev & 0xff | rdev >> 20 << 8)
}

pub fn metadata(info: &InodeInfo) -> Metadata {
    let time = |seconds: u32| UNIX_EPOCH + Duration::from_secs(seconds.into());
    Metadata {
        mode_type: mode_type(info.file_type()),
        length: info.size,
        blocks: info.blocks,
        number: info.number.raw().into(),
        links: info.links,
        permissions: Permissions::from_mode(info.mode.into()),
        uid: info.uid,
        gid: info.gid,
        rdev: info.device_number.map_or(0, rdev),
        accessed: time(info.atime),
        modified: time(info.mtime),
        changed: time(info.ctime),
        created: time(info.btime),
    }
}

/// `rsext4` gives back only the low 32 bits of the seconds.
pub fn timestamp(time: SystemTime) -> Result<Ext4Timestamp> {
    let since = time.duration_since(UNIX_EPOCH).ok();
    let since = since.filter(|since| since.as_secs() <= u32::MAX.into());
    let since = since.ok_or(Error::invalid("a file's time is from 1970 to 2106"))?;
    Ok(Ext4Timestamp::new(
        since.as_secs() as i64,
        since.subsec_nanos(),
    ))
}

pub fn encode_cursor(cursor: DirectoryCursor) -> Option<Vec<u8>> {
    match cursor {
        DirectoryCursor::Start => Some(Vec::new()),
        DirectoryCursor::Linear { offset } => Some(offset.to_le_bytes().into()),
        DirectoryCursor::HTree {
            major,
            minor,
            collision,
        } => Some([major, minor, collision].map(u32::to_le_bytes).concat()),
        DirectoryCursor::End => None,
    }
}

pub fn decode_cursor(bytes: &[u8]) -> Result<DirectoryCursor> {
    Ok(match (bytes.as_chunks(), bytes.try_into()) {
        (([], []), _) => DirectoryCursor::Start,
        (_, Ok(offset)) => DirectoryCursor::Linear {
            offset: u64::from_le_bytes(offset),
        },
        ((&[major, minor, collision], []), _) => {
            let [major, minor, collision] = [major, minor, collision].map(u32::from_le_bytes);
            DirectoryCursor::HTree {
                major,
                minor,
                collision,
            }
        }
        _ => return Err(Error::invalid("the cursor is not one that `list` gave")),
    })
}
