//! The table of mounts. A mount is an entry of a directory that leads to another volume.

use super::inode::{Content, Inode};
use super::volume::Volume;
use crate::abi::*;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;

const MAX_MOUNTS: usize = 256;

struct Mount {
    root: Rc<Inode>,
    /// What it hides.
    covered: Option<Rc<Inode>>,
}

rel4::thread_local! {
    static MOUNTS: RefCell<Vec<Mount>> = RefCell::default();
}

/// An empty directory, as the root of a volume in memory.
pub fn new_root(volume: &Rc<Volume>, permissions: u32) -> Rc<Inode> {
    let mode = S_IFDIR | permissions;
    Rc::new(Inode::new(volume, mode, (0, 0), Content::new(mode, b"")))
}

/// Mounts `root` under a name in a directory, which need not have that name. Without a place it is `/`.
pub fn mount(place: Option<(&Rc<Inode>, &[u8])>, root: Rc<Inode>) -> Result<()> {
    ensure(MOUNTS.with_borrow(Vec::len) < MAX_MOUNTS, ENOSPC)?;
    ensure(
        place.is_none_or(|(directory, _)| matches!(directory.content, Content::Directory(_))),
        EBUSY,
    )?;
    let covered = place.and_then(|(directory, name)| directory.known_child(name).flatten());
    place.inspect(|(directory, name)| directory.set_entry(name, Some(&root)));
    MOUNTS.with_borrow_mut(|mounts| mounts.push(Mount { root, covered }));
    Ok(())
}

/// Removes a mount of a kind that `mount` can make, with all its files.
pub fn unmount(root: &Rc<Inode>, is_in_use: bool) -> Result<()> {
    let all = roots();
    let position = all.iter().position(|own| Rc::ptr_eq(own, root));
    let position = position.ok_or(EINVAL)?;
    let (directory, name) = root.place.borrow().clone().ok_or(EBUSY)?;
    let is_below = |other: &Rc<Inode>| {
        other
            .ancestors()
            .skip(1)
            .any(|above| Rc::ptr_eq(&above, root))
    };
    let is_on_top =
        (directory.known_child(&name).flatten()).is_some_and(|top| Rc::ptr_eq(&top, root));
    let is_free = !is_in_use && is_on_top && !all.iter().any(is_below);
    ensure(
        matches!(root.volume.kind, "tmpfs" | "proc" | "sysfs") && is_free,
        EBUSY,
    )?;
    let mount = MOUNTS.with_borrow_mut(|mounts| mounts.remove(position));
    directory.set_entry(&name, mount.covered.as_ref());
    root.clear_tree();
    Ok(())
}

/// The roots of all mounts, oldest first.
pub fn roots() -> Vec<Rc<Inode>> {
    MOUNTS.with_borrow(|mounts| mounts.iter().map(|mount| mount.root.clone()).collect())
}
