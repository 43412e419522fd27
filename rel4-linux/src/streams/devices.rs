//! The character devices, and `/dev`.

use super::pty;
use crate::abi::*;
use crate::file::Stream;
use crate::fs::inode::Inode;
use crate::fs::mounts::{mount, new_root};
use crate::fs::volume::Volume;
use crate::memory::buffers::Buffers;
use crate::process::Process;
use alloc::rc::Rc;
use rel4_fs::NewNode;

pub const NULL: u64 = device_number(1, 3);
pub const ZERO: u64 = device_number(1, 5);
const FULL: u64 = device_number(1, 7);
const RANDOM: u64 = device_number(1, 8);
const URANDOM: u64 = device_number(1, 9);
const OWN_TERMINAL: u64 = device_number(5, 0);
const NEW_TERMINAL: u64 = device_number(5, 2);

const DEVICES: [(&str, u64); 7] = [
    ("null", NULL),
    ("zero", ZERO),
    ("full", FULL),
    ("random", RANDOM),
    ("urandom", URANDOM),
    ("tty", OWN_TERMINAL),
    ("ptmx", NEW_TERMINAL),
];
const LINKS: [(&str, &str); 4] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

/// A device of the first five, by its number.
struct Simple(u64);

pub fn null() -> Rc<dyn Stream> {
    Rc::new(Simple(NULL))
}

pub fn random() -> Rc<dyn Stream> {
    Rc::new(Simple(URANDOM))
}

impl Stream for Simple {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        match self.0 {
            NULL => Ok(()),
            ZERO | FULL => {
                let zeros = crate::base::budget::zeros();
                (0..buffers.left().div_ceil(PAGE_SIZE).min(64))
                    .try_for_each(|_| buffers.put_page(&zeros, 0..PAGE_SIZE))
            }
            _ => {
                let mut bytes = alloc::vec![0; buffers.left().min(4 * PAGE_SIZE)];
                rel4::random::fill(&mut bytes).map_err(|_| EIO)?;
                buffers.put(&bytes)
            }
        }
    }

    fn write(&self, buffers: &mut Buffers) -> Result<()> {
        ensure(self.0 != FULL, ENOSPC)?;
        buffers.skip(usize::MAX);
        Ok(())
    }

    fn is_endless(&self) -> bool {
        true
    }
}

pub fn open(process: &Process, device: u64, flags: u32) -> Result<Rc<dyn Stream>> {
    Ok(match device {
        NULL | ZERO | FULL | RANDOM | URANDOM => Rc::new(Simple(device)),
        OWN_TERMINAL => pty::Slave::open(pty::of_process(process).ok_or(ENXIO)?)?,
        NEW_TERMINAL => pty::Master::new(&process.credentials())?,
        _ => pty::open_by_device(process, device, flags)?,
    })
}

/// Mounts `/dev` in `root`.
pub async fn mount_in(root: &Rc<Inode>) -> Result<()> {
    let directory = new_root(&Volume::in_memory("devtmpfs", 256), 0o755);
    let new = |mode, rdev, target: &'static str| NewNode {
        mode,
        uid: 0,
        gid: 0,
        rdev,
        target: target.as_bytes(),
    };
    for (name, device) in DEVICES {
        directory
            .create(name.as_bytes(), new(S_IFCHR | 0o666, device, ""))
            .await?;
    }
    for (name, target) in LINKS {
        directory
            .create(name.as_bytes(), new(S_IFLNK | 0o777, 0, target))
            .await?;
    }
    mount(Some((root, b"dev")), directory.clone())?;
    mount(Some((&directory, b"pts")), pty::directory())?;
    mount(
        Some((&directory, b"shm")),
        new_root(&Volume::tmpfs(), 0o1777),
    )
}
