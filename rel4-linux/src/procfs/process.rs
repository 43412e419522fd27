//! The files about one process or thread.

use super::Node::{self, Directory, Link, Numbered, Text};
use super::Subject;
use super::machine::{line, mount_info, mount_table};
use crate::abi::*;
use crate::base::clock::NANOS_PER_TICK;
use crate::base::credentials::Ids;
use crate::fs::inode::{Inode, Target};
use crate::fs::path::path_of;
use crate::memory::user::UserMemory;
use crate::memory::{END, State};
use crate::process::task::Task;
use crate::process::{Process, table};
use crate::streams::pty;
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use rel4::foreign::PageRights;

macro_rules! entries {
    ($($more:expr),*) => {
        &[
            ("cmdline", Text(|own| Ok(thread(own).map_or_else(|_| Vec::new(), |task| strings(&task, |state| state.arguments.clone()))))),
            ("comm", Text(|own| line(name(own)?))),
            ("cwd", Link(|own| Ok(link_to(own_thread(own)?.directories.current.borrow().clone(), "")))),
            ("environ", Text(|own| Ok(strings(&*own_thread(own)?, |state| state.environment.clone())))),
            ("exe", Link(|own| Ok(link_to(own_thread(own)?.process.program.borrow().clone().ok_or(ENOENT)?, "")))),
            ("fd", Numbered(&[], descriptors, &Link(descriptor))),
            ("maps", Text(|own| maps(own, false))),
            ("mountinfo", Text(mount_info)),
            ("mounts", Text(mount_table)),
            ("root", Link(|own| Ok(link_to(own_thread(own)?.directories.root.borrow().clone(), "")))),
            ("smaps", Text(|own| maps(own, true))),
            ("stat", Text(stat)),
            ("statm", Text(|own| sizes(own).and_then(|(mapped, resident)| line(format_args!("{} {resident} 0 0 0 0 0", mapped / PAGE_SIZE))))),
            ("status", Text(status)),
            $($more)*
        ]
    };
}

const THREAD: Node = Directory(entries!());
pub(super) const PROCESS: Node = Directory(entries!(("task", Numbered(&[], threads, &THREAD))));

pub(super) fn of(subject: Subject) -> Result<Rc<Process>> {
    table::process_of(subject.id)
}

/// The thread, or another of its process if the first has ended.
fn thread(subject: Subject) -> Result<Rc<Task>> {
    table::task(subject.id).or_else(|_| of(subject)?.first_task().ok_or(ESRCH))
}

/// The same, if the one who asks may look into it.
fn own_thread(subject: Subject) -> Result<Rc<Task>> {
    let (task, asker) = (thread(subject)?, table::current()?);
    let (asking, process) = (asker.credentials(), &task.process);
    let is_same_user = asking.is_same_user(&process.credentials());
    let is_allowed = asking.is_root()
        || asker.process.id == task.process.id
        || (is_same_user && task.process.is_dumpable.get());
    ensure(is_allowed, EACCES).map(|()| task)
}

fn threads(subject: Subject) -> Vec<(u32, Subject)> {
    let tasks = of(subject)
        .map(|process| process.tasks.borrow().clone())
        .unwrap_or_default();
    Vec::from_iter(
        tasks
            .iter()
            .map(|task| task.id.get())
            .map(|id| (id, Subject { id, number: 0 })),
    )
}

fn descriptors(subject: Subject) -> Vec<(u32, Subject)> {
    let numbers = own_thread(subject)
        .map(|task| task.table().numbers())
        .unwrap_or_default();
    Vec::from_iter(numbers.into_iter().map(|number| {
        (
            number as u32,
            Subject {
                number: number as u32,
                ..subject
            },
        )
    }))
}

/// `kind` is for a file that has no path.
fn link_to(inode: Rc<Inode>, kind: &str) -> Target {
    let text = match inode.place.borrow().is_some() || inode.is_directory() {
        true if inode.links.get() == 0 => [&path_of(&inode, None)[..], b" (deleted)"].concat(),
        true => path_of(&inode, None),
        false => format!("{kind}:[{}]", inode.number).into(),
    };
    Target {
        text,
        inode: Some(inode),
    }
}

fn descriptor(subject: Subject) -> Result<Target> {
    let file = own_thread(subject)?
        .table()
        .descriptor(subject.number as usize)
        .or(Err(ENOENT))?
        .file;
    Ok(link_to(
        file.inode.clone(),
        file.stream().map_or("memfd", |stream| stream.name()),
    ))
}

/// They are on the stack, where the program may have changed them.
fn strings(task: &Task, addresses: fn(&mut State) -> Range<usize>) -> Vec<u8> {
    let (memory, addresses) = (
        UserMemory::new(task.user.memory()),
        task.user.memory().with(addresses),
    );
    memory
        .read_array(addresses.start, addresses.len())
        .unwrap_or_default()
}

fn name(subject: Subject) -> Result<String> {
    let name = table::task(subject.id).map_or(of(subject)?.name.get(), |task| task.name.get());
    Ok(String::from_utf8_lossy(name_in(&name)).into())
}

fn state(subject: Subject) -> &'static str {
    match thread(subject) {
        Err(_) => "Z (zombie)",
        Ok(task) if task.process.is_stopped.get() => "T (stopped)",
        Ok(task) if task.is_waiting() => "S (sleeping)",
        Ok(_) => "R (running)",
    }
}

/// The bytes that are mapped, and the pages that are there.
fn sizes(subject: Subject) -> Result<(usize, usize)> {
    let mapped = thread(subject).map_or(0, |task| {
        task.user.memory().with(|state| state.mapped_bytes())
    });
    Ok((mapped, of(subject)?.pages()))
}

fn stat(subject: Subject) -> Result<Vec<u8>> {
    let (process, (mapped, resident)) = (of(subject)?, sizes(subject)?);
    let terminal = pty::of_process(&process).map(|pty| {
        (
            pty.inode.device.get(),
            i64::from(pty.terminal.foreground.get()),
        )
    });
    let ((device, foreground), nice) = (terminal.unwrap_or((0, -1)), process.nice.get());
    let [time, children, started] = [
        process.cpu_time(),
        process.children_time.get(),
        process.started,
    ]
    .map(|time| time / NANOS_PER_TICK);
    let (id, name, state) = (subject.id, name(subject)?, &state(subject)[..1]);
    let [parent, group, session] =
        [&process.parent, &process.group, &process.session].map(|own| own.get());
    let (threads, signal, core) = (
        process.tasks.borrow().len(),
        process.exit_signal.get(),
        thread(subject).map_or(0, |task| task.thread.core()),
    );
    line(format_args!(
        "{id} ({name}) {state} {parent} {group} {session} {device} {foreground} 0 0 0 0 0 {time} 0 {children} 0 {} {nice} \
         {threads} 0 {started} {mapped} {resident} {} 0 0 0 0 0 0 0 0 0 0 0 0 {signal} {core} 0 0 0 0 0 0 0 0 0 0 0 0 0",
        20 + nice,
        u64::MAX,
    ))
}

fn status(subject: Subject) -> Result<Vec<u8>> {
    let (process, (mapped, resident), task) = (of(subject)?, sizes(subject)?, thread(subject).ok());
    let credentials = process.credentials();
    let ids = |ids: Ids| format!("{}\t{}\t{}\t{1}", ids.real, ids.effective, ids.saved);
    let kib = |bytes: usize| format!("{:>8} kB", bytes / 1024);
    let set = |set: u64| format!("{set:016x}");
    let with_handler = |is_wanted: fn(usize) -> bool| {
        set((1..=MAX_SIGNAL)
            .filter(|&signal| is_wanted(process.action(signal).handler))
            .map(signal_bit)
            .sum())
    };
    let rows = [
        ("Name", name(subject)?),
        (
            "Umask",
            format!(
                "{:04o}",
                task.as_ref().map_or(0, |task| task.directories.umask.get())
            ),
        ),
        ("State", state(subject).into()),
        ("Tgid", format!("{}", process.id)),
        ("Pid", format!("{}", subject.id)),
        ("PPid", format!("{}", process.parent.get())),
        ("TracerPid", "0".into()),
        ("Uid", ids(credentials.user)),
        ("Gid", ids(credentials.group)),
        (
            "Groups",
            credentials
                .groups
                .iter()
                .map(|group| format!("{group} "))
                .collect(),
        ),
        ("VmSize", kib(mapped)),
        ("VmHWM", kib(process.most_pages.get() * PAGE_SIZE)),
        ("VmRSS", kib(resident * PAGE_SIZE)),
        ("Threads", format!("{}", process.tasks.borrow().len())),
        (
            "SigPnd",
            set(task.as_ref().map_or(0, |task| task.pending.set())),
        ),
        ("ShdPnd", set(process.pending.set())),
        (
            "SigBlk",
            set(task.as_ref().map_or(0, |task| task.mask.get())),
        ),
        ("SigIgn", with_handler(|handler| handler == IGNORE_HANDLER)),
        ("SigCgt", with_handler(|handler| handler > IGNORE_HANDLER)),
    ];
    Ok(rows
        .map(|(name, value)| format!("{name}:\t{value}\n"))
        .concat()
        .into())
}

fn maps(subject: Subject, with_sizes: bool) -> Result<Vec<u8>> {
    let task = own_thread(subject)?;

    task.user.memory().with(|state| {
        let mut text = Vec::new();
        for (start, area) in state.areas_in(0..END) {
            let letter = |right, letter| {
                if area.rights.contains(right) {
                    letter
                } else {
                    '-'
                }
            };
            let rights = [
                letter(PageRights::READ, 'r'),
                letter(PageRights::WRITE, 'w'),
                letter(PageRights::EXECUTE, 'x'),
                if area.is_shared { 's' } else { 'p' },
            ];
            let (device, number, offset) =
                area.file.as_ref().map_or((0, 0, 0), |(file, offset)| {
                    (file.volume.device, file.number, *offset)
                });
            let columns = format!(
                "{start:08x}-{:08x} {} {offset:08x} 00:{device:02x} {number} ",
                area.end,
                String::from_iter(rights)
            );
            let name = match &area.file {
                _ if (start..area.end).contains(&state.signal_return) => b"[vdso]".into(),
                Some((file, _)) => link_to(file.clone(), "shared").text,
                None if area.end == END => b"[stack]".into(),
                None if start < state.heap.end && state.heap.start < area.end => b"[heap]".into(),
                None => Vec::new(),
            };
            text.extend(
                format!("{columns:<0$}", if name.is_empty() { 0 } else { 73 })
                    .bytes()
                    .chain(name)
                    .chain(*b"\n"),
            );
            if with_sizes {
                let mut pages = [0; 2];
                state.space.for_each(start..area.end, |_, page| {
                    pages[usize::from(page.is_shared())] += PAGE_SIZE
                });
                let [private, shared] = pages;
                let (clean, dirty) = if area.file.is_some() {
                    (shared, 0)
                } else {
                    (0, shared)
                };
                let sizes = [
                    ("Size:", area.end - start),
                    ("Rss:", private + shared),
                    ("Shared_Clean:", clean),
                    ("Shared_Dirty:", dirty),
                    ("Private_Clean:", 0),
                    ("Private_Dirty:", private),
                ];
                text.extend(
                    sizes
                        .map(|(name, bytes)| format!("{name:<16}{:>8} kB\n", bytes / 1024))
                        .concat()
                        .bytes(),
                );
            }
            ensure(text.len() < 4 << 20, ENOMEM)?;
        }
        Ok(text)
    })
}
