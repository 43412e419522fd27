//! Files by handle and single names, for a system that follows paths and checks permissions itself.

use crate::connection::Handle;
use crate::error::{fail, passed};
use crate::metadata::ModeType;
use crate::protocol::{New, check_name, check_path};
use crate::{Attributes, Dir, Error, Metadata, Permissions, ReadDir, Result};
use alloc::rc::Rc;
use alloc::vec::Vec;

/// A file of any kind, which [`Dir::node`] leads to. Dropping it closes it.
///
/// A name is that of one entry: it is neither `.` nor `..`, and has no `/`. No symbolic link is followed,
/// and no permission bit is checked. The nodes of a read-only directory change nothing.
///
/// A removed file keeps its contents while it has a node. A node stays on the thread that connected.
#[derive(Debug)]
pub struct Node(Rc<Handle>);

/// What [`Node::create`] makes.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewNode<'a> {
    /// The `S_IFMT` bits of any of Unix's seven kinds, and the permission bits. A symbolic link gets `0o777`.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// For a device, its number as in Linux's `st_rdev`.
    pub rdev: u64,
    /// For a symbolic link, its target.
    pub target: &'a [u8],
}

impl NewNode<'_> {
    fn encode(self) -> Result<New> {
        let too_large = Error::invalid("a device's major number has 12 bits, and its minor one 20");
        Ok(New {
            mode_type: ModeType::of_mode(self.mode),
            permissions: Permissions::from_mode(self.mode),
            uid: self.uid,
            gid: self.gid,
            rdev: self.rdev.try_into().map_err(|_| too_large)?,
            target: check_path(self.target)?.into(),
        })
    }
}

impl Node {
    pub(crate) fn opened(new: Handle, answer: Result<Metadata>) -> Result<(Self, Metadata)> {
        let (handle, metadata) = new.opened(answer)?;
        Ok((Self(Rc::new(handle)), metadata))
    }

    /// The number of another node, which means something only on its own connection.
    async fn id_of(&self, other: &Self) -> Result<u64> {
        match self.0.shares_connection_with(&other.0) {
            true => Ok(other.0.id),
            false => {
                fail(Error::invalid(
                    "the two nodes come from different connections",
                ))
                .await
            }
        }
    }

    /// What this name in a directory stands for, if anything.
    pub async fn lookup(&self, name: &[u8]) -> Result<Option<(Self, Metadata)>> {
        let (name, new) = (passed(check_name(name)).await?, self.0.another());
        let answer = self.0.calls().lookup_node(new.id, self.0.id, name).await?;
        match Self::opened(new, answer) {
            Err(Error::NotFound) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Makes a file under a free name in a directory, in one step.
    pub async fn create(&self, name: &[u8], new: NewNode<'_>) -> Result<(Self, Metadata)> {
        let what = passed(check_name(name).and(new.encode())).await?;
        let new = self.0.another();
        let answer = self
            .0
            .calls()
            .create_node(new.id, self.0.id, name, what)
            .await?;
        Self::opened(new, answer)
    }

    /// Gives `node`, which is no directory and has not been removed, a further name in this directory.
    pub async fn link(&self, name: &[u8], node: &Self) -> Result<()> {
        let (name, node) = (passed(check_name(name)).await?, self.id_of(node).await?);
        self.0.calls().link_node(self.0.id, name, node).await?
    }

    /// Removes a name from a directory: that of an empty directory if `is_dir`, and otherwise of any other file.
    pub async fn remove(&self, name: &[u8], is_dir: bool) -> Result<()> {
        let name = passed(check_name(name)).await?;
        self.0.calls().remove_node(self.0.id, name, is_dir).await?
    }

    /// Moves an entry to the directory `to`, and replaces what is there, as [`Dir::rename`] does.
    pub async fn rename(&self, name: &[u8], to: &Self, to_name: &[u8]) -> Result<()> {
        passed(check_name(name).and(check_name(to_name))).await?;
        let to = self.id_of(to).await?;
        self.0
            .calls()
            .rename_node(self.0.id, name, to, to_name)
            .await?
    }

    /// Lists a directory, without `.` and `..`, in no particular order.
    pub fn read_dir(&self) -> ReadDir {
        ReadDir::new(Dir(self.0.clone()))
    }

    /// The target of a symbolic link.
    pub async fn read_link(&self) -> Result<Vec<u8>> {
        self.0.calls().read_link_node(self.0.id).await?
    }

    /// Reads from `offset`, and returns the count. The buffer is full unless the file ends first.
    pub async fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.0.read_at(buffer, offset).await
    }

    /// Writes all the bytes at `offset`. A gap before them reads as zeros. After an error, a first part may
    /// have been written.
    pub async fn write_all_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.0.write_all_at(bytes, offset).await
    }

    /// Shortens the file, or lengthens it with zeros.
    pub async fn set_len(&self, length: u64) -> Result<()> {
        self.0.set_len(length).await
    }

    /// The file's metadata.
    pub async fn metadata(&self) -> Result<Metadata> {
        self.0.metadata().await
    }

    /// Changes the file's metadata. A new owner or group leaves the permission bits as they are.
    pub async fn set_attributes(&self, attributes: Attributes) -> Result<()> {
        self.0.set_attributes(attributes).await
    }
}
