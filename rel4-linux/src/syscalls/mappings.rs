//! Mapping and unmapping memory.

use super::Caller;
use crate::abi::*;
use crate::base::budget;
use crate::file::Kind;
use crate::fs::cache::{Lookup, PAGE_BYTES};
use crate::fs::inode::Inode;
use crate::memory::areas::{Area, rights_of};
use crate::memory::{END, State, page_range, page_start, pressure};
use crate::streams::devices;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;
use rel4::foreign::PageRights;

pub fn is_mapped_for_writing(file: &Rc<Inode>) -> bool {
    let writes = |area: &Area| area.is_shared && !area.is_read_only && area.maps(file);
    pressure::all()
        .iter()
        .any(|memory| memory.with(|state| state.areas_in(0..END).any(|(_, area)| writes(area))))
}

/// Checks that the process may map `length` more bytes, which may come to need pages if it `commits`.
fn check_growth(task: Caller, state: &State, length: usize, commits: bool) -> Result<()> {
    let limit = task.process.limit(RLIMIT_AS);
    ensure(
        limit == usize::MAX || state.mapped_bytes().saturating_add(length) <= limit,
        ENOMEM,
    )?;
    // As with Linux's default overcommit, only what could never fit is refused.
    ensure(
        !commits || length <= budget::total_bytes().min(task.process.limit(RLIMIT_DATA)),
        ENOMEM,
    )
}

pub fn brk(task: Caller, wanted: usize) -> Result {
    task.user.memory().with(|state| {
        let old = state.heap.end.next_multiple_of(PAGE_SIZE);
        let mut change = || {
            ensure((state.heap.start..END).contains(&wanted), ENOMEM)?;
            let new = wanted.next_multiple_of(PAGE_SIZE);
            if new > old {
                ensure(
                    state.is_free(old..new + PAGE_SIZE)
                        && wanted - state.heap.start <= task.process.limit(RLIMIT_DATA),
                    ENOMEM,
                )?;
                check_growth(task, state, new - old, true)?;
                state.map(old, Area::anonymous(new))?;
            } else if new < old {
                state.unmap(new..old)?;
            }
            state.heap.end = wanted;
            Ok::<_, Errno>(())
        };
        // A failure shows in the result alone.
        _ = change();
        Ok(state.heap.end)
    })
}

/// The addresses for a new mapping.
pub fn place(state: &mut State, address: usize, length: usize, flags: u32) -> Result<Range<usize>> {
    if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0 {
        let addresses = page_range(address, length)?;
        let is_taken = state.areas_in(addresses.clone()).next().is_some();
        return ensure(flags & MAP_FIXED_NOREPLACE == 0 || !is_taken, EEXIST).map(|()| addresses);
    }
    let hinted = page_range(page_start(address), length)
        .ok()
        .filter(|hinted| state.is_free(hinted.clone()));
    hinted.map_or_else(|| state.find_free(page_range(0, length)?.end), Ok)
}

pub async fn mmap(
    task: Caller<'_>,
    address: usize,
    length: usize,
    protection: u32,
    flags: u32,
    number: usize,
    offset: u64,
) -> Result {
    ensure(offset.is_multiple_of(PAGE_BYTES), EINVAL)?;
    let file = (flags & MAP_ANONYMOUS == 0)
        .then(|| task.file(number))
        .transpose()?;
    ensure(
        length != 0
            && matches!(
                flags & MAP_TYPE,
                MAP_PRIVATE | MAP_SHARED | MAP_SHARED_VALIDATE
            ),
        EINVAL,
    )?;
    ensure(flags & MAP_HUGETLB == 0, ENOMEM)?;
    let mut area = Area {
        rights: rights_of(protection),
        is_shared: flags & MAP_TYPE != MAP_PRIVATE,
        ..Area::default()
    };
    let (length, writes) = (page_range(0, length)?.end, protection & PROT_WRITE != 0);
    match file
        .filter(|file| (file.inode.kind(), file.inode.device.get()) != (S_IFCHR, devices::ZERO))
    {
        Some(file) => {
            ensure(file.can_read(), EACCES)?;
            ensure(matches!(file.kind, Kind::Regular), ENODEV)?;
            ensure(
                offset.saturating_add(length as u64) <= i64::MAX as u64,
                EOVERFLOW,
            )?;
            let is_sealed = file.inode.cache().seals.get().unwrap_or(0)
                & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)
                != 0;
            area.is_read_only = area.is_shared && (is_sealed || !file.can_write());
            ensure(
                !area.is_read_only || !writes,
                if is_sealed { EPERM } else { EACCES },
            )?;
            area.file = Some((file.inode.clone(), offset));
        }
        None if area.is_shared => {
            let memory = Inode::unnamed(S_IFREG, &task.credentials());
            memory.size.set(length as u64);
            area.file = Some((memory, 0));
        }
        None => area.grows_down = flags & MAP_GROWSDOWN != 0,
    }
    let addresses = task.user.memory().with(|state| {
        check_growth(
            task,
            state,
            length,
            writes && !area.is_shared && flags & MAP_NORESERVE == 0,
        )?;
        let addresses = place(state, address, length, flags)?;
        area.end = addresses.end;
        state.map(addresses.start, area).map(|()| addresses)
    })?;
    if flags & (MAP_POPULATE | MAP_LOCKED) != 0 {
        _ = Box::pin(populate(task, addresses.clone())).await;
    }
    Ok(addresses.start)
}

/// Gives the addresses their pages now.
async fn populate(task: Caller<'_>, addresses: Range<usize>) -> Result<()> {
    let memory = task.user.memory();
    for address in addresses.step_by(PAGE_SIZE) {
        let area = memory.with(|state| {
            state
                .area_at(address)
                .map(|(_, area)| (area.rights, area.is_shared))
        });
        let access = match area.ok_or(ENOMEM)? {
            (rights, false) if rights.contains(PageRights::WRITE) => PageRights::WRITE,
            _ => PageRights::READ,
        };
        let has_it = memory.with(|state| {
            state
                .space
                .get(address)
                .is_some_and(|(_, rights)| rights.contains(access))
        });
        if !has_it {
            ensure(
                !task.is_killed.get() && memory.fault(address, access).await.is_ok(),
                ENOMEM,
            )?;
            rel4::task::consume_budget().await;
        }
    }
    Ok(())
}

pub fn munmap(task: Caller, address: usize, length: usize) -> Result<()> {
    let addresses = page_range(address, length)
        .ok()
        .filter(|_| length != 0)
        .ok_or(EINVAL)?;
    task.user.memory().with(|state| state.unmap(addresses))
}

pub fn mprotect(task: Caller, address: usize, length: usize, protection: u32) -> Result<()> {
    ensure(
        protection & !(PROT_READ | PROT_WRITE | PROT_EXEC | PROT_SEM | PROT_GROWSDOWN) == 0,
        EINVAL,
    )?;
    let mut addresses = page_range(address, length)?;
    task.user.memory().with(|state| {
        if protection & PROT_GROWSDOWN != 0 {
            addresses.start = state
                .area_at(address)
                .filter(|(_, area)| area.grows_down)
                .ok_or(EINVAL)?
                .0;
        }
        state.protect(addresses, rights_of(protection))
    })
}

pub fn mremap(
    task: Caller,
    address: usize,
    old_length: usize,
    length: usize,
    flags: u32,
    target: usize,
) -> Result {
    let is_fixed = flags == MREMAP_FIXED | MREMAP_MAYMOVE;
    ensure(
        length != 0 && (is_fixed || flags & !MREMAP_MAYMOVE == 0),
        EINVAL,
    )?;
    let old = page_range(address, old_length).map_err(|error| error.replace(ENOMEM, EFAULT))?;
    let length = page_range(0, length)?.end;
    task.user.memory().with(|state| {
        let (start, area) = state.area_at(address).ok_or(EFAULT)?;
        let mut area = area.after(address - start);
        if length <= old.len() && !is_fixed {
            return state.unmap(address + length..old.end).map(|()| address);
        }
        ensure(address + old.len().min(length) <= area.end, EFAULT)?;
        ensure(!old.is_empty() || area.is_shared, EINVAL)?;
        let commits = !area.is_shared && area.rights.contains(PageRights::WRITE);
        check_growth(task, state, length.saturating_sub(old.len()), commits)?;
        if !is_fixed && !old.is_empty() && state.is_free(old.end..address + length) {
            area.end = address + length;
            return state.map(old.end, area.after(old.len())).map(|()| address);
        }
        ensure(flags & MREMAP_MAYMOVE != 0, ENOMEM)?;
        let new = if is_fixed {
            page_range(target, length).or(Err(EINVAL))?
        } else {
            state.find_free(length)?
        };
        ensure(new.end <= old.start || old.end <= new.start, EINVAL)?;
        area.end = new.end;
        state.map(new.start, area)?;
        state.move_pages(address..address + old.len().min(length), new.start);
        state.unmap(old).map(|()| new.start)
    })
}

pub fn madvise(task: Caller, address: usize, length: usize, advice: u32) -> Result<()> {
    let addresses = page_range(address, length)?;
    task.user.memory().with(|state| {
        let has_file = state
            .areas_in(addresses.clone())
            .any(|(_, area)| area.file.is_some());
        ensure(
            !has_file || !matches!(advice, MADV_FREE | MADV_WIPEONFORK),
            EINVAL,
        )?;
        match advice {
            MADV_DONTNEED | MADV_FREE => state.space.remove(addresses.clone()),
            MADV_DONTFORK | MADV_DOFORK | MADV_WIPEONFORK | MADV_KEEPONFORK => {
                ensure(budget::has_heap(|| true), ENOMEM)?;
                state.change(addresses.clone(), |area| match advice {
                    MADV_DONTFORK | MADV_DOFORK => {
                        area.is_left_out_of_fork = advice == MADV_DONTFORK
                    }
                    _ => area.is_wiped_by_fork = advice == MADV_WIPEONFORK,
                })?;
            }
            // Advice that a kernel is free to ignore.
            MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED | MADV_HUGEPAGE
            | MADV_NOHUGEPAGE | MADV_DONTDUMP | MADV_DODUMP | MADV_COLD | MADV_PAGEOUT => {}
            _ => return Err(EINVAL),
        }
        ensure(state.is_mapped(addresses), ENOMEM)
    })
}

pub async fn msync(task: Caller<'_>, address: usize, length: usize, flags: u32) -> Result<()> {
    ensure(
        flags & !(MS_ASYNC | MS_SYNC | MS_INVALIDATE) == 0
            && flags & (MS_ASYNC | MS_SYNC) != MS_ASYNC | MS_SYNC,
        EINVAL,
    )?;
    let addresses = page_range(address, length)?;
    let files = task.user.memory().with(|state| {
        let shared = state
            .areas_in(addresses.clone())
            .filter(|(_, area)| area.is_shared && flags & MS_SYNC != 0);
        let files =
            Vec::from_iter(shared.filter_map(|(_, area)| Some(area.file.as_ref()?.0.clone())));
        ensure(state.is_mapped(addresses), ENOMEM).map(|()| files)
    })?;
    for file in files {
        file.sync().await?;
    }
    Ok(())
}

pub fn mincore(task: Caller, address: usize, length: usize, vector: usize) -> Result<()> {
    let (addresses, memory) = (page_range(address, length)?, task.user.memory());
    ensure(
        memory.with(|state| state.is_mapped(addresses.clone())),
        ENOMEM,
    )?;
    ensure(length <= budget::total_bytes(), EAGAIN)?;
    let is_present = |state: &State, address: usize| {
        let in_file = |(start, area): (usize, &Area)| {
            let (file, offset) = area.file.as_ref()?;
            Some(
                file.cache()
                    .lookup((offset + (address - start) as u64) / PAGE_BYTES),
            )
        };
        state.space.get(address).is_some()
            || matches!(
                state.area_at(address).and_then(in_file),
                Some(Lookup::Page(_))
            )
    };
    let bytes = memory.with(|state| {
        Vec::from_iter(
            addresses
                .step_by(PAGE_SIZE)
                .map(|page| is_present(state, page).into()),
        )
    });
    task.user.write_bytes(vector, &bytes)
}

fn covering(address: usize, length: usize) -> Result<Range<usize>> {
    page_range(
        page_start(address),
        length.saturating_add(address % PAGE_SIZE),
    )
}

pub async fn mlock(task: Caller<'_>, address: usize, length: usize) -> Result<()> {
    munlock(task, address, length)?;
    ensure(length <= budget::total_bytes(), ENOMEM)?;
    task.user
        .memory()
        .with(|state| state.has_locked_pages = true);
    populate(task, covering(address, length)?).await
}

/// The pages stay locked, which no program can tell.
pub fn munlock(task: Caller, address: usize, length: usize) -> Result<()> {
    let addresses = covering(address, length)?;
    ensure(
        task.user.memory().with(|state| state.is_mapped(addresses)),
        ENOMEM,
    )
}

pub fn flush_icache(task: Caller, _start: usize, _end: usize, flags: usize) -> Result<()> {
    ensure(flags <= 1, EINVAL)?;
    task.user.memory().note_new_code();
    Ok(())
}
