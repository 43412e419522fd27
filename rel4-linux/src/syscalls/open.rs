//! From a syscall's path to a place, and opening what is there.

use super::Caller;
use super::attributes::resize;
use crate::abi::*;
use crate::base::credentials::{MAY_READ, MAY_WRITE};
use crate::file::{File, Kind, Stream};
use crate::fs::inode::{Content, Inode};
use crate::fs::path::{LastLink, Place};
use crate::process::{Process, table};
use crate::streams::{devices, pipe};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use rel4_fs::NewNode;

/// What the inode of a stream holds that `/proc/self/fd` can open again, and that is no pipe.
pub struct Reopen(pub Rc<dyn Stream>);

fn inode_of(task: Caller, directory: i32) -> Result<Rc<Inode>> {
    match directory {
        AT_FDCWD => Ok(task.directories.current.borrow().clone()),
        _ => Ok(task
            .files
            .borrow()
            .descriptor(directory as usize)?
            .file
            .inode
            .clone()),
    }
}

/// Follows a path from the directory that a descriptor names.
pub async fn follow(
    task: Caller<'_>,
    directory: i32,
    path: Vec<u8>,
    last_link: LastLink,
) -> Result<Place> {
    let is_relative = path.first().ok_or(ENOENT)? != &b'/';
    let start = inode_of(task, if is_relative { directory } else { AT_FDCWD })?;
    task.walker().resolve(start, path, last_link).await
}

/// The place of a name that is to be made, moved or removed.
pub async fn place_at(task: Caller<'_>, directory: i32, path: usize) -> Result<Place> {
    follow(
        task,
        directory,
        task.user.read_path(path)?,
        LastLink::AlwaysKeep,
    )
    .await
}

/// What a path leads to, under `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
pub async fn inode_at(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    flags: u32,
) -> Result<Rc<Inode>> {
    let may_be_empty = flags & AT_EMPTY_PATH != 0;
    let path = if may_be_empty && path == 0 {
        Vec::new()
    } else {
        task.user.read_path(path)?
    };
    if may_be_empty && path.is_empty() {
        return inode_of(task, directory);
    }
    let last_link = if flags & AT_SYMLINK_NOFOLLOW == 0 {
        LastLink::Follow
    } else {
        LastLink::Keep
    };
    follow(task, directory, path, last_link)
        .await?
        .existing()
        .cloned()
}

/// Makes a file at a place, with the caller's owner and umask.
pub async fn create(
    task: Caller<'_>,
    place: &Place,
    mut mode: u32,
    rdev: u64,
    target: &[u8],
) -> Result<Rc<Inode>> {
    let (credentials, directory) = (task.credentials(), &place.directory);
    ensure(place.inode.is_none(), EEXIST)?;
    ensure(
        !place.is_for_directory() || mode & S_IFMT == S_IFDIR,
        ENOENT,
    )?;
    place.check_change(&credentials)?;
    if mode & S_IFMT != S_IFLNK {
        mode &= !task.directories.umask.get();
    }
    let inherits_group = directory.mode.get() & S_ISGID != 0;
    let gid = if inherits_group {
        directory.owner.get().1
    } else {
        credentials.group.effective
    };
    if inherits_group && mode & S_IFMT == S_IFDIR {
        mode |= S_ISGID;
    } else if !credentials.is_root() && !credentials.is_in_group(gid) {
        mode &= !S_ISGID;
    }
    let uid = credentials.user.effective;
    directory
        .create(
            place.name(),
            NewNode {
                mode,
                uid,
                gid,
                rdev,
                target,
            },
        )
        .await
}

/// A program that runs reads its pages from its file as it goes, so that must not change.
pub fn check_not_running(file: &Rc<Inode>) -> Result<()> {
    let runs_it = |process: &Process| {
        process
            .program
            .borrow()
            .as_ref()
            .is_some_and(|own| Rc::ptr_eq(own, file))
    };
    ensure(
        file.mode.get() & 0o111 == 0 || table::processes_where(runs_it).is_empty(),
        ETXTBSY,
    )
}

pub async fn openat(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    mut flags: u32,
    mode: u32,
) -> Result {
    if flags & O_PATH != 0 {
        flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    }
    let has = |flag: u32| flags & flag == flag;
    ensure(!has(O_TMPFILE), EOPNOTSUPP)?;
    ensure(!has(O_CREAT | O_DIRECTORY), EINVAL)?;
    task.free_descriptor(0)?;
    let last_link = if has(O_NOFOLLOW) || has(O_CREAT | O_EXCL) {
        LastLink::Keep
    } else {
        LastLink::Follow
    };
    let (inode, is_new) = loop {
        let place = follow(task, directory, task.user.read_path(path)?, last_link).await?;
        ensure(!has(O_CREAT) || !place.is_for_directory(), EISDIR)?;
        if !has(O_CREAT) || (place.inode.is_some() && !has(O_EXCL)) {
            break (place.existing()?.clone(), false);
        }
        match Box::pin(create(task, &place, S_IFREG | mode & 0o7777, 0, b"")).await {
            // Another thread has made it meanwhile.
            Err(EEXIST) if !has(O_EXCL) => {}
            made => break (made?, true),
        }
    };
    ensure(inode.is_directory() || !has(O_DIRECTORY), ENOTDIR)?;
    if has(O_PATH) {
        return task.add_file(File::new(inode, Kind::Path, flags), flags);
    }
    let writes = flags & O_ACCMODE != O_RDONLY || has(O_TRUNC);
    ensure(inode.kind() != S_IFLNK, ELOOP)?;
    ensure(!inode.is_directory() || !(writes || has(O_CREAT)), EISDIR)?;
    if !is_new {
        let reads = flags & O_ACCMODE != O_WRONLY;
        let wanted = if reads { MAY_READ } else { 0 } | if writes { MAY_WRITE } else { 0 };
        inode.check_access(&task.credentials(), wanted)?;
        if writes {
            check_not_running(&inode)?;
        }
    }
    let kind = match (inode.kind(), &inode.content) {
        (S_IFDIR, _) => Kind::Directory(RefCell::default()),
        (_, Content::File(_)) => Kind::Regular,
        (_, Content::Generated(_)) if writes => return Err(EACCES),
        (_, Content::Generated(_)) => Kind::Text(RefCell::default()),
        _ if let Some(again) = inode.attached::<Reopen>() => Kind::Stream(again.0.clone()),
        (S_IFIFO, _) => Kind::Stream(Box::pin(pipe::open(task, &inode, flags)).await?),
        (S_IFCHR, _) => Kind::Stream(devices::open(&task.process, inode.device.get(), flags)?),
        _ => return Err(ENXIO),
    };
    if has(O_TRUNC) && !is_new && matches!(kind, Kind::Regular) {
        Box::pin(resize(task, &inode, 0)).await?;
    }
    task.add_file(File::new(inode, kind, flags | O_LARGEFILE), flags)
}
