//! The numbers of a process, of its user and groups, and of its process group and session.

use super::Caller;
use crate::abi::*;
use crate::base::credentials::{Credentials, Ids};
use crate::process::table;
use alloc::rc::Rc;
use zerocopy::IntoBytes;

/// Leaves a number as it is.
const KEEP: u32 = u32::MAX;
const MAX_GROUPS: usize = 1024;

pub fn getpid(task: Caller) -> Result<u32> {
    Ok(task.process.id)
}

pub fn getppid(task: Caller) -> Result<u32> {
    Ok(task.process.parent.get())
}

pub fn gettid(task: Caller) -> Result<u32> {
    Ok(task.id.get())
}

pub fn getuid(task: Caller) -> Result<u32> {
    Ok(task.process.credentials.borrow().user.real)
}

pub fn geteuid(task: Caller) -> Result<u32> {
    Ok(task.process.credentials.borrow().user.effective)
}

pub fn getgid(task: Caller) -> Result<u32> {
    Ok(task.process.credentials.borrow().group.real)
}

pub fn getegid(task: Caller) -> Result<u32> {
    Ok(task.process.credentials.borrow().group.effective)
}

/// Chooses the user's numbers, or the group's.
type Choice = fn(&mut Credentials) -> &mut Ids;
const USER: Choice = |credentials| &mut credentials.user;
const GROUP: Choice = |credentials| &mut credentials.group;

/// `new` gives the real, the effective and the saved number, from the old ones and whether the caller is
/// the user 0. The change is for all of the process's threads.
fn change(
    task: Caller,
    choice: Choice,
    new: impl FnOnce(Ids, bool) -> Result<[u32; 3]>,
) -> Result<()> {
    let mut credentials = Credentials::clone(&task.credentials());
    let (is_root, ids) = (credentials.is_root(), choice(&mut credentials));
    let wanted = new(*ids, is_root)?;
    ensure(
        is_root || wanted.iter().all(|&id| id == KEEP || ids.contains(id)),
        EPERM,
    )?;
    for (own, id) in [&mut ids.real, &mut ids.effective, &mut ids.saved]
        .into_iter()
        .zip(wanted)
    {
        *own = if id == KEEP { *own } else { id };
    }
    let (old, new) = (task.credentials(), &credentials);
    if (old.user.effective, old.group.effective) != (new.user.effective, new.group.effective) {
        // What it has read as one user is not for the next to look into.
        task.process.is_dumpable.set(false);
    }
    task.process.credentials.replace(Rc::new(credentials));
    Ok(())
}

fn set_one(task: Caller, choice: Choice, id: u32) -> Result<()> {
    ensure(id != KEEP, EINVAL)?;
    change(task, choice, |old, is_root| match is_root {
        true => Ok([id; 3]),
        false => ensure(id == old.real || id == old.saved, EPERM).map(|()| [KEEP, id, KEEP]),
    })
}

fn set_two(task: Caller, choice: Choice, real: u32, effective: u32) -> Result<()> {
    change(task, choice, |old, is_root| {
        ensure(
            is_root || [KEEP, old.real, old.effective].contains(&real),
            EPERM,
        )?;
        let saves = real != KEEP || (effective != KEEP && effective != old.real);
        let saved = if effective == KEEP {
            old.effective
        } else {
            effective
        };
        Ok([real, effective, if saves { saved } else { KEEP }])
    })
}

pub fn setuid(task: Caller, id: u32) -> Result<()> {
    set_one(task, USER, id)
}

pub fn setgid(task: Caller, id: u32) -> Result<()> {
    set_one(task, GROUP, id)
}

pub fn setreuid(task: Caller, real: u32, effective: u32) -> Result<()> {
    set_two(task, USER, real, effective)
}

pub fn setregid(task: Caller, real: u32, effective: u32) -> Result<()> {
    set_two(task, GROUP, real, effective)
}

pub fn setresuid(task: Caller, real: u32, effective: u32, saved: u32) -> Result<()> {
    change(task, USER, |_, _| Ok([real, effective, saved]))
}

pub fn setresgid(task: Caller, real: u32, effective: u32, saved: u32) -> Result<()> {
    change(task, GROUP, |_, _| Ok([real, effective, saved]))
}

fn report(task: Caller, ids: Ids, addresses: [usize; 3]) -> Result<()> {
    (addresses
        .into_iter()
        .zip([ids.real, ids.effective, ids.saved]))
    .try_for_each(|(address, id)| task.user.write(address, &id))
}

pub fn getresuid(task: Caller, real: usize, effective: usize, saved: usize) -> Result<()> {
    report(task, task.credentials().user, [real, effective, saved])
}

pub fn getresgid(task: Caller, real: usize, effective: usize, saved: usize) -> Result<()> {
    report(task, task.credentials().group, [real, effective, saved])
}

pub fn getgroups(task: Caller, room: i32, address: usize) -> Result {
    let groups = &task.credentials().groups;
    if room != 0 {
        ensure(room >= groups.len() as i32, EINVAL)?;
        task.user.write_bytes(address, groups.as_bytes())?;
    }
    Ok(groups.len())
}

pub fn setgroups(task: Caller, count: usize, address: usize) -> Result<()> {
    let mut credentials = Credentials::clone(&task.credentials());
    ensure(credentials.is_root(), EPERM)?;
    ensure(count <= MAX_GROUPS, EINVAL)?;
    credentials.groups = task.user.read_array(address, count)?;
    credentials.groups.sort_unstable();
    task.process.credentials.replace(Rc::new(credentials));
    Ok(())
}

/// Files are always checked with the effective number. As when Linux refuses a change, the result tells so.
pub fn setfsuid(task: Caller, _: u32) -> Result<u32> {
    geteuid(task)
}

pub fn setfsgid(task: Caller, _: u32) -> Result<u32> {
    getegid(task)
}

/// The effective, permitted and inheritable capabilities of the thread in a header, in two halves.
fn capabilities(task: Caller, header: usize) -> Result<[[u32; 3]; 2]> {
    const VERSION: u32 = 0x2008_0522;
    let [version, id]: [u32; 2] = task.user.read(header)?;
    if version != VERSION {
        return task.user.write(header, &VERSION).and(Err(EINVAL));
    }
    let all = if task.or_other(id)?.credentials().is_root() {
        (2u64 << CAP_LAST_CAP) - 1
    } else {
        0
    };
    Ok([all as u32, (all >> 32) as u32].map(|half| [half, half, 0]))
}

pub fn capget(task: Caller, header: usize, sets: usize) -> Result<()> {
    match capabilities(task, header) {
        // It only asks for the version.
        Err(EINVAL) if sets == 0 => Ok(()),
        own => task.user.write_optional(sets, &own?),
    }
}

/// Capabilities follow the user, and cannot be changed by themselves.
pub fn capset(task: Caller, header: usize, sets: usize) -> Result<()> {
    ensure(
        capabilities(task, header)? == task.user.read::<[[u32; 3]; 2]>(sets)?,
        EPERM,
    )
}

pub fn getpgid(task: Caller, id: u32) -> Result<u32> {
    Ok(task.process.or_other(id)?.group.get())
}

pub fn getsid(task: Caller, id: u32) -> Result<u32> {
    Ok(task.process.or_other(id)?.session.get())
}

pub fn setpgid(task: Caller, id: u32, group: i32) -> Result<()> {
    ensure(group >= 0, EINVAL)?;
    let (own, target) = (&task.process, task.process.or_other(id)?);
    let group = if group == 0 { target.id } else { group as u32 };
    if target.id != own.id {
        ensure(target.parent.get() == own.id, ESRCH)?;
        ensure(target.session == own.session, EPERM)?;
        ensure(!target.has_executed.get(), EACCES)?;
    }
    let is_in_session = || {
        table::group(group)
            .iter()
            .any(|member| member.session == own.session)
    };
    ensure(
        target.session.get() != target.id && (group == target.id || is_in_session()),
        EPERM,
    )?;
    target.group.set(group);
    Ok(())
}

pub fn setsid(task: Caller) -> Result<u32> {
    let process = &task.process;
    ensure(table::group(process.id).is_empty(), EPERM)?;
    process.group.set(process.id);
    process.session.set(process.id);
    process.terminal.take();
    Ok(process.id)
}
