//! A directory, and the operations on paths within it.

use crate::connection::Handle;
use crate::error::passed;
use crate::protocol::{FilesClient, MAX_TRANSFER, check_path};
use crate::{Attributes, Error, File, Metadata, Node, OpenOptions, Permissions};
use crate::{ReadDir, Result, SERVICE, Space};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

/// An open directory, with the functions of `tokio::fs` as its methods.
///
/// A path is text or bytes, with `/` between names. It starts at this directory, also if it begins with
/// `/`, and so does the target of a symbolic link that begins with `/`. A `..` that would leave the
/// directory gives [`Error::OutsideDirectory`].
///
/// A `Dir`, and all that is opened through it, stays on the thread that connected.
#[derive(Clone, Debug)]
pub struct Dir(pub(crate) Rc<Handle>);

async fn checked(path: &impl AsRef<[u8]>) -> Result<&[u8]> {
    passed(check_path(path.as_ref())).await
}

fn text(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| Error::InvalidData)
}

impl Dir {
    /// Connects to the file server, and opens the directory that this process
    /// [has been given](crate::server::Builder::directory). It waits until a server listens.
    pub async fn connect() -> Result<Self> {
        Self::connect_to(SERVICE).await
    }

    /// Like [`connect`](Self::connect), for the file server of this [name](crate::server::Builder::name).
    pub async fn connect_to(name: &str) -> Result<Self> {
        let top = Handle::connect(name).await?;
        top.calls().open_top(top.id).await??;
        Ok(Self(Rc::new(top)))
    }

    pub(crate) fn calls(&self) -> &FilesClient {
        self.0.calls()
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// This directory as a node, and its metadata.
    pub async fn node(&self) -> Result<(Node, Metadata)> {
        let new = self.0.another();
        let answer = self.calls().open_node(new.id, self.id()).await?;
        Node::opened(new, answer)
    }

    /// Opens a directory within this one. No path leads out of the new one either.
    pub async fn open_dir(&self, path: impl AsRef<[u8]>) -> Result<Self> {
        let (path, new) = (checked(&path).await?, self.0.another());
        self.calls().open_dir(new.id, self.id(), path).await??;
        Ok(Self(Rc::new(new)))
    }

    /// Opens a file as the options say.
    pub async fn open_with(&self, path: impl AsRef<[u8]>, options: &OpenOptions) -> Result<File> {
        let (path, new) = (checked(&path).await?, self.0.another());
        (self.calls().open(new.id, self.id(), path, options.clone())).await??;
        Ok(File::new(new))
    }

    /// Opens a file for reading.
    pub async fn open(&self, path: impl AsRef<[u8]>) -> Result<File> {
        self.open_with(path, OpenOptions::new().read(true)).await
    }

    /// Opens a file for writing, and makes or empties it.
    pub async fn create(&self, path: impl AsRef<[u8]>) -> Result<File> {
        let mut options = OpenOptions::new();
        self.open_with(path, options.write(true).create(true).truncate(true))
            .await
    }

    /// Reads a whole file.
    pub async fn read(&self, path: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path).await?.read_to_end(&mut bytes).await?;
        Ok(bytes)
    }

    /// Reads a whole file of UTF-8.
    pub async fn read_to_string(&self, path: impl AsRef<[u8]>) -> Result<String> {
        text(self.read(path).await?)
    }

    /// Makes these bytes the contents of a file.
    pub async fn write(&self, path: impl AsRef<[u8]>, contents: impl AsRef<[u8]>) -> Result<()> {
        self.create(path).await?.write_all(contents.as_ref()).await
    }

    /// Copies a file's contents and permissions, and returns its length. The two must be different files.
    pub async fn copy(&self, from: impl AsRef<[u8]>, to: impl AsRef<[u8]>) -> Result<u64> {
        let mut source = self.open(from).await?;
        let mut target = self
            .open_with(to, OpenOptions::new().write(true).create(true))
            .await?;
        let metadata = source.metadata().await?;
        if metadata.ino() == target.metadata().await?.ino() {
            return Err(Error::invalid("a file cannot be copied to itself"));
        }
        target.set_len(0).await?;
        let (mut bytes, mut length) = (vec![0; MAX_TRANSFER], 0);
        while let count @ 1.. = source.read(&mut bytes).await? {
            target.write_all(&bytes[..count]).await?;
            length += count as u64;
        }
        target.set_permissions(metadata.permissions()).await?;
        Ok(length)
    }

    /// The metadata of what the path leads to.
    pub async fn metadata(&self, path: impl AsRef<[u8]>) -> Result<Metadata> {
        (self
            .calls()
            .metadata_at(self.id(), checked(&path).await?, true))
        .await?
    }

    /// The same, but of a symbolic link itself if the path ends in one.
    pub async fn symlink_metadata(&self, path: impl AsRef<[u8]>) -> Result<Metadata> {
        (self
            .calls()
            .metadata_at(self.id(), checked(&path).await?, false))
        .await?
    }

    /// Whether the path leads to a file of any kind.
    pub async fn try_exists(&self, path: impl AsRef<[u8]>) -> Result<bool> {
        match self.metadata(path).await {
            Err(Error::NotFound) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// Sets the permission bits of what the path leads to.
    pub async fn set_permissions(
        &self,
        path: impl AsRef<[u8]>,
        permissions: Permissions,
    ) -> Result<()> {
        let (path, attributes) = (
            checked(&path).await?,
            Attributes::of_permissions(permissions),
        );
        self.calls()
            .set_attributes_at(self.id(), path, attributes)
            .await?
    }

    /// The path to the same file that begins with `/` and has no link, `.` or `..`.
    pub async fn canonicalize(&self, path: impl AsRef<[u8]>) -> Result<String> {
        text((self.calls().canonicalize(self.id(), checked(&path).await?)).await??)
    }

    /// Lists a directory, without `.` and `..`, in no particular order.
    pub async fn read_dir(&self, path: impl AsRef<[u8]>) -> Result<ReadDir> {
        self.open_dir(path).await.map(ReadDir::new)
    }

    /// Makes a directory.
    pub async fn create_dir(&self, path: impl AsRef<[u8]>) -> Result<()> {
        (self.calls().create_dir(self.id(), checked(&path).await?)).await?
    }

    /// Makes a directory and those on the way to it, unless they exist.
    pub async fn create_dir_all(&self, path: impl AsRef<[u8]>) -> Result<()> {
        let path = checked(&path).await?;
        let is_end =
            |&end: &usize| path[end - 1] != b'/' && path.get(end).is_none_or(|&next| next == b'/');
        for end in (1..=path.len()).filter(is_end) {
            match self.create_dir(&path[..end]).await {
                Err(_) if (self.metadata(&path[..end]).await).is_ok_and(|found| found.is_dir()) => {
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Removes a name of a file or a symbolic link. The file lives on while it has another, or is open.
    pub async fn remove_file(&self, path: impl AsRef<[u8]>) -> Result<()> {
        (self.calls().remove(self.id(), checked(&path).await?, false)).await?
    }

    /// Removes an empty directory.
    pub async fn remove_dir(&self, path: impl AsRef<[u8]>) -> Result<()> {
        (self.calls().remove(self.id(), checked(&path).await?, true)).await?
    }

    /// Removes a directory and all that is in it. It follows no symbolic link that it finds there, and
    /// if the path ends in one, it removes just that.
    pub async fn remove_dir_all(&self, path: impl AsRef<[u8]>) -> Result<()> {
        let path = path.as_ref();
        if self.symlink_metadata(path).await?.is_symlink() {
            return self.remove_file(path).await;
        }
        // Each holds a directory that is not yet empty, its name, and its parent.
        let mut unfinished = Vec::new();
        let mut next = Some((self.clone(), path.to_vec()));
        loop {
            if let Some((parent, name)) = next.take() {
                // This also refuses `.` and `..` before anything is removed.
                match parent.remove_dir(&name).await {
                    Err(Error::DirectoryNotEmpty) => {
                        unfinished.push((parent.read_dir(&name).await?, name, parent))
                    }
                    outcome => outcome?,
                }
            }
            let Some((entries, name, parent)) = unfinished.last_mut() else {
                return Ok(());
            };
            match entries.next_entry().await? {
                Some(entry) if entry.file_type().is_dir() => {
                    next = Some((entry.dir, entry.entry.name))
                }
                Some(entry) => entry.dir.remove_file(entry.file_name_bytes()).await?,
                None => {
                    parent.remove_dir(name).await?;
                    unfinished.pop();
                }
            }
        }
    }

    /// Moves a file or a directory, in one step that a power cut does not divide. It replaces a file, or an
    /// empty directory, at `to`.
    pub async fn rename(&self, from: impl AsRef<[u8]>, to: impl AsRef<[u8]>) -> Result<()> {
        let (from, to) = (checked(&from).await?, checked(&to).await?);
        self.calls().rename(self.id(), from, to).await?
    }

    /// Gives the file `original` the further name `link`.
    pub async fn hard_link(
        &self,
        original: impl AsRef<[u8]>,
        link: impl AsRef<[u8]>,
    ) -> Result<()> {
        let (original, link) = (checked(&original).await?, checked(&link).await?);
        self.calls().hard_link(self.id(), original, link).await?
    }

    /// Makes `link` a symbolic link to `original`, which need not exist.
    pub async fn symlink(&self, original: impl AsRef<[u8]>, link: impl AsRef<[u8]>) -> Result<()> {
        let (original, link) = (checked(&original).await?, checked(&link).await?);
        self.calls().symlink(self.id(), original, link).await?
    }

    /// The target of a symbolic link.
    pub async fn read_link(&self, path: impl AsRef<[u8]>) -> Result<String> {
        text((self.calls().read_link(self.id(), checked(&path).await?)).await??)
    }

    /// The size of the whole file system, and how much of it is free.
    pub async fn space(&self) -> Result<Space> {
        self.calls().space(self.id()).await?
    }

    /// Waits until every finished change to the file system is on the disk, as [`File::sync_all`] does.
    pub async fn sync_all(&self) -> Result<()> {
        self.calls().sync(self.id()).await?
    }

    /// Writes everything out and marks the disk clean. Every later call, of any client, gives
    /// [`Error::ShutDown`]. Only the root process may.
    pub async fn shut_down(&self) -> Result<()> {
        self.calls().shut_down().await?
    }
}
