//! The ext4 image with Debian's programs and our workloads, from which Linux and our server both run.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use cargo_rel4::{Workspace, e2fsprogs};

use super::boot::{Boot, Hardware};
use super::clients;
use super::image::{self, Image, NETWORK_MODULES, output};
use crate::row::Mode;

/// The systems that are compared, in the order of their boots.
pub const SIDES: [Mode; 3] = [Mode::Linux, Mode::Inside, Mode::Separate];

/// Besides those that `.ci/linux-root` always has. lmbench comes alone, as it depends on a compiler.
const PACKAGES: [&str; 6] = [
    "python3-minimal",
    "iozone3",
    "lmbench=",
    "libtirpc3t64",
    "redis-server",
    "nginx",
];
/// In the order in which they are loaded.
const DISK_MODULES: [&str; 6] = [
    "drivers/block/virtio_blk",
    "crypto/crc32c_generic",
    "lib/crc16",
    "fs/mbcache",
    "fs/jbd2/jbd2",
    "fs/ext4/ext4",
];
const COMPILER: &str = "riscv64-linux-gnu-gcc";

pub struct Root {
    repository: PathBuf,
    linux: Image,
    disk: PathBuf,
}

impl Root {
    /// Fetches Debian's packages, unless the target folder has them.
    pub fn prepare(workspace: &Workspace) -> Result<Self> {
        let repository = workspace.root().to_owned();
        let script = |name| Command::new(repository.join(".ci").join(name));
        let sources = repository.join("benches/linux");
        let folder = workspace.target_directory().join("linux-bench/root");
        output(script("install-programs").args([COMPILER, "mke2fs", "redis-cli"]))?;
        output(
            script("linux-root")
                .arg("--remake")
                .arg(&folder)
                .args(PACKAGES),
        )?;

        let own = folder.join("bench");
        _ = fs::remove_dir_all(&own);
        fs::create_dir(&own)?;
        for entry in fs::read_dir(sources.join("workloads"))? {
            let entry = entry?;
            fs::copy(entry.path(), own.join(entry.file_name()))?;
        }
        // nginx's worker is not root, and the developer's umask may be strict.
        fs::write(own.join(clients::PAGE), clients::page())?;
        fs::set_permissions(own.join(clients::PAGE), Permissions::from_mode(0o644))?;
        fs::set_permissions(&own, Permissions::from_mode(0o755))?;
        let mut compile = Command::new(COMPILER);
        compile
            .args(["-O2", "-static", "-o"])
            .arg(own.join("syscalls"));
        output(compile.arg(sources.join("syscalls.c")))?;

        let disk = folder.with_extension("img");
        // An empty file keeps `mke2fs` from asking about the last file system.
        File::create(&disk)?;
        let mut format = Command::new(e2fsprogs::find("mke2fs")?);
        format.args(["-q", "-t", "ext4", "-b", "4096"]);
        // Otherwise Linux would clear the tables in the background while it is measured.
        format.args(["-E", "lazy_itable_init=0,lazy_journal_init=0"]);
        output(format.arg("-d").arg(&folder).arg(&disk).arg("512M"))?;

        let (init, busybox) = (sources.join("init.sh"), folder.join("usr/bin/busybox"));
        let modules = [&NETWORK_MODULES[..], &DISK_MODULES].concat();
        let linux = image::prepare(
            workspace,
            &modules,
            &[("init", &init), ("busybox", &busybox)],
        )?;
        Ok(Self {
            repository,
            linux,
            disk,
        })
    }

    /// Starts `program` on one of the [`SIDES`], with a new copy of the image. Drop the last boot first.
    pub fn boot(&self, side: Mode, hardware: Hardware, program: &[&str]) -> Result<Boot> {
        let disk = self.disk.with_file_name("copy.img");
        let mut copy = Command::new("cp");
        output(
            copy.args(["--sparse=always", "--remove-destination"])
                .args([&self.disk, &disk]),
        )?;
        // Otherwise the guest's first flush would wait for the whole copy.
        File::open(&disk)?.sync_all()?;
        match side {
            Mode::Linux => Boot::linux(&self.linux, hardware, Some(&disk), program, "@ booted"),
            _ => Boot::ours(&self.repository, side.name(), hardware, &disk, program),
        }
    }
}
