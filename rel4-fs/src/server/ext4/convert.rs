//! Between the types of `rsext4` and ours.

use super::features;
use crate::{Error, FileType, Metadata, Permissions, Result};
use alloc::vec::Vec;
use rel4::time::{Duration, SystemTime, UNIX_EPOCH};
use rsext4::{
    DirectoryCursor, DirectoryEntryType, ErrorContext, Ext4Error, Ext4ErrorKind, Ext4Timestamp,
    InodeInfo,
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

pub fn file_type(kind: DirectoryEntryType) -> FileType {
    match kind {
        DirectoryEntryType::RegularFile => FileType::File,
        DirectoryEntryType::Directory => FileType::Dir,
        DirectoryEntryType::Symlink => FileType::Symlink,
        _ => FileType::Other,
    }
}

pub fn metadata(info: &InodeInfo) -> Metadata {
    let time = |seconds: u32| UNIX_EPOCH + Duration::from_secs(seconds.into());
    Metadata {
        kind: file_type(info.file_type()),
        length: info.size,
        number: info.number.raw().into(),
        links: info.links,
        permissions: Permissions::from_mode(info.mode.into()),
        modified: time(info.mtime),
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
