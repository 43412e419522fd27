//! The server's end of the protocol: it checks each call, and follows its paths.

use super::handles::{Handles, Open};
use super::large_calls::LargeCalls;
use super::path::{Place, resolve};
use super::settings::Directory;
use super::store::{Store, end_of};
use crate::metadata::ModeType;
use crate::protocol::{Files, Listing, MAX_TRANSFER, New, check_name};
use crate::{Attributes, Error, FileType, Metadata, OpenOptions, Result, Space};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::Cell;
use rel4::ipc::Caller;

/// The root's process number, and the badge that it has.
const ROOT: u64 = 0;

pub struct Service<S: Store> {
    store: S,
    /// By badge.
    tops: BTreeMap<u64, Open<S::Node>>,
    handles: Handles<S::Node>,
    is_shut_down: Cell<bool>,
}

fn open_dir<Node>(node: Node, can_write: bool) -> Open<Node> {
    Open {
        node,
        can_read: false,
        can_write,
        appends: false,
        is_node: false,
    }
}

/// Makes a directory and those on the way. It follows no link, which a process that has one of
/// them could have put there.
async fn make_top<S: Store>(store: &S, path: &str) -> Result<S::Node> {
    let (mut dir, large_calls) = (store.root(), LargeCalls::of_new_process());
    for name in path.split_inclusive('/') {
        let place = resolve(store, &dir, name.as_bytes(), false, &large_calls)
            .await?
            .0;
        dir = match place.node {
            Some(node) if store.metadata(&node).is_dir() => node,
            Some(_) => return Err(Error::NotADirectory),
            None => {
                store
                    .create(place.name()?, New::plain(ModeType::DIR))
                    .await?
            }
        };
    }
    Ok(dir)
}

impl<S: Store> Service<S> {
    pub async fn new(store: S, directories: &[Directory]) -> Result<Self> {
        let is_writable = !store.is_read_only();
        let mut tops = BTreeMap::from([(ROOT, open_dir(store.root(), is_writable))]);
        for directory in directories {
            let node = make_top(&store, &directory.path).await;
            let node =
                node.inspect_err(|error| log::error!("cannot make `{}`: {error}", directory.path))?;
            tops.insert(
                directory.badge,
                open_dir(node, is_writable && directory.is_writable),
            );
        }
        Ok(Self {
            store,
            tops,
            handles: Handles::new(),
            is_shut_down: Cell::new(false),
        })
    }

    fn check_running(&self) -> Result<()> {
        match self.is_shut_down.get() {
            true => Err(Error::ShutDown),
            false => Ok(()),
        }
    }

    fn kind(&self, node: &S::Node) -> FileType {
        self.store.metadata(node).file_type()
    }

    fn get(&self, caller: Caller, id: u64) -> Result<Open<S::Node>> {
        self.check_running()?;
        self.handles.get(caller, id)
    }

    fn dir(&self, caller: Caller, id: u64, changes: bool) -> Result<Open<S::Node>> {
        let open = self.get(caller, id)?;
        match self.kind(&open.node) {
            FileType::Dir if changes && !open.can_write => Err(Error::ReadOnlyFilesystem),
            FileType::Dir => Ok(open),
            _ => Err(Error::NotADirectory),
        }
    }

    fn file(&self, caller: Caller, id: u64, changes: bool) -> Result<Open<S::Node>> {
        let open = self.get(caller, id)?;
        let is_allowed = if changes {
            open.can_write
        } else {
            open.can_read
        };
        match self.kind(&open.node) {
            FileType::File if is_allowed => Ok(open),
            FileType::File if open.is_node => Err(Error::ReadOnlyFilesystem),
            FileType::File => Err(Error::PermissionDenied),
            FileType::Dir => Err(Error::IsADirectory),
            _ => Err(Error::invalid("the file is not a regular one")),
        }
    }

    /// Opens what `finding` gives within `dir` as the node `new`.
    async fn add_node(
        &self,
        caller: Caller,
        new: u64,
        dir: &Open<S::Node>,
        finding: impl Future<Output = Result<S::Node>>,
    ) -> Result<Metadata> {
        let opening = async {
            Ok(Open {
                node: finding.await?,
                can_read: true,
                can_write: dir.can_write,
                appends: false,
                is_node: true,
            })
        };
        self.handles.add(caller, new, opening).await?;
        Ok(self.store.metadata(&self.handles.get(caller, new)?.node))
    }

    async fn target_of(&self, link: &S::Node) -> Result<Vec<u8>> {
        match self.kind(link) {
            FileType::Symlink => self.store.read_link(link).await,
            _ => Err(Error::invalid("the file is not a symbolic link")),
        }
    }

    async fn resolve(
        &self,
        caller: Caller,
        dir: &Open<S::Node>,
        path: &[u8],
        follow: bool,
    ) -> Result<(Place<S::Node>, Vec<u8>)> {
        resolve(
            &self.store,
            &dir.node,
            path,
            follow,
            &self.handles.large_calls(caller)?,
        )
        .await
    }

    /// What `path` leads to.
    async fn find(
        &self,
        caller: Caller,
        dir: &Open<S::Node>,
        path: &[u8],
        follow: bool,
    ) -> Result<S::Node> {
        (self.resolve(caller, dir, path, follow).await?.0.node).ok_or(Error::NotFound)
    }

    /// The place of the last name of `path`, which is to be changed.
    async fn place(&self, caller: Caller, dir: u64, path: &[u8]) -> Result<Place<S::Node>> {
        Ok(self
            .resolve(caller, &self.dir(caller, dir, true)?, path, false)
            .await?
            .0)
    }

    async fn create(&self, place: &Place<S::Node>, new: New) -> Result<S::Node> {
        self.store
            .create(place.free_name(new.mode_type.file_type())?, new)
            .await
    }

    async fn open_file(
        &self,
        caller: Caller,
        dir: &Open<S::Node>,
        path: &[u8],
        options: &OpenOptions,
    ) -> Result<S::Node> {
        let node = loop {
            let place = self
                .resolve(caller, dir, path, !options.create_new)
                .await?
                .0;
            if !options.create_new && (place.node.is_some() || !options.creates()) {
                break place.node.ok_or(Error::NotFound)?;
            }
            match self.create(&place, New::plain(ModeType::FILE)).await {
                // Another call has made it meanwhile.
                Err(Error::AlreadyExists) if !options.create_new => {}
                outcome => return outcome,
            }
        };
        let metadata = self.store.metadata(&node);
        match metadata.file_type() {
            FileType::File if options.writes() && metadata.permissions.readonly() => {
                Err(Error::PermissionDenied)
            }
            FileType::File if options.truncate => self.store.set_len(&node, 0).await.map(|()| node),
            FileType::File => Ok(node),
            FileType::Dir => Err(Error::IsADirectory),
            _ => Err(Error::Unsupported),
        }
    }
}

impl<S: Store> Files for Service<S> {
    async fn open_top(&self, caller: Caller, new: u64) -> Result<()> {
        self.check_running()?;
        let top = self.tops.get(&caller.badge).ok_or_else(|| {
            let badge = caller.badge;
            log::warn!(
                "the badge {badge} has no directory: give it one with `.directory({badge}, path)`"
            );
            Error::PermissionDenied
        })?;
        self.handles
            .add(caller, new, async { Ok(top.clone()) })
            .await
    }

    async fn open_dir(&self, caller: Caller, new: u64, dir: u64, path: &[u8]) -> Result<()> {
        let dir = self.dir(caller, dir, false)?;
        let opening = async {
            let node = self.find(caller, &dir, path, true).await?;
            match self.kind(&node) {
                FileType::Dir => Ok(open_dir(node, dir.can_write)),
                _ => Err(Error::NotADirectory),
            }
        };
        self.handles.add(caller, new, opening).await
    }

    async fn open(
        &self,
        caller: Caller,
        new: u64,
        dir: u64,
        path: &[u8],
        options: OpenOptions,
    ) -> Result<()> {
        options.check()?;
        let dir = self.dir(caller, dir, options.writes())?;
        let opening = async {
            Ok(Open {
                node: self.open_file(caller, &dir, path, &options).await?,
                can_read: options.read,
                can_write: options.writes(),
                appends: options.append,
                is_node: false,
            })
        };
        self.handles.add(caller, new, opening).await
    }

    async fn close(&self, caller: Caller, id: u64) {
        self.handles.close(caller, id);
    }

    async fn metadata_at(
        &self,
        caller: Caller,
        dir: u64,
        path: &[u8],
        follow: bool,
    ) -> Result<Metadata> {
        let node = self
            .find(caller, &self.dir(caller, dir, false)?, path, follow)
            .await?;
        Ok(self.store.metadata(&node))
    }

    async fn set_attributes_at(
        &self,
        caller: Caller,
        dir: u64,
        path: &[u8],
        attributes: Attributes,
    ) -> Result<()> {
        let node = self
            .find(caller, &self.dir(caller, dir, true)?, path, true)
            .await?;
        self.store.set_attributes(&node, attributes).await
    }

    async fn canonicalize(&self, caller: Caller, dir: u64, path: &[u8]) -> Result<Vec<u8>> {
        let (place, names) = self
            .resolve(caller, &self.dir(caller, dir, false)?, path, true)
            .await?;
        place.existing()?;
        Ok(if names.is_empty() { b"/".into() } else { names })
    }

    async fn read_link(&self, caller: Caller, dir: u64, path: &[u8]) -> Result<Vec<u8>> {
        let node = self
            .find(caller, &self.dir(caller, dir, false)?, path, false)
            .await?;
        self.target_of(&node).await
    }

    async fn create_dir(&self, caller: Caller, dir: u64, path: &[u8]) -> Result<()> {
        let place = self.place(caller, dir, path).await?;
        self.create(&place, New::plain(ModeType::DIR))
            .await
            .map(drop)
    }

    async fn symlink(&self, caller: Caller, dir: u64, target: &[u8], path: &[u8]) -> Result<()> {
        let new = New {
            target: target.into(),
            ..New::plain(ModeType::SYMLINK)
        }
        .checked()?;
        self.create(&self.place(caller, dir, path).await?, new)
            .await
            .map(drop)
    }

    async fn hard_link(&self, caller: Caller, dir: u64, from: &[u8], to: &[u8]) -> Result<()> {
        let node = self
            .find(caller, &self.dir(caller, dir, true)?, from, false)
            .await?;
        let place = self.place(caller, dir, to).await?;
        match self.kind(&node) {
            FileType::Dir => Err(Error::IsADirectory),
            kind => self.store.link(place.free_name(kind)?, &node).await,
        }
    }

    async fn rename(&self, caller: Caller, dir: u64, from: &[u8], to: &[u8]) -> Result<()> {
        let from = self.place(caller, dir, from).await?;
        let is_dir = self.kind(from.existing()?).is_dir();
        let to = self.place(caller, dir, to).await?.without_node();
        let (old, new) = (from.name()?, to.name()?);
        if to.is_for_dir && !is_dir {
            return Err(Error::NotADirectory);
        }
        self.store.rename(old, new).await
    }

    async fn remove(&self, caller: Caller, dir: u64, path: &[u8], is_dir: bool) -> Result<()> {
        let place = self.place(caller, dir, path).await?.without_node();
        self.store.remove(place.name()?, is_dir).await
    }

    async fn list(&self, caller: Caller, dir: u64, cursor: &[u8]) -> Result<Listing> {
        let large_calls = self.handles.large_calls(caller)?;
        let _permit = large_calls.acquire().await;
        self.store
            .list(&self.dir(caller, dir, false)?.node, cursor)
            .await
    }

    async fn read(&self, caller: Caller, file: u64, offset: u64, length: usize) -> Result<Vec<u8>> {
        let file = self.file(caller, file, false)?;
        self.store
            .read(&file.node, offset, length.min(MAX_TRANSFER))
            .await
    }

    async fn write(&self, caller: Caller, file: u64, offset: u64, bytes: &[u8]) -> Result<u64> {
        let file = self.file(caller, file, true)?;
        match bytes.len() {
            0 => Ok(offset),
            1..=MAX_TRANSFER => {
                self.store
                    .write(&file.node, (!file.appends).then_some(offset), bytes)
                    .await
            }
            _ => Err(Error::invalid("one call writes at most 124 KiB")),
        }
    }

    async fn set_len(&self, caller: Caller, file: u64, length: u64) -> Result<()> {
        let file = self.file(caller, file, true)?;
        self.store.set_len(&file.node, end_of(length, 0)?).await
    }

    async fn metadata(&self, caller: Caller, id: u64) -> Result<Metadata> {
        Ok(self.store.metadata(&self.get(caller, id)?.node))
    }

    async fn set_attributes(&self, caller: Caller, id: u64, attributes: Attributes) -> Result<()> {
        // As on Unix, the file need not be open for writing.
        match self
            .tops
            .get(&caller.badge)
            .is_some_and(|top| top.can_write)
        {
            true => {
                self.store
                    .set_attributes(&self.get(caller, id)?.node, attributes)
                    .await
            }
            false => Err(Error::ReadOnlyFilesystem),
        }
    }

    async fn open_node(&self, caller: Caller, new: u64, dir: u64) -> Result<Metadata> {
        let dir = self.dir(caller, dir, false)?;
        self.add_node(caller, new, &dir, async { Ok(dir.node.clone()) })
            .await
    }

    async fn lookup_node(
        &self,
        caller: Caller,
        new: u64,
        dir: u64,
        name: &[u8],
    ) -> Result<Metadata> {
        let (dir, name) = (self.dir(caller, dir, false)?, check_name(name)?);
        let finding = async {
            self.store
                .lookup((&dir.node, name))
                .await?
                .ok_or(Error::NotFound)
        };
        self.add_node(caller, new, &dir, finding).await
    }

    async fn create_node(
        &self,
        caller: Caller,
        new: u64,
        dir: u64,
        name: &[u8],
        what: New,
    ) -> Result<Metadata> {
        let (dir, name) = (self.dir(caller, dir, true)?, check_name(name)?);
        let what = what.checked()?;
        let making = async { self.store.create((&dir.node, name), what).await };
        self.add_node(caller, new, &dir, making).await
    }

    async fn link_node(&self, caller: Caller, dir: u64, name: &[u8], node: u64) -> Result<()> {
        let (dir, node) = (self.dir(caller, dir, true)?, self.get(caller, node)?.node);
        match self.kind(&node) {
            FileType::Dir => Err(Error::IsADirectory),
            _ => self.store.link((&dir.node, check_name(name)?), &node).await,
        }
    }

    async fn remove_node(&self, caller: Caller, dir: u64, name: &[u8], is_dir: bool) -> Result<()> {
        let (dir, name) = (self.dir(caller, dir, true)?, check_name(name)?);
        self.store.remove((&dir.node, name), is_dir).await
    }

    async fn rename_node(
        &self,
        caller: Caller,
        dir: u64,
        name: &[u8],
        to: u64,
        to_name: &[u8],
    ) -> Result<()> {
        let (from, name) = (self.dir(caller, dir, true)?, check_name(name)?);
        let (to, to_name) = (self.dir(caller, to, true)?, check_name(to_name)?);
        self.store
            .rename((&from.node, name), (&to.node, to_name))
            .await
    }

    async fn read_link_node(&self, caller: Caller, link: u64) -> Result<Vec<u8>> {
        self.target_of(&self.get(caller, link)?.node).await
    }

    async fn sync(&self, caller: Caller, id: u64) -> Result<()> {
        self.get(caller, id)?;
        self.store.sync().await
    }

    async fn space(&self, caller: Caller, id: u64) -> Result<Space> {
        self.get(caller, id)?;
        self.store.space().await
    }

    async fn shut_down(&self, caller: Caller) -> Result<()> {
        if caller.process != ROOT {
            return Err(Error::PermissionDenied);
        }
        self.is_shut_down.set(true);
        self.store.shut_down().await
    }

    fn disconnected(&self, caller: Caller) {
        self.handles.close_all(caller);
    }
}
