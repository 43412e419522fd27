//! Starting the disks' drivers, their file servers and the network stack: as threads, or as processes.

use crate::Failure;
use alloc::format;
use alloc::vec::Vec;
use core::net::Ipv4Addr;
use rel4::process::Child;
use rel4_fs::{block, server};
use rel4_linux::PROGRAM_PRIORITY;
use rel4_net::stack;

/// The Linux server caches the files' contents itself.
const CACHE_BYTES: usize = 4 << 20;

pub struct Services {
    pub are_inside: bool,
    processes: Vec<Child>,
}

/// Starts a builder's service either way.
macro_rules! start {
    ($services:expr, $builder:expr) => {
        match $services.are_inside {
            true => $builder.start_thread().await,
            false => $builder
                .start()
                .await
                .map(|child| $services.processes.push(child)),
        }
    };
}

impl Services {
    pub fn new(are_inside: bool) -> Self {
        Self {
            are_inside,
            processes: Vec::new(),
        }
    }

    /// Returns the name of the file server, which is the disk's serial number.
    pub async fn start_disk(&mut self, serial: &'static str) -> Result<&'static str, Failure> {
        let driver = format!("{serial}-blocks");
        let explain = |error| format!("cannot mount the disk `{serial}`: {error}");
        start!(
            self,
            block::Builder::new("block-driver")
                .serial(serial)
                .name(&driver)
        )
        .map_err(explain)?;
        start!(
            self,
            server::Builder::new("file-server")
                .name(serial)
                .driver(&driver)
                .cache(CACHE_BYTES)
        )
        .map_err(explain)?;
        Ok(serial)
    }

    pub async fn start_network(&mut self) -> Result<(), Failure> {
        // What QEMU's DHCP would give, without the wait for it.
        let stack = stack::Builder::new("net-stack")
            .address(Ipv4Addr::new(10, 0, 2, 15), 24)
            .gateway(Ipv4Addr::new(10, 0, 2, 2));
        // No higher than the programs, so that it takes the replies of a busy server in batches.
        let started = start!(self, stack.priority(PROGRAM_PRIORITY));
        Ok(started.map_err(|error| format!("cannot start the network: {error}"))?)
    }
}
