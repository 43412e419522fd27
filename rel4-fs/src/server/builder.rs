//! Starting the file server.

use super::settings::{Directory, Medium, Settings};
use crate::error::passed;
use crate::protocol::{FilesClient, check_path};
use crate::start::Launch;
use crate::{Error, Result, SERVICE, block};
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use rel4::process::{self, Child, ExitStatus};

const DEFAULT_CACHE: usize = 16 << 20;
const CACHE: RangeInclusive<usize> = 1 << 20..=16 << 30;
const RAM: RangeInclusive<usize> = 64 << 10..=16 << 30;
/// For the calls, of which the service holds at most a quarter of the process, and the open files.
const BASE_MEMORY: usize = 12 << 20;
/// For the blocks on their way to and from the disk, the journal, and the names and inodes in memory.
const DISK_MEMORY: usize = 32 << 20;

/// The errors that an exit status can tell, from status 2 up.
const REPORTED: [Error; 8] = [
    Error::Damaged,
    Error::Unsupported,
    Error::Io,
    Error::Disconnected,
    Error::NotADirectory,
    Error::StorageFull,
    Error::ReadOnlyFilesystem,
    Error::InvalidFilename,
];
const FIRST_REPORTED: u8 = 2;

pub(super) fn exit_status(error: Error) -> u8 {
    let index = REPORTED.iter().position(|&own| own == error);
    index.map_or(1, |index| FIRST_REPORTED + index as u8)
}

fn reported(status: ExitStatus) -> Error {
    let ExitStatus::Exited(status @ FIRST_REPORTED..) = status else {
        return Error::Disconnected;
    };
    let error = REPORTED.get(usize::from(status - FIRST_REPORTED));
    error.copied().unwrap_or(Error::Disconnected)
}

/// Settings for the file server. By default it serves the disk.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    launch: Launch,
    settings: Settings,
}

impl Builder {
    /// For the packed program of this name, whose `main` calls [`run`](super::run).
    pub fn new(program: &str) -> Self {
        Self {
            launch: Launch::new(program, SERVICE),
            settings: Settings {
                medium: Medium::Disk {
                    cache: DEFAULT_CACHE,
                },
                driver: block::protocol::SERVICE.into(),
                directories: Vec::new(),
            },
        }
    }

    /// Its core; 0 by default.
    pub fn core(mut self, core: usize) -> Self {
        self.launch.core = core;
        self
    }

    /// Its seL4 priority. By default a process has the [usual one](process::Builder::priority), and a thread
    /// that of the thread that starts it.
    pub fn priority(mut self, priority: u8) -> Self {
        self.launch.priority = Some(priority);
        self
    }

    /// The name that it listens under, for [`Dir::connect_to`](crate::Dir::connect_to); [`SERVICE`] by
    /// default. Each server needs its own.
    pub fn name(mut self, name: &str) -> Self {
        self.launch.name = name.into();
        self
    }

    /// The [name](block::Builder::name) of its disk's driver; `disk` by default.
    pub fn driver(mut self, name: &str) -> Self {
        self.settings.driver = name.into();
        self
    }

    /// Serves the disk, with a cache of this many bytes: at least 1 MiB, and 16 MiB by default.
    pub fn cache(mut self, bytes: usize) -> Self {
        self.settings.medium = Medium::Disk { cache: bytes };
        self
    }

    /// Serves an empty file system of this many bytes in RAM, and needs no disk. It ends with the process.
    pub fn ram(mut self, bytes: usize) -> Self {
        self.settings.medium = Medium::Ram { bytes };
        self
    }

    /// Gives this directory to the processes that have the [badge](process::Builder::badge), and makes it
    /// if it is missing. The path may not have a `..` or a symbolic link on it.
    ///
    /// The badge 0, which is the root's, has the whole file system unless it is given a directory here.
    /// Any other badge has nothing.
    pub fn directory(self, badge: u64, path: &str) -> Self {
        self.give(badge, path.into(), true)
    }

    /// Like [`directory`](Self::directory), but those processes cannot change anything.
    pub fn read_only_directory(self, badge: u64, path: &str) -> Self {
        self.give(badge, path.into(), false)
    }

    fn give(mut self, badge: u64, path: String, is_writable: bool) -> Self {
        let directories = &mut self.settings.directories;
        directories.retain(|earlier| earlier.badge != badge);
        directories.push(Directory {
            badge,
            is_writable,
            path,
        });
        self
    }

    fn check(&self) -> Result<()> {
        for Directory { path, .. } in &self.settings.directories {
            check_path(path.as_bytes())?;
            if path.split('/').any(|name| name == "..") {
                return Err(Error::invalid(
                    "the path of a badge's directory has no `..`",
                ));
            }
        }
        match self.settings.medium {
            Medium::Disk { cache } if !CACHE.contains(&cache) => {
                Err(Error::invalid("the cache has from 1 MiB to 16 GiB"))
            }
            Medium::Ram { bytes } if !RAM.contains(&bytes) => Err(Error::invalid(
                "a file system in RAM has from 64 KiB to 16 GiB",
            )),
            _ => Ok(()),
        }
    }

    async fn prepare(&self) -> Result<()> {
        passed(self.check()).await?;
        if let Medium::Disk { .. } = self.settings.medium {
            // Here, so that the caller learns of a missing driver.
            block::client::connect(&self.settings.driver).await?;
        }
        Ok(())
    }

    fn configure(&self, process: process::Builder) -> process::Builder {
        let (process, contents) = match self.settings.medium {
            Medium::Ram { bytes } => (process, bytes),
            Medium::Disk { cache } => (process.uses(&self.settings.driver), cache + DISK_MEMORY),
        };
        // A quarter more, for what the heap and the maps of the blocks take.
        let process = process.memory(BASE_MEMORY + contents + contents / 4);
        let arguments = self.settings.to_arguments(&self.launch.name);
        arguments.iter().fold(process, process::Builder::arg)
    }

    /// Starts the process, which ends when the result is dropped, and waits until it serves. For a disk,
    /// start its [driver](block::Builder) first.
    pub async fn start(self) -> Result<Child> {
        self.prepare().await?;
        let connecting = FilesClient::connect(&self.launch.name);
        let configure = |process| self.configure(process);
        self.launch.process(configure, connecting, reported).await
    }

    /// Like [`start`](Self::start), but the server runs on a thread of this process, for good, and takes its
    /// memory from this process's heap. The program is not used, and need not be packed.
    pub async fn start_thread(self) -> Result<()> {
        self.prepare().await?;
        let Self { launch, settings } = self;
        let serve = async move |name: String| super::start(&name, &settings).await;
        launch
            .thread(serve, FilesClient::connect(&launch.name))
            .await
    }
}
