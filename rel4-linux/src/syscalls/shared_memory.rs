//! System V shared memory. A segment is a file in memory, which its mappings keep alive.

use super::Caller;
use super::mappings::place;
use crate::abi::*;
use crate::base::credentials::{MAY_READ, MAY_WRITE};
use crate::base::{budget, clock};
use crate::fs::inode::Inode;
use crate::memory::areas::{Area, rights_of};
use crate::memory::{END, page_start};
use crate::process::table;
use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

const MAX_SEGMENTS: usize = 4096;
const PRIVATE: i32 = 0;
const CREATE: u32 = 0o1000;
const EXCLUSIVE: u32 = 0o2000;
const READ_ONLY: u32 = 0o10_000;
const ROUND: u32 = 0o20_000;
const REMAP: u32 = 0o40_000;
const EXECUTE: u32 = 0o100_000;
/// In the mode of a segment that has been removed.
const REMOVED: u32 = 0o1000;
const REMOVE: u32 = 0;
const SET: u32 = 1;
const STATUS: u32 = 2;

structs! {
    /// A `shmid_ds`.
    pub struct Status {
        key: i32,
        owner: [u32; 2],
        creator: [u32; 2],
        mode: u32,
        unused: [u64; 3],
        size: usize,
        attached_at: i64,
        detached_at: i64,
        changed_at: i64,
        first_process: u32,
        last_process: u32,
        attachments: usize,
        reserved: [u64; 2],
    }
}

struct Segment {
    status: Status,
    file: Weak<Inode>,
    /// Until it is removed.
    kept: Option<Rc<Inode>>,
}

rel4::thread_local! {
    static SEGMENTS: RefCell<BTreeMap<u32, Segment>> = RefCell::default();
    static LAST_ID: Cell<u32> = Cell::new(0);
}

fn check_access(task: Caller, status: &Status, wanted: u32) -> Result<()> {
    let may = |owner: [u32; 2]| task.credentials().may(wanted, status.mode, owner.into());
    ensure(may(status.owner) || may(status.creator), EACCES)
}

fn with_segment<R>(id: u32, body: impl FnOnce(&mut Segment, Rc<Inode>) -> Result<R>) -> Result<R> {
    SEGMENTS.with_borrow_mut(|segments| {
        let segment = segments.get_mut(&id).ok_or(EINVAL)?;
        let file = segment.file.upgrade().ok_or(EINVAL)?;
        body(segment, file)
    })
}

pub fn shmget(task: Caller, key: i32, size: usize, flags: u32) -> Result<u32> {
    SEGMENTS.with_borrow_mut(|segments| {
        segments.retain(|_, segment| segment.file.strong_count() != 0);
        if let Some((&id, found)) = segments
            .iter()
            .find(|(_, own)| key != PRIVATE && own.status.key == key)
        {
            ensure(flags & (CREATE | EXCLUSIVE) != CREATE | EXCLUSIVE, EEXIST)?;
            ensure(size <= found.status.size, EINVAL)?;
            return check_access(task, &found.status, (flags | flags >> 3 | flags >> 6) & 7)
                .map(|()| id);
        }
        ensure(key == PRIVATE || flags & CREATE != 0, ENOENT)?;
        ensure(size != 0, EINVAL)?;
        ensure(size <= budget::total_bytes(), ENOMEM)?;
        // No process's end frees a segment, so together they leave programs half of the memory.
        let all: usize = segments.values().map(|segment| segment.status.size).sum();
        let has_room = segments.len() < MAX_SEGMENTS && all + size <= budget::total_bytes() / 2;
        ensure(has_room && LAST_ID.get() < i32::MAX as u32, ENOSPC)?;
        let file = Inode::unnamed(S_IFREG, &task.credentials());
        file.size.set(size as u64);
        let status = Status {
            key,
            owner: file.owner.get().into(),
            creator: file.owner.get().into(),
            mode: flags & 0o777,
            size,
            changed_at: clock::date().seconds,
            first_process: task.process.id,
            ..Status::default()
        };
        LAST_ID.set(LAST_ID.get() + 1);
        segments.insert(
            LAST_ID.get(),
            Segment {
                status,
                file: Rc::downgrade(&file),
                kept: Some(file),
            },
        );
        Ok(LAST_ID.get())
    })
}

pub fn shmat(task: Caller, id: u32, address: usize, flags: u32) -> Result {
    let (address, is_read_only) = (
        if flags & ROUND == 0 {
            address
        } else {
            page_start(address)
        },
        flags & READ_ONLY != 0,
    );
    with_segment(id, |segment, file| {
        check_access(
            task,
            &segment.status,
            if is_read_only {
                MAY_READ
            } else {
                MAY_READ | MAY_WRITE
            },
        )?;
        let protection = if is_read_only { PROT_READ } else { PROT_WRITE }
            | if flags & EXECUTE == 0 { 0 } else { PROT_EXEC };
        let placement = match address {
            0 => 0,
            _ if flags & REMAP != 0 => MAP_FIXED,
            _ => MAP_FIXED_NOREPLACE,
        };
        let start = task.user.memory().with(|state| {
            let addresses = place(state, address, segment.status.size, placement)
                .map_err(|error| error.replace(EEXIST, EINVAL))?;
            let area = Area {
                end: addresses.end,
                rights: rights_of(protection),
                file: Some((file, 0)),
                is_shared: true,
                is_read_only,
                ..Area::default()
            };
            state.map(addresses.start, area).map(|()| addresses.start)
        })?;
        (segment.status.attached_at, segment.status.last_process) =
            (clock::date().seconds, task.process.id);
        Ok(start)
    })
}

pub fn shmdt(task: Caller, address: usize) -> Result<()> {
    task.user.memory().with(|state| {
        let first = state
            .area_at(address)
            .filter(|&(start, _)| start == address);
        let (file, _) = first
            .and_then(|(_, area)| area.file.clone())
            .filter(|(_, offset)| *offset == 0)
            .ok_or(EINVAL)?;
        SEGMENTS
            .with_borrow_mut(|segments| {
                let status = &mut segments
                    .values_mut()
                    .find(|own| own.file.as_ptr() == Rc::as_ptr(&file))?
                    .status;
                (status.detached_at, status.last_process) =
                    (clock::date().seconds, task.process.id);
                Some(())
            })
            .ok_or(EINVAL)?;
        // `mprotect` may have split it.
        let parts = state
            .areas_in(address..address + file.size.get() as usize)
            .filter(|(_, area)| area.maps(&file));
        Vec::from_iter(parts.map(|(start, area)| start..area.end))
            .into_iter()
            .try_for_each(|part| state.unmap(part))
    })
}

fn attachments(file: &Rc<Inode>) -> usize {
    let starts_it = |area: &Area| area.maps(file) && matches!(area.file, Some((_, 0)));
    let tasks = table::processes_where(|_| true)
        .into_iter()
        .filter_map(|process| process.first_task());
    tasks
        .map(|task| {
            task.user.memory().with(|state| {
                state
                    .areas_in(0..END)
                    .filter(|(_, area)| starts_it(area))
                    .count()
            })
        })
        .sum()
}

pub fn shmctl(task: Caller, id: u32, command: u32, address: usize) -> Result<()> {
    with_segment(id, |segment, file| {
        let (status, credentials) = (&mut segment.status, task.credentials());
        let is_owner = credentials.owns(status.owner[0]) || credentials.owns(status.creator[0]);
        // The C library may add the flag for 64-bit structures.
        match command & 0xff {
            STATUS => {
                check_access(task, status, MAY_READ)?;
                return task.user.write(
                    address,
                    &Status {
                        attachments: attachments(&file),
                        ..*status
                    },
                );
            }
            SET | REMOVE if !is_owner => return Err(EPERM),
            SET => {
                let new: Status = task.user.read(address)?;
                (status.owner, status.mode) = (new.owner, status.mode & REMOVED | new.mode & 0o777);
            }
            REMOVE => {
                (status.key, status.mode, segment.kept) = (PRIVATE, status.mode | REMOVED, None)
            }
            _ => return Err(EINVAL),
        }
        status.changed_at = clock::date().seconds;
        Ok(())
    })
}
