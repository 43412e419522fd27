//! What Linux boots from: Debian's kernel, and an initramfs with the echo servers and the network's modules.

use std::fs::{self, File};
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_rel4::{TARGET, Workspace};
use cpio::NewcBuilder;

/// In the order in which they are loaded.
pub const MODULES: [&str; 4] = [
    "drivers/virtio/virtio_mmio",
    "net/core/failover",
    "drivers/net/net_failover",
    "drivers/net/virtio_net",
];

pub struct Image {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
}

/// Its path in the initramfs.
pub fn module_file(module: &str) -> String {
    format!("/{}.ko", module.replace('/', "-"))
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().to_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {}", name.display()))?;
    ensure!(output.status.success(), "{} failed", name.display());
    Ok(output.stdout)
}

/// Fetches the kernel, unless the target folder has it.
pub fn prepare(workspace: &Workspace) -> Result<Image> {
    let (root, target) = (workspace.root(), workspace.target_directory());
    let folder = target.join("linux");
    if !folder.exists() {
        eprintln!("Fetching Debian 13's kernel for RISC-V");
        let mut unpack = Command::new(root.join(".ci/unpack-debian"));
        output(
            unpack
                .arg(&folder)
                .args(["trixie", "riscv64", "linux-image-riscv64/"]),
        )?;
    }
    let modules = fs::read_dir(folder.join("usr/lib/modules"))?.next();
    let modules = modules.context("Debian's kernel has no modules")??;

    let build = [
        "build",
        "--release",
        "--package",
        "rel4-bench-linux",
        "--target",
        TARGET,
    ];
    output(Command::new("cargo").current_dir(root).args(build))?;
    let init = fs::read(Path::new(&target).join(TARGET).join("release/linux-echo"))?;
    let mut files = vec![("/init".into(), init)];
    for module in MODULES {
        let packed = modules.path().join(format!("kernel/{module}.ko.xz"));
        files.push((
            module_file(module),
            output(Command::new("xz").arg("-dc").arg(packed))?,
        ));
    }
    const EXECUTABLE_FILE: u32 = 0o100_755;
    let entries = files.into_iter().map(|(name, bytes)| {
        (
            NewcBuilder::new(&name[1..]).mode(EXECUTABLE_FILE),
            Cursor::new(bytes),
        )
    });
    let initramfs = folder.join("initramfs.cpio");
    cpio::write_cpio(entries, File::create(&initramfs)?)?;
    let kernel = folder.join(format!("boot/vmlinux-{}", modules.file_name().display()));
    Ok(Image { kernel, initramfs })
}
