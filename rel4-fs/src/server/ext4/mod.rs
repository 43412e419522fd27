//! The ext4 file system on the disk, through `rsext4`.
//!
//! That crate blocks and does one thing at a time, so it has a thread of its own. It works on the disk's
//! cache, where only a missing block makes it wait. What needs no change is done on the main thread, from
//! the inodes, names and blocks in memory, and so is the wait for a flush.

mod commits;
mod convert;
mod features;
mod inodes;
mod job_queue;
mod jobs;
mod reading;
mod recount;
mod removed;
mod sectors;
mod volume;
mod worker;

use super::disk::{Blocking, Disk};
use super::store::{Name, Store};
use crate::protocol::{Listing, New};
use crate::{Attributes, Metadata, Result, Space};
use alloc::boxed::Box;
use alloc::vec::Vec;
use commits::Commits;
use inodes::{Node, Table};
use jobs::Job;
use reading::Layout;
use sectors::Sectors;
use worker::Worker;

pub struct Ext4 {
    disk: &'static Disk,
    table: &'static Table,
    root: Node,
    commits: Commits,
}

fn owned((dir, name): Name<'_, Node>) -> (Node, Vec<u8>) {
    (dir.clone(), name.into())
}

async fn run<R: Send + 'static>(
    table: &'static Table,
    job: impl FnOnce(&mut Job) -> Result<R> + Send + 'static,
) -> Result<R> {
    table
        .worker
        .run(move |volume| job(&mut Job { volume, table }))
        .await
}

impl Ext4 {
    pub async fn mount(disk: &'static Disk) -> Result<&'static Self> {
        let sectors = Box::leak(Box::new(Sectors::new(Blocking::new(disk).await?)));
        let worker = Worker::start(sectors).await?;
        let table = Box::leak(Box::new(Table::new(worker)));
        let ext4 = &*Box::leak(Box::new(Self {
            disk,
            table,
            root: run(table, |job| job.root()).await?,
            commits: Commits::new(),
        }));
        ext4.query(|job| job.free_removed()).await?;
        // A client must not see what a replay has brought back before that is safe.
        disk.flush().await?;
        rel4::spawn(ext4.commits.run(worker, disk));
        Ok(ext4)
    }

    async fn query<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Job) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        self.table.worker.room().await;
        run(self.table, job).await
    }

    /// Waits until a change may start. It must be given to the thread before the next wait.
    async fn admit_change(&self) -> Result<()> {
        self.disk.room().await?;
        self.table.worker.room().await;
        self.commits.count_change();
        Ok(())
    }

    async fn change<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Job) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        self.admit_change().await?;
        run(self.table, job).await
    }
}

impl Store for &'static Ext4 {
    type Node = Node;

    fn root(&self) -> Node {
        self.root.clone()
    }

    fn is_read_only(&self) -> bool {
        self.disk.geometry().is_read_only
    }

    fn metadata(&self, node: &Node) -> Metadata {
        node.metadata()
    }

    async fn set_attributes(&self, node: &Node, attributes: Attributes) -> Result<()> {
        let node = node.clone();
        self.change(move |job| job.set_attributes(&node, attributes))
            .await
    }

    async fn lookup(&self, name: Name<'_, Node>) -> Result<Option<Node>> {
        if let Some(known) = self.table.find(name.0, name.1) {
            return Ok(known);
        }
        let (dir, name) = owned(name);
        self.query(move |job| job.lookup((&dir, &name))).await
    }

    async fn list(&self, dir: &Node, cursor: &[u8]) -> Result<Listing> {
        let (dir, cursor) = (dir.clone(), convert::decode_cursor(cursor)?);
        self.query(move |job| job.list(&dir, cursor)).await
    }

    async fn create(&self, name: Name<'_, Node>, new: New) -> Result<Node> {
        let (dir, name) = owned(name);
        self.change(move |job| job.create((&dir, &name), new)).await
    }

    async fn link(&self, name: Name<'_, Node>, node: &Node) -> Result<()> {
        let ((dir, name), node) = (owned(name), node.clone());
        self.change(move |job| job.link((&dir, &name), &node)).await
    }

    async fn remove(&self, name: Name<'_, Node>, is_dir: bool) -> Result<()> {
        let (dir, name) = owned(name);
        self.change(move |job| job.remove((&dir, &name), is_dir))
            .await
    }

    async fn rename(&self, from: Name<'_, Node>, to: Name<'_, Node>) -> Result<()> {
        let (from, to) = (owned(from), owned(to));
        self.change(move |job| job.rename((&from.0, &from.1), (&to.0, &to.1)))
            .await
    }

    async fn read_link(&self, link: &Node) -> Result<Vec<u8>> {
        if let Some(target) = link.state.with(|state| state.target.clone()) {
            return Ok(target);
        }
        let link = link.clone();
        self.query(move |job| job.read_link(&link)).await
    }

    async fn read(&self, file: &Node, offset: u64, length: usize) -> Result<Vec<u8>> {
        loop {
            let layout = match Layout::of(file) {
                Some(layout) => layout,
                None => {
                    let file = file.clone();
                    self.query(move |job| job.layout(&file)).await?
                }
            };
            let bytes = offset..offset.saturating_add(length as u64);
            if let Some(bytes) = layout.read(self.disk, file, bytes).await? {
                return Ok(bytes);
            }
        }
    }

    async fn write(&self, file: &Node, offset: Option<u64>, bytes: &[u8]) -> Result<u64> {
        // First, so that a write that waits holds no second copy of its bytes.
        self.admit_change().await?;
        let (file, bytes) = (file.clone(), bytes.to_vec());
        run(self.table, move |job| job.write(&file, offset, &bytes)).await
    }

    async fn set_len(&self, file: &Node, length: u64) -> Result<()> {
        let file = file.clone();
        self.change(move |job| job.set_len(&file, length)).await
    }

    async fn space(&self) -> Result<Space> {
        self.query(|job| job.space()).await
    }

    async fn sync(&self) -> Result<()> {
        self.commits.sync().await
    }

    async fn shut_down(&self) -> Result<()> {
        self.query(|job| job.shut_down()).await?;
        self.disk.flush().await
    }
}
