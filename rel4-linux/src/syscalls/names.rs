//! Changing the tree of files, and a thread's place in it.

use super::Caller;
use super::open::{create, inode_at, place_at};
use crate::abi::*;
use crate::base::credentials::{MAY_EXECUTE, MAY_READ, MAY_WRITE};
use crate::fs::inode::Inode;
use crate::fs::mounts;
use crate::fs::path::path_of;
use crate::fs::volume::Volume;
use crate::process::table::table;
use crate::procfs;
use alloc::rc::Rc;
use alloc::vec::Vec;

pub async fn mkdirat(task: Caller<'_>, directory: i32, path: usize, mode: u32) -> Result<()> {
    let place = place_at(task, directory, path).await?;
    create(task, &place, S_IFDIR | mode & 0o1777, 0, b"")
        .await
        .map(drop)
}

pub async fn mknodat(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    mode: u32,
    device: u32,
) -> Result<()> {
    let (kind, device) = match mode & S_IFMT {
        0 | S_IFREG => (S_IFREG, 0),
        kind @ (S_IFIFO | S_IFSOCK) => (kind, 0),
        kind @ (S_IFCHR | S_IFBLK) if task.credentials().is_root() => (kind, device),
        S_IFCHR | S_IFBLK | S_IFDIR => return Err(EPERM),
        _ => return Err(EINVAL),
    };
    let place = place_at(task, directory, path).await?;
    create(task, &place, kind | mode & 0o7777, device.into(), b"")
        .await
        .map(drop)
}

pub async fn symlinkat(task: Caller<'_>, target: usize, directory: i32, path: usize) -> Result<()> {
    let target = task.user.read_path(target)?;
    ensure(!target.is_empty(), ENOENT)?;
    let place = place_at(task, directory, path).await?;
    create(task, &place, S_IFLNK | 0o777, 0, &target)
        .await
        .map(drop)
}

pub async fn linkat(
    task: Caller<'_>,
    from: i32,
    old: usize,
    to: i32,
    new: usize,
    flags: u32,
) -> Result<()> {
    ensure(flags & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) == 0, EINVAL)?;
    let keeps_link = if flags & AT_SYMLINK_FOLLOW == 0 {
        AT_SYMLINK_NOFOLLOW
    } else {
        0
    };
    let file = inode_at(task, from, old, flags | keeps_link).await?;
    let (place, credentials) = (place_at(task, to, new).await?, task.credentials());
    ensure(place.inode.is_none(), EEXIST)?;
    ensure(!place.is_for_directory(), ENOENT)?;
    place.check_change(&credentials)?;
    // As with Debian's `protected_hardlinks`.
    let may_use = file
        .check_access(&credentials, MAY_READ | MAY_WRITE)
        .is_ok();
    ensure(credentials.owns(file.owner.get().0) || may_use, EPERM)?;
    place.directory.link(place.name(), &file).await
}

pub async fn unlinkat(task: Caller<'_>, directory: i32, path: usize, flags: u32) -> Result<()> {
    ensure(flags & !AT_REMOVEDIR == 0, EINVAL)?;
    let (place, is_directory) = (place_at(task, directory, path).await?, flags != 0);
    match place.name() {
        _ if place.has_name() => {}
        _ if !is_directory => return Err(EISDIR),
        b"." => return Err(EINVAL),
        b".." => return Err(ENOTEMPTY),
        _ => return Err(EBUSY),
    }
    place.existing()?;
    place.check_change(&task.credentials())?;
    place.directory.remove(place.name(), is_directory).await
}

pub async fn renameat(
    task: Caller<'_>,
    from: i32,
    old: usize,
    to: i32,
    new: usize,
    flags: u32,
) -> Result<()> {
    ensure(flags & !RENAME_NOREPLACE == 0, EINVAL)?;
    let (old, new) = (
        place_at(task, from, old).await?,
        place_at(task, to, new).await?,
    );
    ensure(old.directory.is_on_same_volume(&new.directory), EXDEV)?;
    ensure(old.has_name() && new.has_name(), EBUSY)?;
    let (moved, credentials) = (old.existing()?, task.credentials());
    ensure(moved.is_directory() || !new.is_for_directory(), ENOTDIR)?;
    old.check_change(&credentials)?;
    new.check_change(&credentials)?;
    if moved.is_directory() && !Rc::ptr_eq(&old.directory, &new.directory) {
        moved.check_access(&credentials, MAY_WRITE)?;
    }
    old.directory
        .rename(old.name(), (&new.directory, new.name()), flags == 0)
        .await
}

pub async fn readlinkat(
    task: Caller<'_>,
    directory: i32,
    path: usize,
    address: usize,
    room: i32,
) -> Result {
    ensure(room > 0, EINVAL)?;
    let link = inode_at(task, directory, path, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH).await?;
    let is_empty = task.user.read::<u8>(path)? == 0;
    let target = link
        .target(task.process.id)
        .map_err(|error| if is_empty { ENOENT } else { error })?;
    let length = target.text.len().min(room as usize);
    task.user
        .write_bytes(address, &target.text[..length])
        .map(|()| length)
}

pub fn getcwd(task: Caller, address: usize, room: usize) -> Result {
    let current = task.directories.current.borrow().clone();
    ensure(current.links.get() != 0, ENOENT)?;
    let mut path = path_of(&current, Some(&task.directories.root.borrow()));
    path.push(0);
    ensure(path.len() <= PATH_MAX as usize, ENAMETOOLONG)?;
    ensure(path.len() <= room, ERANGE)?;
    task.user.write_bytes(address, &path).map(|()| path.len())
}

fn entered(task: Caller, directory: Rc<Inode>) -> Result<Rc<Inode>> {
    ensure(directory.is_directory(), ENOTDIR)?;
    directory
        .check_access(&task.credentials(), MAY_EXECUTE)
        .map(|()| directory)
}

pub async fn chdir(task: Caller<'_>, path: usize) -> Result<()> {
    let directory = entered(task, inode_at(task, AT_FDCWD, path, 0).await?)?;
    task.directories.current.replace(directory);
    Ok(())
}

pub fn fchdir(task: Caller, number: usize) -> Result<()> {
    let directory = entered(task, task.table().descriptor(number)?.file.inode.clone())?;
    task.directories.current.replace(directory);
    Ok(())
}

pub async fn chroot(task: Caller<'_>, path: usize) -> Result<()> {
    let directory = entered(task, inode_at(task, AT_FDCWD, path, 0).await?)?;
    ensure(task.credentials().is_root(), EPERM)?;
    task.directories.root.replace(directory);
    Ok(())
}

pub fn umask(task: Caller, mask: u32) -> Result<u32> {
    Ok(task.directories.umask.replace(mask & 0o777))
}

pub async fn mount(
    task: Caller<'_>,
    _source: usize,
    path: usize,
    kind: usize,
    flags: u32,
) -> Result<()> {
    /// The flags that change nothing here.
    const IGNORED: u32 = MS_SILENT | MS_NOATIME | MS_NODIRATIME | MS_RELATIME | MS_STRICTATIME;
    let covered = inode_at(task, AT_FDCWD, path, 0).await?;
    ensure(task.credentials().is_root(), EPERM)?;
    ensure(flags & !IGNORED == 0 || flags == MS_MGC_VAL, EINVAL)?;
    let root = match &task.user.read_path(kind)?[..] {
        b"tmpfs" => mounts::new_root(&Volume::tmpfs(), 0o1777),
        b"proc" => procfs::new_proc(),
        b"sysfs" => procfs::new_sys(),
        _ => return Err(ENODEV),
    };
    ensure(covered.is_directory(), ENOTDIR)?;
    ensure(covered.links.get() != 0, ENOENT)?;
    let (directory, name) = covered.place.borrow().clone().ok_or(EBUSY)?;
    mounts::mount(Some((&directory, &name)), root)
}

pub async fn umount(task: Caller<'_>, path: usize, flags: u32) -> Result<()> {
    const NO_FOLLOW: u32 = 8;
    ensure(flags < 2 * NO_FOLLOW, EINVAL)?;
    let keeps_link = if flags & NO_FOLLOW == 0 {
        0
    } else {
        AT_SYMLINK_NOFOLLOW
    };
    let root = inode_at(task, AT_FDCWD, path, keeps_link).await?;
    ensure(task.credentials().is_root(), EPERM)?;
    let is_in_use = table().tasks.borrow().values().any(|other| {
        let (files, directories) = (other.table(), &other.directories);
        let open = files
            .numbers()
            .into_iter()
            .filter_map(|number| files.descriptor(number).ok());
        let mut used = Vec::from_iter(open.map(|descriptor| descriptor.file.inode.clone()));
        used.extend([&directories.root, &directories.current].map(|own| own.borrow().clone()));
        used.iter().any(|inode| inode.is_on_same_volume(&root))
    });
    mounts::unmount(&root, is_in_use)
}
