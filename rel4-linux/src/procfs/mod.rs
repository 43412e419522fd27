//! `/proc` and `/sys`: trees of files that are made when they are asked for.

mod machine;
mod process;

pub use machine::{HOST_NAME, RELEASE};

use crate::abi::*;
use crate::fs::inode::{Content, Generator, Inode, Listed, Target};
use crate::fs::volume::Volume;
use crate::process::table;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::ToString;
use alloc::vec::Vec;

/// What a file is about.
#[derive(Clone, Copy, Default)]
struct Subject {
    /// A process or a thread. For `/proc/self` it is the one that asks.
    id: u32,
    /// A descriptor of that.
    number: u32,
}

type Entries = &'static [(&'static str, Node)];

#[derive(Clone, Copy)]
enum Node {
    Directory(Entries),
    /// A directory with these entries, and with a node for each of some subjects, named by a number.
    Numbered(Entries, fn(Subject) -> Vec<(u32, Subject)>, &'static Node),
    Text(fn(Subject) -> Result<Vec<u8>>),
    Link(fn(Subject) -> Result<Target>),
}

impl Node {
    fn mode(self) -> u32 {
        match self {
            Self::Directory(_) | Self::Numbered(..) => S_IFDIR | 0o555,
            Self::Text(_) => S_IFREG | 0o444,
            Self::Link(_) => S_IFLNK | 0o777,
        }
    }
}

struct Generated(Node, Subject);

impl Generated {
    fn entries(&self) -> Vec<(Vec<u8>, Self)> {
        let (Node::Directory(named) | Node::Numbered(named, ..)) = self.0 else {
            return Vec::new();
        };
        let mut entries = Vec::from_iter(
            named
                .iter()
                .map(|&(name, node)| (name.into(), Self(node, self.1))),
        );
        if let Node::Numbered(_, subjects, &node) = self.0 {
            let numbered = subjects(self.1).into_iter();
            entries.extend(
                numbered.map(|(number, subject)| (number.to_string().into(), Self(node, subject))),
            );
        }
        entries
    }

    fn into_inode(self, volume: &Rc<Volume>, number: u64) -> Inode {
        let credentials = process::of(self.1).map(|process| process.credentials());
        let owner = credentials.map_or((0, 0), |own| (own.user.effective, own.group.effective));
        let mut inode = Inode::new(
            volume,
            self.0.mode(),
            owner,
            Content::Generated(Box::new(self)),
        );
        inode.number = number;
        inode
    }
}

/// The same for each lookup, and different for each name.
fn number_of(directory: &Inode, name: &[u8]) -> u64 {
    name.iter().fold(directory.number, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    }) >> 1
}

impl Generator for Generated {
    fn child(&self, own: &Inode, name: &[u8]) -> Option<Inode> {
        let (_, child) = self
            .entries()
            .into_iter()
            .find(|(entry, _)| entry == name)?;
        Some(child.into_inode(&own.volume, number_of(own, name)))
    }

    fn children(&self, own: &Inode) -> Vec<Listed> {
        let listed = |(name, child): (Vec<u8>, Self)| Listed {
            number: number_of(own, &name),
            name: name.into(),
            mode: child.0.mode() & S_IFMT,
        };
        self.entries().into_iter().map(listed).collect()
    }

    fn read(&self, process: u32) -> Result<Target> {
        let subject = if self.1.id == 0 {
            Subject {
                id: process,
                number: 0,
            }
        } else {
            self.1
        };
        match self.0 {
            Node::Text(text) => text(subject).map(|text| Target { text, inode: None }),
            Node::Link(target) => target(subject).map_err(|error| error.replace(ESRCH, ENOENT)),
            _ => Err(EISDIR),
        }
    }
}

fn new_root(kind: &'static str, node: Node) -> Rc<Inode> {
    Rc::new(Generated(node, Subject::default()).into_inode(&Volume::in_memory(kind, 0), 1))
}

pub fn new_proc() -> Rc<Inode> {
    let processes = |_| {
        Vec::from_iter(
            table::table()
                .processes
                .borrow()
                .keys()
                .map(|&id| (id, Subject { id, number: 0 })),
        )
    };
    new_root(
        "proc",
        Node::Numbered(machine::PROC, processes, &process::PROCESS),
    )
}

pub fn new_sys() -> Rc<Inode> {
    new_root("sysfs", Node::Directory(machine::SYS))
}
