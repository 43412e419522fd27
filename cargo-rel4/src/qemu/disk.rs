//! The options that attach a disk image as a virtio-blk device.

use std::path::Path;

use anyhow::{Context, Result};

use super::option_list;

/// A disk image, and what becomes of the guest's writes.
#[derive(Clone, Copy)]
pub struct Drive<'a> {
    /// Absolute, so that QEMU cannot read its start as a protocol.
    pub file: &'a Path,
    /// Whether QEMU keeps the writes apart from the file, and discards them at its end.
    pub snapshot: bool,
}

impl Drive<'_> {
    pub fn arguments(self) -> Result<[String; 4]> {
        let not_text = || format!("the path of the disk {} is not UTF-8", self.file.display());
        let file = self.file.to_str().with_context(not_text)?;
        let file = format!("file.filename={file}");
        let mut drive = vec!["if=none", "id=rel4-disk", "format=raw", "file.driver=file"];
        drive.extend([&file, "cache=writeback", "auto-read-only=off"]);
        // By default QEMU pauses the machine when the host's disk is full.
        drive.push("werror=report");
        drive.extend(self.snapshot.then_some("snapshot=on"));
        let device = "virtio-blk-device,drive=rel4-disk,serial=rel4-disk";
        Ok([
            "-drive".into(),
            option_list(drive),
            "-device".into(),
            device.into(),
        ])
    }
}
