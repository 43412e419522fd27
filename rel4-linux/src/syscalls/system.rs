//! Facts about the machine, limits, and a process's settings.

use super::Caller;
use super::io::read_file;
use crate::abi::*;
use crate::base::{budget, clock};
use crate::file::{File, Kind};
use crate::fs::cache::cached_bytes;
use crate::memory::{END, MAPPINGS_TOP};
use crate::process::limits::MAX_DESCRIPTORS;
use crate::process::table::table;
use crate::procfs::{HOST_NAME, RELEASE};
use crate::streams::devices;
use linux_raw_sys::prctl::*;

const NAME_BYTES: usize = 65;

structs! {
    pub struct SystemInfo {
        uptime: u64,
        loads: [u64; 3],
        total: usize,
        free: usize,
        shared: usize,
        buffered: usize,
        swap: [usize; 2],
        threads: usize,
        high: [usize; 2],
        unit: usize,
    }
}

pub fn uname(task: Caller, address: usize) -> Result<()> {
    let host = HOST_NAME.with_borrow(Clone::clone);
    let fields = [
        b"Linux",
        &host[..],
        RELEASE.as_bytes(),
        b"#1 SMP",
        b"riscv64",
        b"(none)",
    ]
    .map(|text: &[u8]| {
        let mut field = [0; NAME_BYTES];
        field[..text.len()].copy_from_slice(text);
        field
    });
    task.user.write(address, &fields)
}

pub fn sethostname(task: Caller, address: usize, length: u32) -> Result<()> {
    ensure(task.credentials().is_root(), EPERM)?;
    ensure((length as usize) < NAME_BYTES, EINVAL)?;
    HOST_NAME.set(task.user.read_array(address, length as usize)?);
    Ok(())
}

pub fn sysinfo(task: Caller, address: usize) -> Result<()> {
    let info = SystemInfo {
        uptime: clock::now().div_ceil(NANOS_PER_SECOND),
        total: budget::total_bytes(),
        free: budget::free_bytes(),
        buffered: cached_bytes(),
        threads: table().tasks.borrow().len(),
        unit: 1,
        ..SystemInfo::default()
    };
    task.user.write(address, &info)
}

pub async fn getrandom(task: Caller<'_>, address: usize, length: usize, flags: u32) -> Result {
    ensure(
        flags & !(GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE) == 0,
        EINVAL,
    )?;
    let source = File::new(
        task.directories.root.borrow().clone(),
        Kind::Stream(devices::random()),
        O_RDONLY,
    );
    read_file(task, &source, task.buffer(address, length), None).await
}

pub fn prlimit(task: Caller, id: u32, resource: u32, new: usize, old: usize) -> Result<()> {
    let (new, process) = (
        task.user.read_optional::<Limit>(new)?,
        task.process.or_other(id)?,
    );
    ensure(
        process.id == task.process.id || task.credentials().is_same_user(&process.credentials()),
        EPERM,
    )?;
    let before = *process
        .limits
        .borrow()
        .0
        .get(resource as usize)
        .ok_or(EINVAL)?;
    if let Some(new) = new {
        ensure(new.current <= new.maximum, EINVAL)?;
        ensure(
            new.maximum <= before.maximum || task.credentials().is_root(),
            EPERM,
        )?;
        ensure(
            resource != RLIMIT_NOFILE || new.maximum <= MAX_DESCRIPTORS,
            EPERM,
        )?;
        process.limits.borrow_mut().0[resource as usize] = new;
        if let (RLIMIT_STACK, Some(thread)) = (resource, process.first_task()) {
            thread
                .user
                .memory()
                .with(|state| state.stack_limit = (new.current as usize).min(END - MAPPINGS_TOP));
        }
    }
    task.user.write_optional(old, &before)
}

pub fn getrlimit(task: Caller, resource: u32, address: usize) -> Result<()> {
    ensure(address != 0, EFAULT).and_then(|()| prlimit(task, 0, resource, 0, address))
}

pub fn setrlimit(task: Caller, resource: u32, address: usize) -> Result<()> {
    ensure(address != 0, EFAULT).and_then(|()| prlimit(task, 0, resource, address, 0))
}

pub fn prctl(task: Caller, option: u32, argument: usize) -> Result {
    let process = &task.process;
    match option {
        PR_SET_NAME => {
            let mut name = [0; 16];
            for index in 0..name.len() - 1 {
                name[index] = task.user.read(argument.wrapping_add(index))?;
                if name[index] == 0 {
                    break;
                }
            }
            task.name.set(name);
            (task.id.get() == process.id).then(|| process.name.set(name));
        }
        PR_GET_NAME => task.user.write(argument, &task.name.get())?,
        PR_SET_PDEATHSIG if argument <= MAX_SIGNAL as usize => {
            process.death_signal.set(argument as u32)
        }
        PR_GET_PDEATHSIG => task.user.write(argument, &process.death_signal.get())?,
        PR_SET_DUMPABLE if argument <= 1 => process.is_dumpable.set(argument == 1),
        PR_GET_DUMPABLE => return Ok(process.is_dumpable.get().into()),
        PR_SET_NO_NEW_PRIVS if argument == 1 => process.gains_no_privileges.set(true),
        PR_GET_NO_NEW_PRIVS => return Ok(process.gains_no_privileges.get().into()),
        PR_SET_CHILD_SUBREAPER => process.adopts_orphans.set(argument != 0),
        PR_GET_CHILD_SUBREAPER => task
            .user
            .write(argument, &u32::from(process.adopts_orphans.get()))?,
        PR_CAPBSET_READ if argument <= CAP_LAST_CAP as usize => return Ok(1),
        PR_GET_KEEPCAPS => {}
        PR_SET_KEEPCAPS if argument == 0 => {}
        // There are no huge pages.
        PR_SET_THP_DISABLE if argument == 1 => {}
        PR_GET_THP_DISABLE => return Ok(1),
        _ => return Err(EINVAL),
    }
    Ok(0)
}

pub fn hwprobe(
    task: Caller,
    pairs: usize,
    count: usize,
    _cores_size: usize,
    _cores: usize,
    flags: u32,
) -> Result<()> {
    const BASE_BEHAVIOUR: i64 = 3;
    const EXTENSIONS: i64 = 4;
    const MISALIGNED_SPEED: i64 = 5;
    ensure(flags == 0 && count <= 1024, EINVAL)?;
    for (index, [key, _]) in task
        .user
        .read_array::<[i64; 2]>(pairs, count)?
        .into_iter()
        .enumerate()
    {
        let answer = match key {
            // IMA; then F, D and C; then unknown.
            BASE_BEHAVIOUR => [key, 1],
            EXTENSIONS => [key, 3],
            MISALIGNED_SPEED => [key, 0],
            _ => [-1, 0],
        };
        task.user
            .write(pairs + index * size_of_val(&answer), &answer)?;
    }
    Ok(())
}

/// Addresses are never randomised, which is the one flag that it takes.
pub fn personality(_: Caller, wanted: u32) -> Result<u32> {
    const NO_RANDOM_ADDRESSES: u32 = 0x4_0000;
    ensure(matches!(wanted, u32::MAX | 0 | NO_RANDOM_ADDRESSES), EINVAL)
        .map(|()| NO_RANDOM_ADDRESSES)
}

/// For a syscall that a Linux may be built without, and that the C library tries at every start. It is not logged.
pub fn left_out(_: Caller) -> Result<()> {
    Err(ENOSYS)
}
