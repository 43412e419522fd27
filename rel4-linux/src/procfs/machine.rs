//! The files about the whole machine.

use super::Node::{Directory, Link, Text};
use super::{Entries, Subject};
use crate::abi::*;
use crate::base::budget;
use crate::base::clock::{self, NANOS_PER_TICK};
use crate::fs::inode::{Inode, Target};
use crate::fs::path::path_of;
use crate::fs::{cache, mounts, writeback};
use crate::process::table::{self, MAX_ID, table};
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::fmt::Display;

/// The version of Linux whose interface this is.
pub const RELEASE: &str = "6.12.0-rel4";

rel4::thread_local! {
    pub static HOST_NAME: RefCell<Vec<u8>> = RefCell::new(b"rel4".into());
}

pub(super) const PROC: Entries = &[
    ("self", Link(|own| link(own.id))),
    (
        "thread-self",
        Link(|own| {
            link(format_args!(
                "{}/task/{}",
                own.id,
                table::current()?.id.get()
            ))
        }),
    ),
    ("cpuinfo", Text(cpuinfo)),
    (
        "filesystems",
        Text(|_| line("\text4\nnodev\ttmpfs\nnodev\tproc\nnodev\tsysfs")),
    ),
    ("loadavg", Text(loadavg)),
    ("meminfo", Text(meminfo)),
    ("mounts", Text(mount_table)),
    ("stat", Text(stat)),
    (
        "uptime",
        Text(|_| line(format_args!("{:.2} 0.00", clock::now() as f64 / 1e9))),
    ),
    (
        "version",
        Text(|_| line(format_args!("Linux version {RELEASE} #1 SMP"))),
    ),
    (
        "sys",
        Directory(&[
            ("kernel", Directory(KERNEL)),
            ("net", Directory(NET)),
            ("vm", Directory(VM)),
        ]),
    ),
];

const KERNEL: Entries = &[
    (
        "hostname",
        Text(|_| Ok(HOST_NAME.with_borrow(|name| [&name[..], b"\n"].concat()))),
    ),
    ("osrelease", Text(|_| line(RELEASE))),
    ("ostype", Text(|_| line("Linux"))),
    ("pid_max", Text(|_| line(MAX_ID))),
];
const NET: Entries = &[(
    "core",
    Directory(&[("somaxconn", Text(|_| line(rel4_net::MAX_BACKLOG)))]),
)];
const VM: Entries = &[("overcommit_memory", Text(|_| line(0)))];

const CPU: Entries = &[
    ("online", Text(core_list)),
    ("possible", Text(core_list)),
    ("present", Text(core_list)),
];
pub(super) const SYS: Entries = &[(
    "devices",
    Directory(&[("system", Directory(&[("cpu", Directory(CPU))]))]),
)];

pub(super) fn line(text: impl Display) -> Result<Vec<u8>> {
    Ok(format!("{text}\n").into())
}

fn link(text: impl Display) -> Result<Target> {
    let text = format!("{text}").into();
    Ok(Target { text, inode: None })
}

fn cores() -> core::ops::Range<usize> {
    0..rel4::Env::get().cores()
}

fn core_list(_: Subject) -> Result<Vec<u8>> {
    match cores().end - 1 {
        0 => line(0),
        last => line(format_args!("0-{last}")),
    }
}

fn cpuinfo(_: Subject) -> Result<Vec<u8>> {
    let one = |core| {
        format!(
            "processor\t: {core}\nhart\t\t: {core}\nisa\t\t: rv64imafdc_zicsr_zifencei\nmmu\t\t: sv39\n\n"
        )
    };
    Ok(cores().map(one).collect::<String>().into())
}

/// The threads that do not wait, and all threads.
fn thread_counts() -> (usize, usize) {
    let tasks = table().tasks.borrow();
    (
        tasks.values().filter(|task| !task.is_waiting()).count(),
        tasks.len(),
    )
}

/// No averages are kept.
fn loadavg(own: Subject) -> Result<Vec<u8>> {
    let (running, all) = thread_counts();
    line(format_args!("0.00 0.00 0.00 {running}/{all} {}", own.id))
}

fn meminfo(_: Subject) -> Result<Vec<u8>> {
    let (free, cached) = (budget::free_bytes(), cache::cached_bytes());
    let rows = [
        ("MemTotal:", budget::total_bytes()),
        ("MemFree:", free),
        ("MemAvailable:", free + cached),
        ("Buffers:", 0),
        ("Cached:", cached),
        ("SwapCached:", 0),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Dirty:", writeback::dirty_bytes()),
    ];
    Ok(rows
        .map(|(name, bytes)| format!("{name:<16}{:>8} kB\n", bytes / 1024))
        .concat()
        .into())
}

pub(super) fn mount_table(_: Subject) -> Result<Vec<u8>> {
    mount_lines(|root| {
        let kind = root.volume.kind;
        [format!("{kind} "), format!(" {kind} rw 0 0\n")]
    })
}

/// A volume is mounted only once, so its device's number serves as the mount's.
pub(super) fn mount_info(_: Subject) -> Result<Vec<u8>> {
    mount_lines(|root| {
        let (kind, id) = (root.volume.kind, root.volume.device);
        let parent = (root.ancestors().nth(1)).map_or(id, |above| above.volume.device);
        let (major, minor) = device_parts(id);
        [
            format!("{id} {parent} {major}:{minor} / "),
            format!(" rw - {kind} {kind} rw\n"),
        ]
    })
}

/// A line for each mount, with its path between the two texts.
fn mount_lines(around: fn(&Rc<Inode>) -> [String; 2]) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for root in mounts::roots() {
        let [before, after] = around(&root);
        text.extend(before.bytes());
        for byte in path_of(&root, None) {
            match byte {
                b' ' | b'\t' | b'\n' | b'\\' => text.extend(format!("\\{byte:03o}").bytes()),
                _ => text.push(byte),
            }
        }
        text.extend(after.bytes());
    }
    Ok(text)
}

/// The time of the processes that exist counts as busy, spread over the cores.
fn stat(_: Subject) -> Result<Vec<u8>> {
    let (count, processes) = (cores().end as u64, table::processes_where(|_| true));
    let all = count * clock::now() / NANOS_PER_TICK;
    let busy = all.min(
        processes
            .iter()
            .map(|own| own.cpu_time() + own.children_time.get())
            .sum::<u64>()
            / NANOS_PER_TICK,
    );
    let row = |name: &dyn Display, parts: u64| {
        format!(
            "cpu{name} {} 0 0 {} 0 0 0 0 0 0\n",
            busy / parts,
            (all - busy) / parts
        )
    };
    let rows: String = cores().map(|core| row(&core, count)).collect();
    let (booted, (running, _)) = (clock::boot_date() / NANOS_PER_SECOND, thread_counts());
    line(format_args!(
        "{}{rows}btime {booted}\nprocs_running {running}\nprocs_blocked 0",
        row(&' ', 1)
    ))
}
