//! Copies a folder into a new ext4 image, with the host's `mke2fs`.

use std::env;
use std::fmt::Write;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::format::BLOCK_SIZE;
use super::tree::Tree;
use crate::process::{Belongings, Process, inherited_path};

const INODE_SIZE: u64 = 256;
/// As `mke2fs` has it by default.
const BYTES_PER_INODE: u64 = 16 << 10;
const JOURNAL_MIB: u64 = 16;

/// The features are named, since a newer `mke2fs` may turn on some that the file server refuses.
pub const OPTIONS: &[&str] = &[
    "-q",
    "-F",
    "-m0",
    "-Onone,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,large_file,\
     huge_file,dir_nlink,extra_isize,metadata_csum",
    "-Eroot_owner=0:0,lazy_itable_init=1,lazy_journal_init=1,no_copy_xattrs",
];

/// Finds one of its programs. Most users do not have their folders on the PATH.
pub fn find(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    let found = folders.map(|own| own.join(name)).find(|own| own.is_file());
    found.with_context(|| {
        format!("{name} is needed to make an image of a folder: install the package e2fsprogs")
    })
}

/// Makes `image`, which must be empty, a sparse copy of the tree with `room_mib` to spare.
pub fn fill(image: &File, tree: &Tree, room_mib: u64) -> Result<()> {
    let room = room_mib << 20;
    let inodes = tree.entries + (room / BYTES_PER_INODE).max(16 << 10);
    let needed = tree.bytes + room + inodes * INODE_SIZE + (JOURNAL_MIB << 20);
    // The rest is for bitmaps, extent trees and copies of the superblock.
    let size = (needed + needed / 64).next_multiple_of(1 << 20);
    image.set_len(size).context("cannot enlarge the image")?;

    let mut mke2fs = Command::new(find("mke2fs")?);
    mke2fs.args(["-t", "ext4"]).args(OPTIONS);
    mke2fs.args([format!("-b{BLOCK_SIZE}"), format!("-I{INODE_SIZE}")]);
    mke2fs.args([format!("-N{inodes}"), format!("-Jsize={JOURNAL_MIB}")]);
    mke2fs.arg("-d").arg(&tree.folder);
    run(mke2fs, &[image]).context("mke2fs failed")?;
    if tree.has_users_files {
        give_to_root(image).context("debugfs failed")?;
    }
    Ok(())
}

/// Changes the owner of every file. `mke2fs` has numbered their inodes without a gap.
fn give_to_root(image: &File) -> Result<()> {
    const INODES: u64 = 1024;
    const FREE_INODES: u64 = 1024 + 0x10;
    const FIRST_INODE: u32 = 11;
    let field = |offset| {
        let mut bytes = [0; 4];
        (image.read_exact_at(&mut bytes, offset)).map(|()| u32::from_le_bytes(bytes))
    };
    let mut commands = String::new();
    for inode in FIRST_INODE..=field(INODES)? - field(FREE_INODES)? {
        writeln!(commands, "sif <{inode}> uid 0\nsif <{inode}> gid 0")?;
    }
    let script = tempfile::tempfile()?;
    script.write_all_at(commands.as_bytes(), 0)?;
    let mut debugfs = Command::new(find("debugfs")?);
    debugfs.args(["-w", "-f"]);
    run(debugfs, &[&script, image])
}

/// Runs `command` with the files as its last arguments.
fn run(mut command: Command, files: &[&File]) -> Result<()> {
    let mut belongings = Belongings::default();
    for file in files {
        let copy = file.try_clone()?;
        command.arg(inherited_path(&copy));
        belongings.descriptors.push(copy.into());
    }
    let mut process = Process::spawn(command, belongings)?;
    process.output.iter().for_each(drop);
    let (status, errors) = process.wait()?;
    let errors = Vec::from_iter(errors.lines()).join("; ");
    ensure!(status.success(), "{errors} ({status})");
    Ok(())
}
