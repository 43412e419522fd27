//! Reading and changing what is known of a file.

use super::Caller;
use super::io::check_size_limit;
use super::open::{check_not_running, inode_at};
use crate::abi::*;
use crate::base::clock;
use crate::base::credentials::{Credentials, MAY_WRITE};
use crate::file::Kind;
use crate::fs::inode::{Change, Content, Inode};
use crate::fs::writeback;
use crate::memory::pressure;
use alloc::rc::Rc;

const PATH_FLAGS: u32 = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;

structs! {
    pub struct Stat {
        volume: u64,
        number: u64,
        mode: u32,
        links: u32,
        owner: [u32; 2],
        device: u64,
        padding: u64,
        size: u64,
        block_size: u64,
        blocks: u64,
        times: [Timespec; 3],
        unused: u64,
    }

    pub struct Statx {
        mask: u32,
        block_size: u32,
        attributes: u64,
        links: u32,
        owner: [u32; 2],
        mode: u32,
        number: u64,
        size: u64,
        blocks: u64,
        attributes_mask: u64,
        accessed: Timespec,
        born: Timespec,
        changed: Timespec,
        modified: Timespec,
        device: [u32; 2],
        volume: [u32; 2],
        rest: [u64; 14],
    }

    pub struct Statfs {
        kind: u64,
        block_size: u64,
        blocks: [u64; 3],
        files: [u64; 2],
        id: u64,
        name_length: u64,
        fragment_size: u64,
        rest: [u64; 5],
    }
}

fn stat_of(inode: &Inode) -> Stat {
    Stat {
        volume: inode.volume.device,
        number: inode.number,
        mode: inode.mode.get(),
        links: inode.links.get(),
        owner: inode.owner.get().into(),
        device: inode.device.get(),
        size: inode.size.get(),
        block_size: PAGE_SIZE as u64,
        blocks: inode.blocks(),
        times: [
            inode.accessed.get(),
            inode.modified.get(),
            inode.changed.get(),
        ],
        ..Stat::default()
    }
}

pub fn fstat(task: Caller, number: usize, address: usize) -> Result<()> {
    task.user.write(
        address,
        &stat_of(&task.files.borrow().descriptor(number)?.file.inode),
    )
}

pub async fn fstatat(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    address: usize,
    flags: u32,
) -> Result<()> {
    ensure(flags & !(PATH_FLAGS | AT_NO_AUTOMOUNT) == 0, EINVAL)?;
    task.user.write(
        address,
        &stat_of(&*inode_at(task, directory, path, flags).await?),
    )
}

pub async fn statx(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    flags: u32,
    mask: u32,
    address: usize,
) -> Result<()> {
    let is_valid = flags & !(PATH_FLAGS | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE) == 0;
    ensure(is_valid && mask & STATX__RESERVED == 0, EINVAL)?;
    let stat = stat_of(&*inode_at(task, directory, path, flags).await?);
    let statx = Statx {
        mask: STATX_BASIC_STATS,
        block_size: stat.block_size as u32,
        links: stat.links,
        owner: stat.owner,
        mode: stat.mode,
        number: stat.number,
        size: stat.size,
        blocks: stat.blocks,
        accessed: stat.times[0],
        modified: stat.times[1],
        changed: stat.times[2],
        device: device_parts(stat.device).into(),
        volume: device_parts(stat.volume).into(),
        ..Statx::default()
    };
    task.user.write(address, &statx)
}

async fn report_volume(task: Caller<'_>, inode: &Inode, address: usize) -> Result<()> {
    let (volume, page) = (&inode.volume, PAGE_SIZE as u64);
    let (mut blocks, mut files) = (
        [volume.most_pages, volume.free_pages()].map(|pages| pages as u64),
        None,
    );
    if let Some(space) = volume.disk_space().await? {
        let free = space
            .available
            .saturating_sub(writeback::dirty_bytes() as u64);
        (blocks, files) = (
            [space.total / page, free / page],
            Some([space.files, space.available_files]),
        );
    }
    let statfs = Statfs {
        kind: u64::from(match volume.kind {
            "ext4" => EXT4_SUPER_MAGIC,
            "proc" => PROC_SUPER_MAGIC,
            "sysfs" => SYSFS_MAGIC,
            "devpts" => DEVPTS_SUPER_MAGIC,
            _ => TMPFS_MAGIC,
        }),
        block_size: page,
        blocks: [blocks[0], blocks[1], blocks[1]],
        files: files.unwrap_or(blocks),
        id: volume.device,
        name_length: NAME_MAX.into(),
        fragment_size: page,
        rest: [0; _],
    };
    task.user.write(address, &statfs)
}

pub async fn statfs(task: Caller<'_>, path: usize, address: usize) -> Result<()> {
    report_volume(task, &*inode_at(task, AT_FDCWD, path, 0).await?, address).await
}

pub async fn fstatfs(task: Caller<'_>, number: usize, address: usize) -> Result<()> {
    report_volume(task, &task.table().descriptor(number)?.file.inode, address).await
}

pub async fn faccessat(task: Caller<'_>, directory: i32, path: usize, wanted: u32) -> Result<()> {
    faccessat2(task, directory, path, wanted, 0).await
}

pub async fn faccessat2(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    wanted: u32,
    flags: u32,
) -> Result<()> {
    ensure(
        wanted < 8 && flags & !(PATH_FLAGS | AT_EACCESS) == 0,
        EINVAL,
    )?;
    let inode = inode_at(task, directory, path, flags).await?;
    let mut credentials = Credentials::clone(&task.credentials());
    if flags & AT_EACCESS == 0 {
        (credentials.user.effective, credentials.group.effective) =
            (credentials.user.real, credentials.group.real);
    }
    inode.check_access(&credentials, wanted)
}

async fn set_permissions(task: Caller<'_>, inode: &Inode, mut mode: u32) -> Result<()> {
    let (credentials, (user, group)) = (task.credentials(), inode.owner.get());
    ensure(inode.kind() != S_IFLNK, EOPNOTSUPP)?;
    ensure(
        credentials.owns(user) && !matches!(inode.content, Content::Generated(_)),
        EPERM,
    )?;
    if !credentials.is_root() && !credentials.is_in_group(group) {
        mode &= !S_ISGID;
    }
    inode
        .change(Change {
            permissions: Some(mode & 0o7777),
            ..Change::default()
        })
        .await
}

pub async fn fchmod(task: Caller<'_>, number: usize, mode: u32) -> Result<()> {
    set_permissions(task, &task.file(number)?.inode, mode).await
}

pub async fn fchmodat(task: Caller<'_>, directory: i32, path: usize, mode: u32) -> Result<()> {
    fchmodat2(task, directory, path, mode, 0).await
}

pub async fn fchmodat2(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    mode: u32,
    flags: u32,
) -> Result<()> {
    ensure(flags & !PATH_FLAGS == 0, EINVAL)?;
    set_permissions(task, &*inode_at(task, directory, path, flags).await?, mode).await
}

/// Its permissions without the bits that would let a changed file run as its owner, if it has any.
fn without_privileges(inode: &Inode) -> Option<u32> {
    let mode = inode.mode.get();
    let bits = mode & (S_ISUID | if mode & S_IXGRP == 0 { 0 } else { S_ISGID });
    (bits != 0 && !inode.is_directory()).then_some(mode & 0o7777 & !bits)
}

/// For a change to a file's content.
pub async fn drop_privileges(task: Caller<'_>, inode: &Inode) -> Result<()> {
    match without_privileges(inode).filter(|_| !task.credentials().is_root()) {
        None => Ok(()),
        permissions => {
            inode
                .change(Change {
                    permissions,
                    ..Change::default()
                })
                .await
        }
    }
}

async fn set_owner(task: Caller<'_>, inode: &Inode, user: u32, group: u32) -> Result<()> {
    let (credentials, old) = (task.credentials(), inode.owner.get());
    let or_old = |new: u32, old: u32| if new == u32::MAX { old } else { new };
    let new = (or_old(user, old.0), or_old(group, old.1));
    let keeps_user =
        new.0 == old.0 && (credentials.owns(old.0) || (user, group) == (u32::MAX, u32::MAX));
    ensure(
        credentials.is_root() || (keeps_user && (new.1 == old.1 || credentials.is_in_group(new.1))),
        EPERM,
    )?;
    let permissions = without_privileges(inode);
    ensure(permissions.is_none() || credentials.owns(old.0), EPERM)?;
    inode
        .change(Change {
            permissions,
            owner: Some(new),
            ..Change::default()
        })
        .await
}

pub async fn fchown(task: Caller<'_>, number: usize, user: u32, group: u32) -> Result<()> {
    set_owner(task, &task.file(number)?.inode, user, group).await
}

pub async fn fchownat(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    user: u32,
    group: u32,
    flags: u32,
) -> Result<()> {
    ensure(flags & !PATH_FLAGS == 0, EINVAL)?;
    set_owner(
        task,
        &*inode_at(task, directory, path, flags).await?,
        user,
        group,
    )
    .await
}

pub async fn utimensat(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    times: usize,
    flags: u32,
) -> Result<()> {
    const NOW: Timespec = Timespec {
        seconds: 0,
        nanos: UTIME_NOW as i64,
    };
    let times: [Timespec; 2] = task.user.read_optional(times)?.unwrap_or([NOW; 2]);
    ensure(flags & !PATH_FLAGS == 0, EINVAL)?;
    let inode = match path {
        0 if directory != AT_FDCWD => task.file(directory as usize)?.inode.clone(),
        _ => inode_at(task, directory, path, flags).await?,
    };
    let [accessed, modified] = times.map(|time| match time.nanos {
        0..1_000_000_000 => Ok(Some(time)),
        nanos if nanos == NOW.nanos => Ok(Some(clock::date())),
        nanos => ensure(nanos == UTIME_OMIT.into(), EINVAL).map(|()| None),
    });
    let (accessed, modified, credentials) = (accessed?, modified?, task.credentials());
    if accessed.or(modified).is_none() {
        return Ok(());
    }
    if !credentials.owns(inode.owner.get().0) {
        ensure(times.iter().all(|time| time.nanos == NOW.nanos), EPERM)?;
        inode.check_access(&credentials, MAY_WRITE)?;
    }
    inode
        .change(Change {
            accessed,
            modified,
            ..Change::default()
        })
        .await
}

/// Sets a regular file's length.
pub async fn resize(task: Caller<'_>, file: &Rc<Inode>, size: u64) -> Result<()> {
    if size > file.size.get() {
        check_size_limit(task, size)?;
    }
    drop_privileges(task, file).await?;
    if file.set_size(size).await? {
        pressure::follow_truncation(file);
    }
    Ok(())
}

pub async fn truncate(task: Caller<'_>, path: usize, size: i64) -> Result<()> {
    ensure(size >= 0, EINVAL)?;
    let file = inode_at(task, AT_FDCWD, path, 0).await?;
    ensure(!file.is_directory(), EISDIR)?;
    ensure(matches!(file.content, Content::File(_)), EINVAL)?;
    file.check_access(&task.credentials(), MAY_WRITE)?;
    check_not_running(&file)?;
    resize(task, &file, size as u64).await
}

pub async fn ftruncate(task: Caller<'_>, number: usize, size: i64) -> Result<()> {
    ensure(size >= 0, EINVAL)?;
    let file = task.file(number)?;
    ensure(
        file.can_write() && matches!(file.kind, Kind::Regular),
        EINVAL,
    )?;
    resize(task, &file.inode, size as u64).await
}

/// What Linux answers for a file system that lacks extended attributes.
pub fn unsupported(_: Caller) -> Result<()> {
    Err(EOPNOTSUPP)
}
