//! A file system in the server's heap.

use super::store::{Name, Store, check_kind, end_of, pieces};
use crate::block::protocol::SECTOR;
use crate::metadata::ModeType;
use crate::protocol::{Entry, Listing, MAX_ENTRIES, New};
use crate::{Attributes, Error, Metadata, Result, Space};
use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Bound;
use rel4::time::SystemTime;

const PAGE: usize = 4096;
/// What a file is charged, and a name. They cover the first node of each of their maps.
const NODE_BYTES: usize = 1024;
const NAME_BYTES: usize = 512;
/// As on ext4.
const MAX_LINKS: u16 = 65_000;

/// The bytes that are free.
struct Budget(Cell<usize>);

impl Budget {
    fn take(&self, bytes: usize) -> Result<()> {
        self.0
            .set(self.0.get().checked_sub(bytes).ok_or(Error::StorageFull)?);
        Ok(())
    }

    fn give_back(&self, bytes: usize) {
        self.0.update(|free| free + bytes);
    }
}

pub struct Inode {
    metadata: Metadata,
    /// Of a file or a symbolic link, by number. A missing one is zeros, as is all that lies past the length.
    pages: BTreeMap<u64, Vec<u8>>,
    entries: BTreeMap<Vec<u8>, Node>,
    /// Of a directory.
    parent: Weak<RefCell<Inode>>,
    budget: Rc<Budget>,
}

type Node = Rc<RefCell<Inode>>;

impl Inode {
    fn write(&mut self, offset: u64, mut bytes: &[u8]) -> Result<u64> {
        let end = end_of(offset, bytes.len())?;
        let missing =
            pieces(offset..end, PAGE).filter(|(number, _)| !self.pages.contains_key(number));
        self.budget.take(missing.count() * PAGE)?;
        for (number, within) in pieces(offset..end, PAGE) {
            let (piece, rest) = bytes.split_at(within.len());
            self.pages.entry(number).or_insert_with(|| vec![0; PAGE])[within]
                .copy_from_slice(piece);
            bytes = rest;
        }
        self.metadata.length = self.metadata.length.max(end);
        self.touch();
        Ok(end)
    }

    fn read(&self, offset: u64, length: usize) -> Vec<u8> {
        let length = self
            .metadata
            .length
            .saturating_sub(offset)
            .min(length as u64);
        let mut bytes = Vec::with_capacity(length as usize);
        for (number, within) in pieces(offset..offset + length, PAGE) {
            match self.pages.get(&number) {
                Some(page) => bytes.extend_from_slice(&page[within]),
                None => bytes.resize(bytes.len() + within.len(), 0),
            }
        }
        bytes
    }

    fn touch(&mut self) {
        self.metadata.modified = SystemTime::now();
        self.metadata.changed = self.metadata.modified;
        self.metadata.blocks = (self.pages.len() * PAGE / SECTOR) as u64;
    }

    fn check_free(&self, name: &[u8]) -> Result<()> {
        match self.metadata.links {
            0 => Err(Error::NotFound),
            _ if self.entries.contains_key(name) => Err(Error::AlreadyExists),
            _ => Ok(()),
        }
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        self.budget.give_back(NODE_BYTES + self.pages.len() * PAGE);
    }
}

fn find((dir, name): Name<'_, Node>) -> Option<Node> {
    dir.borrow().entries.get(name).cloned()
}

/// Adds a name, which has been charged.
fn attach((dir, name): Name<'_, Node>, node: &Node) {
    let (mut parent, mut child) = (dir.borrow_mut(), node.borrow_mut());
    parent.entries.insert(name.into(), node.clone());
    parent.touch();
    child.metadata.links += 1;
    child.metadata.changed = parent.metadata.changed;
    child.parent = Rc::downgrade(dir);
}

fn detach((dir, name): Name<'_, Node>) {
    let mut parent = dir.borrow_mut();
    if let Some(node) = parent.entries.remove(name) {
        parent.touch();
        let child = &mut node.borrow_mut().metadata;
        child.links -= 1;
        child.changed = parent.metadata.changed;
    }
}

fn check_removable(node: &Node, is_dir: bool) -> Result<()> {
    check_kind(node.borrow().metadata.file_type(), is_dir)?;
    match node.borrow().entries.is_empty() {
        true => Ok(()),
        false => Err(Error::DirectoryNotEmpty),
    }
}

pub struct Ram {
    root: Node,
    budget: Rc<Budget>,
    bytes: usize,
    last_number: Cell<u64>,
}

fn new_node(new: &New, number: u64, budget: &Rc<Budget>) -> Node {
    let now = SystemTime::now();
    Rc::new(RefCell::new(Inode {
        metadata: Metadata {
            mode_type: new.mode_type,
            length: 0,
            blocks: 0,
            number,
            links: 0,
            permissions: new.permissions,
            uid: new.uid,
            gid: new.gid,
            rdev: new.rdev,
            accessed: now,
            modified: now,
            changed: now,
            created: now,
        },
        pages: BTreeMap::new(),
        entries: BTreeMap::new(),
        parent: Weak::new(),
        budget: budget.clone(),
    }))
}

impl Ram {
    pub fn new(bytes: usize) -> Self {
        let budget = Rc::new(Budget(Cell::new(bytes)));
        let root = new_node(&New::plain(ModeType::DIR), 1, &budget);
        root.borrow_mut().metadata.links = 1;
        Self {
            root,
            budget,
            bytes,
            last_number: Cell::new(1),
        }
    }
}

impl Store for Ram {
    type Node = Node;

    fn root(&self) -> Node {
        self.root.clone()
    }

    fn is_read_only(&self) -> bool {
        false
    }

    fn metadata(&self, node: &Node) -> Metadata {
        node.borrow().metadata
    }

    async fn set_attributes(&self, node: &Node, attributes: Attributes) -> Result<()> {
        let metadata = &mut node.borrow_mut().metadata;
        metadata.permissions = attributes.permissions.unwrap_or(metadata.permissions);
        metadata.uid = attributes.uid.unwrap_or(metadata.uid);
        metadata.gid = attributes.gid.unwrap_or(metadata.gid);
        metadata.accessed = attributes.accessed.unwrap_or(metadata.accessed);
        metadata.modified = attributes.modified.unwrap_or(metadata.modified);
        metadata.changed = SystemTime::now();
        Ok(())
    }

    async fn lookup(&self, name: Name<'_, Node>) -> Result<Option<Node>> {
        Ok(find(name))
    }

    /// The cursor is the last name that was listed.
    async fn list(&self, dir: &Node, cursor: &[u8]) -> Result<Listing> {
        let dir = dir.borrow();
        let rest = dir
            .entries
            .range::<[u8], _>((Bound::Excluded(cursor), Bound::Unbounded));
        let entries = Vec::from_iter(rest.take(MAX_ENTRIES).map(|(name, node)| Entry {
            name: name.clone(),
            number: self.metadata(node).number,
            mode_type: self.metadata(node).mode_type,
        }));
        let next = entries.get(MAX_ENTRIES - 1).map(|last| last.name.clone());
        Ok(Listing { entries, next })
    }

    async fn create(&self, name: Name<'_, Node>, new: New) -> Result<Node> {
        name.0.borrow().check_free(name.1)?;
        self.budget.take(NODE_BYTES)?;
        self.last_number.update(|number| number + 1);
        let node = new_node(&new, self.last_number.get(), &self.budget);
        if new.mode_type == ModeType::SYMLINK {
            node.borrow_mut().write(0, &new.target)?;
        }
        self.budget.take(NAME_BYTES)?;
        attach(name, &node);
        Ok(node)
    }

    async fn link(&self, name: Name<'_, Node>, node: &Node) -> Result<()> {
        name.0.borrow().check_free(name.1)?;
        match self.metadata(node).links {
            0 => return Err(Error::NotFound),
            MAX_LINKS => return Err(Error::TooManyLinks),
            _ => self.budget.take(NAME_BYTES)?,
        }
        attach(name, node);
        Ok(())
    }

    async fn remove(&self, name: Name<'_, Node>, is_dir: bool) -> Result<()> {
        check_removable(&find(name).ok_or(Error::NotFound)?, is_dir)?;
        detach(name);
        self.budget.give_back(NAME_BYTES);
        Ok(())
    }

    async fn rename(&self, from: Name<'_, Node>, to: Name<'_, Node>) -> Result<()> {
        let node = find(from).ok_or(Error::NotFound)?;
        let mut above =
            core::iter::successors(Some(to.0.clone()), |dir| dir.borrow().parent.upgrade());
        let is_dir = self.metadata(&node).is_dir();
        if is_dir && above.any(|dir| Rc::ptr_eq(&dir, &node)) {
            return Err(Error::INTO_ITSELF);
        }
        match find(to) {
            Some(replaced) if Rc::ptr_eq(&replaced, &node) => return Ok(()),
            Some(_) => self.remove(to, is_dir).await?,
            None => to.0.borrow().check_free(to.1)?,
        }
        detach(from);
        attach(to, &node);
        Ok(())
    }

    async fn read_link(&self, link: &Node) -> Result<Vec<u8>> {
        Ok(link.borrow().read(0, PAGE))
    }

    async fn read(&self, file: &Node, offset: u64, length: usize) -> Result<Vec<u8>> {
        Ok(file.borrow().read(offset, length))
    }

    async fn write(&self, file: &Node, offset: Option<u64>, bytes: &[u8]) -> Result<u64> {
        let offset = offset.unwrap_or(self.metadata(file).length);
        file.borrow_mut().write(offset, bytes)
    }

    async fn set_len(&self, file: &Node, length: u64) -> Result<()> {
        let mut file = file.borrow_mut();
        let cut = file.pages.split_off(&length.div_ceil(PAGE as u64));
        self.budget.give_back(cut.len() * PAGE);
        if let Some(last) = file.pages.get_mut(&(length / PAGE as u64)) {
            last[length as usize % PAGE..].fill(0);
        }
        file.metadata.length = length;
        file.touch();
        Ok(())
    }

    async fn space(&self) -> Result<Space> {
        Ok(Space {
            total: self.bytes as u64,
            available: self.budget.0.get() as u64,
            files: (self.bytes / (NODE_BYTES + NAME_BYTES)) as u64,
            available_files: (self.budget.0.get() / (NODE_BYTES + NAME_BYTES)) as u64,
        })
    }

    async fn sync(&self) -> Result<()> {
        Ok(())
    }

    async fn shut_down(&self) -> Result<()> {
        Ok(())
    }
}
