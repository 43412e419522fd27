//! What Linux boots from: Debian's kernel, and an initramfs with some of its modules.

use std::fs::{self, File};
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_rel4::Workspace;
use cpio::NewcBuilder;

/// In the order in which they are loaded.
pub const NETWORK_MODULES: [&str; 4] = [
    "drivers/virtio/virtio_mmio",
    "net/core/failover",
    "drivers/net/net_failover",
    "drivers/net/virtio_net",
];

pub struct Image {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    /// The modules' paths in the initramfs. Sorting them keeps their order.
    pub modules: Vec<String>,
}

/// Runs a program of the host, and returns its standard output.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().to_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {}", name.display()))?;
    ensure!(output.status.success(), "{} failed", name.display());
    Ok(output.stdout)
}

/// Makes an initramfs of `modules` and of `files`, each a name and the path of its contents. It
/// fetches the kernel, unless the target folder has it.
pub fn prepare(workspace: &Workspace, modules: &[&str], files: &[(&str, &Path)]) -> Result<Image> {
    let folder = workspace.target_directory().join("linux");
    if !folder.exists() {
        eprintln!("Fetching Debian 13's kernel for RISC-V");
        let mut unpack = Command::new(workspace.root().join(".ci/unpack-debian"));
        output(
            unpack
                .arg(&folder)
                .args(["trixie", "riscv64", "linux-image-riscv64/"]),
        )?;
    }
    let release = fs::read_dir(folder.join("usr/lib/modules"))?.next();
    let release = release.context("Debian's kernel has no modules")??;
    let mut image = Image {
        kernel: folder.join(format!("boot/vmlinux-{}", release.file_name().display())),
        initramfs: folder.join("initramfs.cpio"),
        modules: Vec::new(),
    };

    const EXECUTABLE_FILE: u32 = 0o100_755;
    let entry = |name: &str, bytes| {
        let header = NewcBuilder::new(name).mode(EXECUTABLE_FILE);
        (header, Cursor::new(bytes))
    };
    let mut entries = Vec::new();
    for (name, path) in files {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        entries.push(entry(name, bytes));
    }
    for (index, module) in modules.iter().enumerate() {
        let packed = release.path().join(format!("kernel/{module}.ko.xz"));
        let name = format!("{index:02}-{}.ko", module.replace('/', "-"));
        entries.push(entry(
            &name,
            output(Command::new("xz").arg("-dc").arg(packed))?,
        ));
        image.modules.push(format!("/{name}"));
    }
    cpio::write_cpio(entries.into_iter(), File::create(&image.initramfs)?)?;
    Ok(image)
}
