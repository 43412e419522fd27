//! Following a path, and finding an inode's.

use super::inode::Inode;
use crate::abi::*;
use crate::base::credentials::{Credentials, MAY_EXECUTE, MAY_WRITE};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

const MAX_LINKS: usize = 40;

/// Who follows a path.
pub struct Walker {
    pub root: Rc<Inode>,
    pub credentials: Rc<Credentials>,
    pub process: u32,
}

/// Where a path leads.
pub struct Place {
    /// What is there, if anything.
    pub inode: Option<Rc<Inode>>,
    /// The directory of the last name.
    pub directory: Rc<Inode>,
    text: Vec<u8>,
    name: Range<usize>,
}

impl Place {
    /// The last name. It is empty for `/`.
    pub fn name(&self) -> &[u8] {
        &self.text[self.name.clone()]
    }

    /// Whether the last name is an entry of the directory that could be changed.
    pub fn has_name(&self) -> bool {
        !matches!(self.name(), b"" | b"." | b"..")
    }

    /// Whether a slash follows the last name.
    pub fn is_for_directory(&self) -> bool {
        self.name.end < self.text.len()
    }

    #[inline]
    pub fn existing(&self) -> Result<&Rc<Inode>> {
        let inode = self.inode.as_ref().ok_or(ENOENT)?;
        ensure(inode.is_directory() || !self.is_for_directory(), ENOTDIR)?;
        Ok(inode)
    }

    /// Checks that the caller may add the name, or take it from its file.
    pub fn check_change(&self, credentials: &Credentials) -> Result<()> {
        (self.directory).check_access(credentials, MAY_WRITE | MAY_EXECUTE)?;
        let owns = |inode: &Rc<Inode>| credentials.owns(inode.owner.get().0);
        let is_sticky = self.directory.mode.get() & S_ISVTX != 0;
        let is_protected = is_sticky && !owns(&self.directory);
        ensure(!is_protected || self.inode.as_ref().is_none_or(owns), EPERM)
    }
}

/// What to do with a symbolic link at the end of a path.
#[derive(Clone, Copy, PartialEq)]
pub enum LastLink {
    Follow,
    /// Unless a slash follows it.
    Keep,
    /// For a call that changes the name itself.
    AlwaysKeep,
}

impl Walker {
    /// Follows `text`, which starts at `start` unless it is absolute.
    pub async fn resolve(
        &self,
        start: Rc<Inode>,
        mut text: Vec<u8>,
        last_link: LastLink,
    ) -> Result<Place> {
        let (mut directory, mut position, mut links) = (start, 0, 0);
        loop {
            if position == 0 && *text.first().ok_or(ENOENT)? == b'/' {
                directory = self.root.clone();
            }
            let skip = |from: usize, slashes: bool| {
                let rest = text[from..].iter();
                from + rest.take_while(|&&byte| (byte == b'/') == slashes).count()
            };
            let first = skip(position, true);
            let name = first..skip(first, false);
            position = skip(name.end, true);
            ensure(directory.is_directory(), ENOTDIR)?;
            directory.check_access(&self.credentials, MAY_EXECUTE)?;
            ensure(name.len() <= NAME_MAX as usize, ENAMETOOLONG)?;
            let mut inode = match &text[name.clone()] {
                b".." if !Rc::ptr_eq(&directory, &self.root) => {
                    directory.ancestors().take(2).last()
                }
                b"" | b"." | b".." => Some(directory.clone()),
                name => directory.child(name).await?,
            };
            let is_last = position == text.len();
            let follows = match last_link {
                LastLink::Follow => true,
                LastLink::Keep => name.end < text.len(),
                LastLink::AlwaysKeep => !is_last,
            };
            if let Some(link) = inode
                .as_ref()
                .filter(|own| follows && own.kind() == S_IFLNK)
            {
                links += 1;
                ensure(links <= MAX_LINKS, ELOOP)?;
                let mut target = link.target(self.process)?;
                if target.inode.is_none() {
                    target.text.extend(&text[name.end..]);
                    (text, position) = (target.text, 0);
                    continue;
                }
                inode = target.inode;
            }
            if is_last {
                return Ok(Place {
                    inode,
                    directory,
                    text,
                    name,
                });
            }
            directory = inode.ok_or(ENOENT)?;
        }
    }

    pub async fn find(&self, start: Rc<Inode>, text: &[u8]) -> Result<Rc<Inode>> {
        let place = self.resolve(start, text.into(), LastLink::Follow).await?;
        place.existing().cloned()
    }
}

/// The path from `root` to an inode, or from the top if it is not below `root`.
pub fn path_of(inode: &Rc<Inode>, root: Option<&Rc<Inode>>) -> Vec<u8> {
    let is_below_root = |own: &Rc<Inode>| root.is_none_or(|root| !Rc::ptr_eq(own, root));
    let below = inode.ancestors().take_while(is_below_root);
    let names =
        Vec::from_iter(below.filter_map(|own| Some(own.place.borrow().as_ref()?.1.clone())));
    if names.is_empty() {
        return b"/".into();
    }
    let parts = names.iter().rev().flat_map(|name| [b"/", &name[..]]);
    parts.flatten().copied().collect()
}
