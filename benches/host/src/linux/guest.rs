//! One boot of Linux, on the tool's machine `plic`. On the default one it hangs under QEMU 7.2.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread;

use anyhow::{Context, Result, bail};
use rel4_network_tests::{Address, PATIENCE, free_address};
use rel4_sys::tool::bundle::GUEST_PORT;
use rustix::process::{Pid, Signal, kill_process};

use super::image::{Image, MODULES, module_file};

/// Linux gets three levels of page tables, like our kernel, and is spared the hardening and the
/// accounting that can be turned off at boot.
const OPTIONS: &[&str] = &[
    "console=ttyS0 quiet panic=-1 ipv6.disable=1 cryptomgr.notests",
    "no4lvl mitigations=off init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off",
    "audit=0 lsm=capability cgroup_disable=memory",
];

/// Dropping it ends QEMU.
pub struct Linux {
    /// `timeout`, which passes a request to end on to QEMU.
    limit: Child,
    pub address: Address,
}

impl Linux {
    /// Returns once the server listens.
    pub fn start(image: &Image, cores: usize, server: &str) -> Result<Self> {
        let address = free_address()?;
        let modules = MODULES.map(module_file).join(" ");
        let network = format!("user,id=net,restrict=on,hostfwd=tcp:{address}-:{GUEST_PORT}");
        let mut command = Command::new("timeout");
        command.args([
            "--foreground",
            &PATIENCE.as_secs().to_string(),
            "qemu-system-riscv64",
        ]);
        command.args(["-machine", "virt", "-cpu", "rv64,h=false", "-m", "512M"]);
        command.args(["-smp", &cores.to_string(), "-nodefaults", "-no-reboot"]);
        command.args(["-display", "none", "-serial", "stdio", "-netdev", &network]);
        command.args(["-device", "virtio-net-device,netdev=net"]);
        command.args(["-global", "virtio-mmio.force-legacy=false"]);
        command.args([
            "-append",
            &format!("{} -- {server} {modules}", OPTIONS.join(" ")),
        ]);
        command.arg("-kernel").arg(&image.kernel);
        command.arg("-initrd").arg(&image.initramfs);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut linux = Self {
            limit: command.spawn().context("cannot run `timeout`")?,
            address: Address(address),
        };
        let mut lines = BufReader::new(linux.limit.stdout.take().expect("it is piped")).lines();
        let mut console = Vec::new();
        while let Some(line) = lines.next().transpose()? {
            if line.ends_with("listening") {
                thread::spawn(|| {
                    lines
                        .map_while(Result::ok)
                        .for_each(|line| eprintln!("{line}"))
                });
                return Ok(linux);
            }
            console.push(line);
        }
        bail!(
            "Linux has ended before it listened:\n{}",
            console.join("\n")
        )
    }
}

impl Drop for Linux {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.limit), Signal::TERM);
        _ = self.limit.wait();
    }
}
