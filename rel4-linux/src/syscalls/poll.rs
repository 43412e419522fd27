//! Waiting for any of several files: poll, select and epoll.

use super::Caller;
use super::signals::read_set;
use crate::abi::*;
use crate::base::clock;
use crate::file::{File, READABLE, Stream, WRITABLE};
use crate::streams::epoll::{Epoll, Event};
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use zerocopy::IntoBytes;

const ALWAYS: u32 = POLLERR | POLLHUP | POLLNVAL;
/// The events behind each of select's three sets.
const SETS: [u32; 3] = [READABLE | POLLHUP | POLLERR, WRITABLE | POLLERR, POLLPRI];

structs! {
    pub struct Entry {
        number: i32,
        wanted: u16,
        found: u16,
    }
}

fn read_deadline(task: Caller, timeout: usize) -> Result<Option<u64>> {
    Ok(task.user.read_time(timeout)?.map(clock::after))
}

fn use_mask(task: Caller, mask: usize, size: usize) -> Result<()> {
    if mask != 0 {
        task.set_mask_for_wait(read_set(task, mask, size)?);
    }
    Ok(())
}

/// Waits until a descriptor has any of its events, and returns those of each. At the deadline they are none.
async fn wait_for_any(
    task: Caller<'_>,
    wanted: &[(i32, u32)],
    timeout: usize,
    deadline: Option<u64>,
) -> Result<Vec<u32>> {
    let files = Vec::from_iter(
        wanted
            .iter()
            .map(|&(number, _)| (number >= 0).then(|| task.file(number as usize))),
    );
    let (mut found, mut subscriptions) = (vec![0; wanted.len()], None);
    let outcome = loop {
        for ((found, file), (_, events)) in found.iter_mut().zip(&files).zip(wanted) {
            *found = file.as_ref().map_or(0, |file| {
                file.as_ref().map_or(POLLNVAL, |file| file.poll()) & events
            });
        }
        if found.iter().any(|&events| events != 0) {
            break Ok(found);
        }
        ensure(
            subscriptions.is_some() || wanted.len() < 64 || task.may_use_heap(),
            ENOMEM,
        )?;
        subscriptions.get_or_insert_with(|| {
            let queues = files.iter().zip(wanted).filter_map(|(file, (_, events))| {
                Some((file.as_ref()?.as_ref().ok()?.queue()?, *events))
            });
            Vec::from_iter(queues.map(|(queue, events)| task.watch(queue, events)))
        });
        match task.wait(deadline).await {
            Ok(()) => {}
            Err(ETIMEDOUT) => break Ok(found),
            Err(_) => break Err(INTERRUPTED),
        }
    };
    // As on Linux, the time-out becomes what is left of it, if it can be written.
    _ = deadline.map(|deadline| {
        task.user.write(
            timeout,
            &Timespec::from_nanos(deadline.saturating_sub(clock::now())),
        )
    });
    outcome
}

pub async fn ppoll(
    task: Caller<'_>,
    address: usize,
    count: u32,
    timeout: usize,
    mask: usize,
    size: usize,
) -> Result {
    ensure(count as usize <= task.process.limit(RLIMIT_NOFILE), EINVAL)?;
    ensure(count < 1024 || task.may_use_heap(), ENOMEM)?;
    let mut entries = task.user.read_array::<Entry>(address, count as usize)?;
    let deadline = read_deadline(task, timeout)?;
    use_mask(task, mask, size)?;
    let wanted = Vec::from_iter(
        entries
            .iter()
            .map(|entry| (entry.number, u32::from(entry.wanted) | ALWAYS)),
    );
    let found = wait_for_any(task, &wanted, timeout, deadline).await?;
    entries
        .iter_mut()
        .zip(&found)
        .for_each(|(entry, &events)| entry.found = events as u16);
    task.user.write_bytes(address, entries.as_bytes())?;
    Ok(found.iter().filter(|&&events| events != 0).count())
}

pub async fn pselect(
    task: Caller<'_>,
    count: i32,
    reads: usize,
    writes: usize,
    errors: usize,
    timeout: usize,
    mask: usize,
) -> Result {
    let count = usize::try_from(count)
        .or(Err(EINVAL))?
        .min(task.table().extent().max(1024));
    let (addresses, words) = ([reads, writes, errors], count.div_ceil(64));
    let [reads, writes, errors] = addresses.map(|address| {
        if address == 0 {
            Ok(vec![0; words])
        } else {
            task.user.read_array::<u64>(address, words)
        }
    });
    let mut sets = [reads?, writes?, errors?];
    let has = |set: &[u64], number: usize| set[number / 64] >> (number % 64) & 1 != 0;
    let events_of = |number| {
        sets.iter()
            .zip(SETS)
            .filter(|(set, _)| has(set, number))
            .fold(0, |all, (_, events)| all | events)
    };
    let wanted = Vec::from_iter(
        (0..count)
            .map(|number| (number as i32, events_of(number)))
            .filter(|&(_, events)| events != 0),
    );
    wanted
        .iter()
        .try_for_each(|&(number, _)| task.file(number as usize).map(drop))?;
    let deadline = read_deadline(task, timeout)?;
    let [mask, size] = task
        .user
        .read_optional::<[usize; 2]>(mask)?
        .unwrap_or_default();
    use_mask(task, mask, size)?;
    let found = wait_for_any(task, &wanted, timeout, deadline).await?;
    let mut total = 0;
    for ((set, events), address) in sets
        .iter_mut()
        .zip(SETS)
        .zip(addresses)
        .filter(|(_, address)| *address != 0)
    {
        let mut ready = vec![0u64; words];
        for (&(number, _), found) in wanted.iter().zip(&found) {
            let is_ready = found & events != 0 && has(set, number as usize);
            ready[number as usize / 64] |= u64::from(is_ready) << (number % 64);
            total += usize::from(is_ready);
        }
        task.user.write_bytes(address, ready.as_bytes())?;
    }
    Ok(total)
}

pub fn epoll_create(task: Caller, flags: u32) -> Result {
    ensure(flags & !O_CLOEXEC == 0, EINVAL)?;
    task.add_file(
        File::unnamed(Rc::new(Epoll::default()), 0, &task.credentials(), 0),
        flags,
    )
}

pub fn epoll_ctl(
    task: Caller,
    set: usize,
    operation: u32,
    number: u32,
    event: usize,
) -> Result<()> {
    let event: Event = if operation == EPOLL_CTL_DEL {
        Event::default()
    } else {
        task.user.read(event)?
    };
    let (own, file) = (task.file(set)?, task.file(number as usize)?);
    file.queue().ok_or(EPERM)?;
    let set = own
        .stream_as::<Epoll>()
        .filter(|_| !Rc::ptr_eq(&own, &file))
        .ok_or(EINVAL)?;
    match operation {
        EPOLL_CTL_ADD if !task.may_use_heap() => Err(ENOMEM),
        EPOLL_CTL_ADD => set.add(number, &file, event),
        EPOLL_CTL_MOD => set.modify(number, &file, event),
        EPOLL_CTL_DEL => set.remove(number, &file),
        _ => Err(EINVAL),
    }
}

async fn wait_for_events(
    task: Caller<'_>,
    set: usize,
    address: usize,
    most: i32,
    deadline: Option<u64>,
) -> Result {
    ensure(most > 0, EINVAL)?;
    let set = task.file(set)?.stream_as::<Epoll>().ok_or(EINVAL)?;
    let report = |index: usize, event: &Event| {
        task.user
            .write(address.wrapping_add(index * size_of::<Event>()), event)
    };
    let collect = || {
        set.collect(most as usize, report)
            .and_then(|count| ensure(count != 0, EAGAIN).map(|()| count))
    };
    match task
        .wait_for((set.queue().ok_or(EINVAL)?, READABLE), deadline, collect)
        .await
    {
        Err(ETIMEDOUT) => Ok(0),
        outcome => outcome.map_err(|error| error.replace(RESTART, INTERRUPTED)),
    }
}

pub async fn epoll_pwait(
    task: Caller<'_>,
    set: usize,
    address: usize,
    most: i32,
    millis: i32,
    mask: usize,
    size: usize,
) -> Result {
    use_mask(task, mask, size)?;
    let deadline = u64::try_from(millis)
        .ok()
        .map(|millis| clock::after(millis * 1_000_000));
    wait_for_events(task, set, address, most, deadline).await
}

pub async fn epoll_pwait2(
    task: Caller<'_>,
    set: usize,
    address: usize,
    most: i32,
    timeout: usize,
    mask: usize,
    size: usize,
) -> Result {
    let deadline = read_deadline(task, timeout)?;
    use_mask(task, mask, size)?;
    wait_for_events(task, set, address, most, deadline).await
}
