//! Disk images on the host. A missing one is created, and an existing file is only ever read.

pub mod e2fsprogs;
mod format;
pub mod root;
mod tree;

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use tempfile::{NamedTempFile, TempPath};

/// How long a QEMU that was just killed may take to release its image.
const RELEASE_TIME: Duration = Duration::from_secs(2);

/// Creates and formats the image if it is missing, and checks that a guest may write to it.
/// Returns its absolute path.
pub fn prepare(path: &Path, size_mib: u64) -> Result<PathBuf> {
    let path = path::absolute(path).context("cannot find the current folder")?;
    let name = path.display();
    // Settings are text, so this stands for bytes that were lost, and would name another file.
    ensure!(
        !name.to_string().contains(char::REPLACEMENT_CHARACTER),
        "the path of the disk {name} is not UTF-8"
    );
    if (path.symlink_metadata()).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        create(&path, size_mib).with_context(|| format!("cannot create the disk {name}"))?;
    }
    let cure = "name a file that does not exist, to have one created";
    check(&path, cure).with_context(|| format!("cannot use {name} as the disk"))?;
    Ok(path)
}

/// A formatted image among the temporary files.
pub fn scratch(size_mib: u64) -> Result<TempPath> {
    let create = || {
        let file = NamedTempFile::with_prefix("rel4-disk-")?;
        format::format(file.as_file(), size_mib)?;
        anyhow::Ok(file.into_temp_path())
    };
    create().context("cannot create a scratch disk")
}

/// Fails if another QEMU has the image open. QEMU's own lock decides a race, with a worse message.
pub fn check_unused(path: &Path, cure: &str) -> Result<()> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let give_up = Instant::now() + RELEASE_TIME;
    while let Ok(Some(_)) = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)) {
        ensure!(
            Instant::now() < give_up,
            "the disk {} is in use by another run: end that, or {cure}",
            path.display()
        );
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn create(path: &Path, size_mib: u64) -> Result<()> {
    let ends_in_name = !path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let folder = path.parent().filter(|_| ends_in_name);
    let folder = folder.context("that is the name of a folder")?;
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let file = tempfile::Builder::new()
        .prefix(".rel4-disk-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    format::format(file.as_file(), size_mib)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        // Another run was faster. Its file is checked like any other.
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(failure) => Err(failure.error.into()),
        Ok(_) => Ok(File::open(folder)?.sync_all()?),
    }
}

fn check(path: &Path, cure: &str) -> Result<()> {
    let metadata = match (path.metadata(), fs::read_link(path)) {
        (Err(error), Ok(target)) if error.kind() == ErrorKind::NotFound => {
            bail!("it is a link to {}, which is missing", target.display())
        }
        (metadata, _) => metadata?,
    };
    ensure!(!metadata.is_dir(), "it is a folder: {cure}");
    ensure!(metadata.is_file(), "it is not a regular file: {cure}");
    ensure!(metadata.len() > 0, "it is empty, not an ext4 image: {cure}");
    let mut superblock = [0; 1024];
    match File::open(path)?.read_exact_at(&mut superblock, 1024) {
        Ok(()) if is_ext4(&superblock) => {}
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error.into()),
        _ => bail!("it is not an ext4 image: {cure}"),
    }
    // The superuser could open it all the same.
    ensure!(!metadata.permissions().readonly(), "it is read-only");
    File::options().write(true).open(path)?;
    Ok(())
}

/// ext2, ext3 and external journals have the same magic number, so the features decide.
fn is_ext4(superblock: &[u8; 1024]) -> bool {
    const MAGIC: usize = 0x38;
    const INCOMPATIBLE_FEATURES: usize = 0x60;
    const EXTERNAL_JOURNAL: u16 = 0x8;
    /// Extents, 64-bit block numbers and flexible block groups.
    const EXT4_ONLY: u16 = 0x40 | 0x80 | 0x200;
    let field = |offset: usize| u16::from_le_bytes([superblock[offset], superblock[offset + 1]]);
    let features = field(INCOMPATIBLE_FEATURES);
    field(MAGIC) == rsext4::EXT4_SUPER_MAGIC
        && features & EXT4_ONLY != 0
        && features & EXTERNAL_JOURNAL == 0
}
