//! Choosing the process to kill when memory runs out.

use crate::abi::*;
use crate::file::File;
use crate::fs::inode::{Content, Inode};
use crate::memory::END;
use crate::memory::pressure::Shortage;
use crate::process::task::Task;
use crate::process::{Process, table};
use crate::streams::epoll::Epoll;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;

// About how much of the heap each takes.
const FILE_BYTES: usize = 1024;
const EPOLL_ITEM_BYTES: usize = 256;

fn open_files(task: &Task) -> Vec<Rc<File>> {
    let files = task.table();
    files
        .numbers()
        .into_iter()
        .filter_map(|number| files.file(number).ok())
        .collect()
}

fn heap_bytes(task: &Task) -> usize {
    let of_file = |file: &Rc<File>| {
        FILE_BYTES + EPOLL_ITEM_BYTES * file.stream_as::<Epoll>().map_or(0, |set| set.item_count())
    };
    task.user.memory().with(|state| state.heap_bytes())
        + open_files(task).iter().map(of_file).sum::<usize>()
}

/// Those of its shared memory, and of its files in memory that have no name.
fn unnamed_file_bytes(task: &Task) -> usize {
    let mut sizes = BTreeMap::new();
    let mut count = |file: &Rc<Inode>| {
        let is_unnamed = file.links.get() == 0 || file.place.borrow().is_none();
        if matches!(file.content, Content::File(_)) && file.node.is_none() && is_unnamed {
            sizes.insert(Rc::as_ptr(file), file.blocks() as usize * 512);
        }
    };
    open_files(task).iter().for_each(|file| count(&file.inode));
    task.user.memory().with(|state| {
        state
            .areas_in(0..END)
            .filter_map(|(_, area)| area.file.as_ref())
            .for_each(|(file, _)| count(file))
    });
    sizes.values().sum()
}

/// About how much the end of a process would free.
fn held_by(process: &Process, shortage: Shortage) -> usize {
    process.first_task().map_or(0, |task| match shortage {
        Shortage::Heap => heap_bytes(&task),
        // A pipe or a socket may hold pages too.
        _ => process.pages() * PAGE_SIZE + unnamed_file_bytes(&task) + 4 * heap_bytes(&task),
    })
}

/// Returns whether the thread that is short of memory should try again.
pub fn kill_largest(shortage: Shortage) -> bool {
    let running = table::processes_where(|process| !process.has_ended());
    // One that is ending already may free enough.
    if running.iter().all(|process| process.status.get().is_none())
        && let Some(largest) = running
            .iter()
            .max_by_key(|process| held_by(process, shortage))
    {
        let (id, name, kib) = (
            largest.id,
            largest.name.get(),
            largest.pages() * PAGE_SIZE / 1024,
        );
        log::warn!(
            "out of memory: killed the process {id} ({}), which had {kib} KiB",
            name_in(&name).escape_ascii()
        );
        largest.signal(SIGKILL);
    }
    table::current().is_ok_and(|task| !task.is_killed.get())
}
