//! The inodes and names that are in memory.
//!
//! Only the ext4 thread changes them, right after it has changed the file system. So the main thread
//! can answer from them while that one waits for the disk.

use super::worker::Worker;
use super::{convert, removed};
use crate::Metadata;
use crate::server::shared::Shared;
use crate::server::store::Name;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::num::NonZero;
use lru::LruCache;
use rsext4::{FileExtent, InodeInfo, InodeNumber};

const MAX_NAMES: NonZero<usize> = NonZero::new(4096).unwrap();

/// For all files together, but one file can have more.
const MAX_EXTENTS: usize = 64 << 10;

pub struct State {
    pub metadata: Metadata,
    /// Where a file's written blocks are, in their order in the file, if that is known.
    pub extents: Option<Arc<[FileExtent]>>,
    /// How often it has begun to be shortened. Its blocks may then come to belong to another file.
    pub shortenings: u64,
    /// Whether it has been [removed], and is to be freed with its node.
    pub is_kept: bool,
    /// A symbolic link's target, if that is known.
    pub target: Option<Vec<u8>>,
}

/// There is one for each inode that is in use.
pub struct Inode {
    pub number: InodeNumber,
    pub state: Shared<State>,
    /// Where the last read ended, and how far the file has been read ahead. They are the main thread's.
    pub progress: Shared<(u64, u64)>,
    table: &'static Table,
}

pub type Node = Arc<Inode>;

impl Inode {
    pub fn metadata(&self) -> Metadata {
        self.state.with(|state| state.metadata)
    }

    /// A directory is freed as soon as it is removed, so its number may be another file's by now.
    pub fn is_freed(&self) -> bool {
        let metadata = self.metadata();
        metadata.is_dir() && metadata.links == 0
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        let number = self.number;
        self.table.inodes.with(|inodes| {
            if (inodes.get(&number)).is_some_and(|own| own.strong_count() == 0) {
                inodes.remove(&number);
            }
        });
        if self.state.with(|state| state.is_kept) {
            // After an error the next mount frees it.
            self.table
                .worker
                .add(move |volume| _ = removed::release(volume, number));
        }
    }
}

/// A directory, and a name in it.
type NameKey = (InodeNumber, Vec<u8>);

#[derive(Default)]
struct KeptExtents {
    /// The files that were given their extents, oldest first, and how many each got.
    files: VecDeque<(Weak<Inode>, usize)>,
    count: usize,
}

pub struct Table {
    pub worker: &'static Worker,
    inodes: Shared<BTreeMap<InodeNumber, Weak<Inode>>>,
    extents: Shared<KeptExtents>,
    /// What each name in a directory stands for, or that it is free.
    names: Shared<LruCache<NameKey, Option<Node>>>,
}

impl Table {
    pub fn new(worker: &'static Worker) -> Self {
        Self {
            worker,
            inodes: Shared::new(BTreeMap::new()),
            extents: Shared::new(KeptExtents::default()),
            names: Shared::new(LruCache::new(MAX_NAMES)),
        }
    }

    /// The one node of this inode.
    pub fn node(&'static self, info: &InodeInfo) -> Node {
        self.inodes.with(|inodes| {
            let known = inodes.get(&info.number).and_then(Weak::upgrade);
            known.unwrap_or_else(|| {
                let node = Arc::new(Inode {
                    number: info.number,
                    state: Shared::new(State {
                        metadata: convert::metadata(info),
                        extents: None,
                        shortenings: 0,
                        is_kept: false,
                        target: None,
                    }),
                    progress: Shared::new((0, 0)),
                    table: self,
                });
                inodes.insert(info.number, Arc::downgrade(&node));
                node
            })
        })
    }

    /// Keeps a file's extents in memory, in place of the oldest of other files.
    pub fn keep_extents(&self, file: &Node, extents: Arc<[FileExtent]>) {
        // The weak reference keeps the inode's allocation, which is about as large as 8 extents.
        let count = extents.len() + 8;
        self.extents.with(|kept| {
            kept.count += count;
            while let Some((oldest, count)) = kept.files.pop_front_if(|_| kept.count > MAX_EXTENTS)
            {
                kept.count -= count;
                oldest
                    .upgrade()
                    .inspect(|oldest| oldest.state.with(|state| state.extents = None));
            }
            kept.files.push_back((Arc::downgrade(file), count));
        });
        file.state.with(|state| state.extents = Some(extents));
    }

    /// For an inode that is about to be freed.
    pub fn forget_inode(&self, inode: &Inode) {
        self.inodes.with(|inodes| inodes.remove(&inode.number));
    }

    /// Makes the next lookup of this name go to the ext4 thread.
    pub fn forget_name(&self, (dir, name): Name<'_, Node>) {
        self.names
            .with(|names| names.pop(&(dir.number, name.into())));
    }

    /// What a name stands for, if that is known.
    pub fn find(&self, dir: &Inode, name: &[u8]) -> Option<Option<Node>> {
        let key = (dir.number, name.to_vec());
        self.names.with(|names| match dir.is_freed() {
            true => Some(None),
            false => names.get(&key).cloned(),
        })
    }

    /// Changes what these names stand for, in one step.
    pub fn record<const N: usize>(&self, changes: [(&Inode, &[u8], Option<Node>); N]) {
        self.names.with(|names| {
            for (dir, name, node) in changes {
                names.put((dir.number, name.into()), node);
            }
        });
    }
}
