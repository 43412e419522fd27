//! Making, copying, controlling and closing descriptors.

use super::Caller;
use crate::abi::*;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use crate::file::{File, Kind};
use crate::fs::inode::Inode;
use crate::fs::locks::{Lock, Owner, RELEASES, Waiting};
use crate::streams::events::Counter;
use crate::streams::{pipe, pty};
use alloc::boxed::Box;
use alloc::rc::Rc;
use linux_raw_sys::ioctl::{FIOASYNC, FIOCLEX, FIONBIO, FIONCLEX, FIONREAD, TIOCGPTPEER};

/// The flags of the calls that make a descriptor without `open`.
pub const CREATION_FLAGS: u32 = O_CLOEXEC | O_NONBLOCK;
const CHANGEABLE_FLAGS: u32 = O_APPEND | O_NONBLOCK | FASYNC | O_DIRECT | O_NOATIME;
const CLOSE_RANGE_UNSHARE: u32 = 2;
const CLOSE_RANGE_CLOEXEC: u32 = 4;

structs! {
    pub struct Record {
        kind: u16,
        whence: u16,
        padding: u32,
        start: i64,
        length: i64,
        process: i32,
        more_padding: u32,
    }
}

pub fn close(task: Caller, number: usize) -> Result<()> {
    task.files.borrow().close(number)
}

pub fn close_range(task: Caller, first: u32, last: u32, flags: u32) -> Result<()> {
    ensure(
        first <= last && flags & !(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) == 0,
        EINVAL,
    )?;
    if flags & CLOSE_RANGE_UNSHARE != 0 {
        task.unshare_files();
    }
    let (table, numbers) = (task.table(), first as usize..=last as usize);
    if flags & CLOSE_RANGE_CLOEXEC == 0 {
        table.close_where(numbers, |_| true);
        return Ok(());
    }
    let mut open = table
        .numbers()
        .into_iter()
        .filter(|number| numbers.contains(number));
    open.try_for_each(|number| table.set_closes_on_exec(number, true))
}

pub fn dup(task: Caller, number: usize) -> Result {
    task.add_file(task.table().descriptor(number)?.file, 0)
}

pub fn dup3(task: Caller, old: u32, new: u32, flags: u32) -> Result<u32> {
    ensure(old != new && flags & !O_CLOEXEC == 0, EINVAL)?;
    ensure((new as usize) < task.process.limit(RLIMIT_NOFILE), EBADF)?;
    let table = task.table();
    table.set(
        new as usize,
        table.descriptor(old as usize)?.file,
        flags != 0,
    );
    Ok(new)
}

/// Gives two files descriptors, and stores those at `address`.
pub fn add_pair(task: Caller, files: [Rc<File>; 2], flags: u32, address: usize) -> Result<()> {
    task.user.write(address, &[-1; 2])?;
    task.free_descriptor(task.free_descriptor(0)? + 1)?;
    let [first, second] = files.map(|file| task.add_file(file, flags));
    task.user.write(address, &[first? as u32, second? as u32])
}

pub fn pipe(task: Caller, address: usize, flags: u32) -> Result<()> {
    ensure(flags & !CREATION_FLAGS == 0, EINVAL)?;
    add_pair(task, pipe::pair(&task.credentials(), flags), flags, address)
}

pub fn eventfd(task: Caller, count: u32, flags: u32) -> Result {
    ensure(flags & !(CREATION_FLAGS | EFD_SEMAPHORE) == 0, EINVAL)?;
    let counter = Rc::new(Counter::new(count.into(), flags & EFD_SEMAPHORE != 0));
    task.add_file(File::unnamed(counter, 0, &task.credentials(), flags), flags)
}

pub fn memfd_create(task: Caller, name: usize, flags: u32) -> Result {
    ensure(
        flags & !(MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_EXEC) == 0,
        EINVAL,
    )?;
    (task.user.read_string(name, 250)).map_err(|error| error.replace(ENAMETOOLONG, EINVAL))?;
    let inode = Inode::unnamed(S_IFREG | 0o777, &task.credentials());
    inode.links.set(0);
    (inode.cache().seals).set(Some(if flags & MFD_ALLOW_SEALING == 0 {
        F_SEAL_SEAL
    } else {
        0
    }));
    let closes = if flags & MFD_CLOEXEC == 0 {
        0
    } else {
        O_CLOEXEC
    };
    task.add_file(
        File::new(inode, Kind::Regular, O_RDWR | O_LARGEFILE),
        closes,
    )
}

fn add_seals(file: &File, added: u32) -> Result<()> {
    let seals = seals_of(file)?;
    ensure(added < F_SEAL_EXEC, EINVAL)?;
    ensure(file.can_write() && seals & F_SEAL_SEAL == 0, EPERM)?;
    ensure(
        added & F_SEAL_WRITE == 0 || !super::mappings::is_mapped_for_writing(&file.inode),
        EBUSY,
    )?;
    file.inode.cache().seals.set(Some(seals | added));
    Ok(())
}

fn seals_of(file: &File) -> Result<u32> {
    matches!(file.kind, Kind::Regular)
        .then(|| file.inode.cache().seals.get())
        .flatten()
        .ok_or(EINVAL)
}

pub async fn fcntl(task: Caller<'_>, number: usize, command: u32, argument: usize) -> Result {
    let (table, flags) = (task.table(), argument as u32);
    let descriptor = table.descriptor(number)?;
    let file = &descriptor.file;
    let pipe = || file.stream_as::<pipe::End>().ok_or(EBADF);
    match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            ensure((flags as usize) < task.process.limit(RLIMIT_NOFILE), EINVAL)?;
            let new = task.free_descriptor(flags as usize)?;
            ensure(task.may_use_heap(), ENOMEM)?;
            table.set(new, descriptor.file, command == F_DUPFD_CLOEXEC);
            return Ok(new);
        }
        F_GETFD => return Ok(descriptor.closes_on_exec.into()),
        F_SETFD => table.set_closes_on_exec(number, flags & FD_CLOEXEC != 0)?,
        F_GETFL => return Ok(file.flags.get() as usize),
        _ if matches!(file.kind, Kind::Path) => return Err(EBADF),
        F_SETFL => file
            .flags
            .update(|old| old & !CHANGEABLE_FLAGS | flags & CHANGEABLE_FLAGS),
        F_GETOWN => return Ok(file.owner.get() as usize),
        F_SETOWN => file.owner.set(flags as i32),
        F_GETOWN_EX => task.user.write(
            argument,
            &[
                F_OWNER_PID as i32 + i32::from(file.owner.get() < 0),
                file.owner.get().wrapping_abs(),
            ],
        )?,
        F_GETPIPE_SZ => return Ok(pipe()?.capacity()),
        F_SETPIPE_SZ => return pipe()?.set_capacity(flags as usize),
        F_GET_SEALS => return Ok(seals_of(file)? as usize),
        F_ADD_SEALS => add_seals(file, flags)?,
        F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
            lock_record(task, file, command, argument).await?;
            // Closing the descriptor during the wait could not release the lock.
            if command == F_SETLKW && !table.file(number).is_ok_and(|now| Rc::ptr_eq(&now, file)) {
                file.inode.release_locks(table.owner());
                return Err(EBADF);
            }
        }
        _ => return Err(EINVAL),
    }
    Ok(0)
}

/// The first and the last byte of a record.
fn bytes_of(record: &Record, file: &File) -> Result<(u64, u64)> {
    let origin = match record.whence.into() {
        SEEK_SET => 0,
        SEEK_CUR => file.position.get(),
        SEEK_END => file.inode.size.get(),
        _ => return Err(EINVAL),
    };
    let start = record.start.checked_add(origin as i64).ok_or(EOVERFLOW)?;
    let (first, last) = match record.length {
        0 => (start, i64::MAX),
        1.. => (
            start,
            start.checked_add(record.length - 1).ok_or(EOVERFLOW)?,
        ),
        _ => (start.saturating_add(record.length), start.saturating_sub(1)),
    };
    ensure(first >= 0, EINVAL).map(|()| (first as u64, last as u64))
}

async fn lock_record(task: Caller<'_>, file: &File, command: u32, address: usize) -> Result<()> {
    let mut record: Record = task.user.read(address)?;
    let (kind, (first, last)) = (u32::from(record.kind), bytes_of(&record, file)?);
    let (owner, process) = match command {
        F_GETLK | F_SETLK | F_SETLKW => (task.table().owner(), task.process.id as i32),
        _ if record.process != 0 => return Err(EINVAL),
        _ => (Owner::File(file.identity()), -1),
    };
    let is_exclusive = kind == F_WRLCK;
    let lock = Lock {
        owner,
        process,
        first,
        last,
        is_exclusive,
    };
    if matches!(command, F_GETLK | F_OFD_GETLK) {
        ensure(matches!(kind, F_RDLCK | F_WRLCK), EINVAL)?;
        record.kind = F_UNLCK as u16;
        if let Some(held) = file.inode.conflict(&lock) {
            record.kind = if held.is_exclusive { F_WRLCK } else { F_RDLCK } as u16;
            (record.whence, record.start, record.process) = (0, held.first as i64, held.process);
            record.length = if held.last == i64::MAX as u64 {
                0
            } else {
                (held.last - held.first + 1) as i64
            };
        }
        return task.user.write(address, &record);
    }
    match kind {
        F_UNLCK => return file.inode.set_lock(lock, false),
        F_RDLCK => ensure(file.can_read(), EBADF)?,
        F_WRLCK => ensure(file.can_write(), EBADF)?,
        _ => return Err(EINVAL),
    }
    take_lock(
        task,
        &file.inode,
        lock,
        matches!(command, F_SETLKW | F_OFD_SETLKW),
    )
    .await
}

async fn take_lock(task: Caller<'_>, inode: &Inode, lock: Lock, waits: bool) -> Result<()> {
    while let Some(held) = inode.conflict(&lock) {
        ensure(waits, EAGAIN)?;
        let _waiting = Waiting::new(lock.owner, held.owner)?;
        let _subscription = task.watch(&RELEASES.with(WaitQueue::clone), ALL_EVENTS);
        Box::pin(task.wait(None)).await?;
    }
    inode.set_lock(lock, true)
}

pub async fn flock(task: Caller<'_>, number: usize, operation: u32) -> Result<()> {
    let (file, kind) = (task.file(number)?, operation & !LOCK_NB);
    ensure(matches!(kind, LOCK_SH | LOCK_EX | LOCK_UN), EINVAL)?;
    let lock = Lock {
        owner: Owner::Whole(file.identity()),
        process: task.process.id as i32,
        first: 0,
        last: u64::MAX,
        is_exclusive: kind == LOCK_EX,
    };
    // As on Linux, a lock that changes its kind is given up first.
    file.inode.release_locks(lock.owner);
    match kind {
        LOCK_UN => Ok(()),
        _ => take_lock(task, &file.inode, lock, operation & LOCK_NB == 0).await,
    }
}

pub fn ioctl(task: Caller, number: usize, request: u32, address: usize) -> Result {
    let file = task.file(number)?;
    let (master, slave) = (
        file.stream_as::<pty::Master>(),
        file.stream_as::<pty::Slave>(),
    );
    match (request, &master, slave) {
        (FIOCLEX | FIONCLEX, ..) => task
            .table()
            .set_closes_on_exec(number, request == FIOCLEX)?,
        (FIONBIO | FIOASYNC, ..) => {
            let flag = if request == FIONBIO {
                O_NONBLOCK
            } else {
                FASYNC
            };
            let is_on = task.user.read::<i32>(address)? != 0;
            file.flags
                .update(|flags| if is_on { flags | flag } else { flags & !flag });
        }
        (FIONREAD, ..) => {
            let count = match &file.kind {
                Kind::Regular => file.inode.size.get().saturating_sub(file.position.get()) as usize,
                _ => file.stream().ok_or(ENOTTY)?.unread()?,
            };
            task.user.write(address, &(count as i32))?;
        }
        (TIOCGPTPEER, Some(master), _) => {
            let (flags, inode) = (address as u32, master.0.inode.clone());
            ensure(task.may_use_heap(), ENOMEM)?;
            let slave = pty::open_by_device(&task.process, inode.device.get(), flags)?;
            return task.add_file(
                File::new(inode, Kind::Stream(slave), flags & (O_ACCMODE | O_NONBLOCK)),
                flags,
            );
        }
        (_, Some(master), _) => master.0.ioctl(task, true, request, address)?,
        (_, _, Some(slave)) => slave.0.ioctl(task, false, request, address)?,
        _ => return Err(ENOTTY),
    }
    Ok(0)
}
