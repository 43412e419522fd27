//! The options that attach a disk image as a virtio-blk device.

use std::path::Path;

use anyhow::{Context, Result};

use super::option_list;

/// A disk image, and what becomes of the guest's writes.
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub struct Drive<'a> {
    /// Absolute, so that QEMU cannot read its start as a protocol.
    pub file: &'a Path,
    pub role: Role,
    pub writes: Writes,
}

/// The setting that a drive is for. The guest tells it by the device's serial number.
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub enum Role {
    Disk,
    LinuxRoot,
}

/// What becomes of the guest's writes.
#[derive(Clone, Copy)]
pub enum Writes {
    /// They go to the file, and a flush reaches the host's disk.
    Kept,
    /// They go to the file, but a flush does not reach the host's disk.
    Unflushed,
    /// QEMU keeps them apart from the file, and discards them at its end.
    Discarded,
}

impl Drive<'_> {
    /// QEMU's arguments for it.
    pub fn arguments(self) -> Result<[String; 4]> {
        let not_text = || format!("the path of the disk {} is not UTF-8", self.file.display());
        let file = self.file.to_str().with_context(not_text)?;
        let name = match self.role {
            Role::Disk => "rel4-disk",
            Role::LinuxRoot => "rel4-root",
        };
        let (id, file) = (format!("id={name}"), format!("file.filename={file}"));
        let mut drive = vec!["if=none", &id, "format=raw", "file.driver=file", &file];
        drive.push(match self.writes {
            Writes::Kept | Writes::Discarded => "cache=writeback",
            Writes::Unflushed => "cache=unsafe",
        });
        // By default QEMU pauses the machine when the host's disk is full.
        drive.extend(["auto-read-only=off", "werror=report"]);
        drive.extend(matches!(self.writes, Writes::Discarded).then_some("snapshot=on"));
        Ok([
            "-drive".into(),
            option_list(drive),
            "-device".into(),
            format!("virtio-blk-device,drive={name},serial={name}"),
        ])
    }
}
