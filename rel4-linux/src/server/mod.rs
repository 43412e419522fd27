//! The server's thread: its start and end, and the tasks that it runs.

pub mod console;
mod faults;
mod killer;
mod placement;
pub mod spawn;
mod strace;
mod thread;

use crate::abi::*;
use crate::base::{budget, clock};
use crate::fs::inode::{Content, Inode};
use crate::fs::mounts::{self, mount, new_root};
use crate::fs::volume::Volume;
use crate::fs::{cache, writeback};
use crate::memory::pressure;
use crate::net::{stack, unix};
use crate::process::table::{self, table};
use crate::streams::devices;
use crate::{procfs, syscalls};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use rel4::foreign::Host;
use rel4::time::{Duration, sleep};
use rel4_fs::Dir;

/// The priority of Linux programs' threads, which is below the server's and that of native threads.
pub const PROGRAM_PRIORITY: u8 = 100;

/// The free pages that the server keeps from the rest of the process.
const KEPT_PAGES: usize = 4096;
const WRITE_BACK_SECONDS: u64 = 5;
/// Pages that were written through a mapping have to leave it first, and so cost a fault.
const MAPPED_WRITE_BACK_SECONDS: u64 = 30;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The name of the root's file server.
    pub root: String,
    /// Names in `/`, with those of their file servers.
    pub mounts: Vec<(String, String)>,
    pub has_network: bool,
    pub traces: bool,
    pub reserve: usize,
}

async fn disk_root(service: &str) -> Result<Rc<Inode>> {
    let dir = Dir::connect_to(service).await?;
    let found = dir.node().await?;
    Inode::of_node(&Volume::on_disk(dir), found).await
}

/// Mounts the disks, and adds in memory what a root that was only unpacked lacks.
async fn mount_all(settings: &Settings) -> Result<()> {
    let root = disk_root(&settings.root).await?;
    mount(None, root.clone())?;
    mount(Some((&root, b"proc")), procfs::new_proc())?;
    mount(Some((&root, b"sys")), procfs::new_sys())?;
    devices::mount_in(&root).await?;
    if root.child(b"tmp").await?.is_none() {
        mount(Some((&root, b"tmp")), new_root(&Volume::tmpfs(), 0o1777))?;
    }
    if let Some(usr) = root.child(b"usr").await? {
        for name in [&b"bin"[..], b"sbin", b"lib"] {
            if root.child(name).await?.is_none() && usr.child(name).await?.is_some() {
                let target = Content::Link([b"usr/", name].concat());
                root.set_entry(
                    name,
                    Some(&Rc::new(Inode::new(
                        &Volume::unnamed(),
                        S_IFLNK | 0o777,
                        (0, 0),
                        target,
                    ))),
                );
            }
        }
    }
    for (name, service) in &settings.mounts {
        mount(Some((&root, name.as_bytes())), disk_root(service).await?)?;
    }
    Ok(())
}

/// Makes the calling thread the server.
pub async fn start(settings: &Settings) -> rel4::Result<Result<()>> {
    let (table, traces) = (table(), settings.traces);
    let at_once = move |token, syscall: &rel4::foreign::Syscall| {
        let tasks = table.by_token.borrow();
        let task = tasks.get(token).filter(|_| !traces)?;
        task.events.update(|events| events.wrapping_add(1));
        syscalls::at_once(task, syscall.number)
    };
    budget::start(
        Host::new(PROGRAM_PRIORITY, at_once).await?,
        settings.reserve,
        cache::reclaim,
    )?;
    table.serve.set(Some(if traces {
        thread::spawn::<true>
    } else {
        thread::spawn::<false>
    }));
    pressure::KILLER.set(killer::kill_largest);
    stack::HAS_STACK.set(settings.has_network);
    rel4::spawn(run_periodic_jobs());
    if rel4::Env::get().cores() > 1 {
        rel4::spawn(placement::balance());
    }
    Ok(mount_all(settings).await)
}

/// What is done now and then.
async fn run_periodic_jobs() {
    for second in 1u64.. {
        sleep(Duration::from_secs(1)).await;
        unix::close_unreachable();
        budget::host().trim(KEPT_PAGES);
        table::processes_where(|_| true)
            .iter()
            .for_each(|process| process.check_time_limit());
        if second.is_multiple_of(MAPPED_WRITE_BACK_SECONDS) || writeback::has_many_dirty_pages() {
            pressure::release_file_pages(|area| area.is_shared && !area.is_read_only).await;
        } else if second.is_multiple_of(WRITE_BACK_SECONDS) {
            writeback::flush_all(false).await;
        }
    }
}

/// Ends all programs, and writes out what they have left.
pub async fn shut_down() -> Result<()> {
    while !table().tasks.borrow().is_empty() {
        table::processes_where(|_| true)
            .iter()
            .for_each(|process| process.signal(SIGKILL));
        clock::sleep_until(clock::after(100_000)).await;
    }
    console::finish().await;
    if stack::is_connected() {
        // The stack sends what the closed sockets still have, and cannot say when it is done.
        sleep(Duration::from_millis(50)).await;
    }
    let error = writeback::flush_all(true).await;
    for root in mounts::roots() {
        if let Some(disk) = &root.volume.disk {
            disk.dir.shut_down().await?;
        }
    }
    error.map_or(Ok(()), Err)
}
