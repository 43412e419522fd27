//! One boot of Linux or of our Linux server, on the tool's machine `plic`. On the default one Linux
//! hangs under QEMU 7.2.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow};
use cargo_rel4::{Drive, Forward, Ports, Role, Writes};
use rel4_network_tests::{Address, PATIENCE, chosen_qemu, free_address};
use rel4_sys::tool::bundle::GUEST_PORT;
use rustix::process::{Pid, Signal, kill_process};

use super::image::Image;

/// Linux gets three levels of page tables, like our kernel, and is spared the hardening and the
/// accounting that can be turned off at boot. Random addresses would make QEMU translate the libraries
/// again at each `exec`.
const OPTIONS: &[&str] = &[
    "console=ttyS0 quiet panic=-1 ipv6.disable=1 cryptomgr.notests",
    "no4lvl mitigations=off init_on_alloc=0 hardened_usercopy=off randomize_kstack_offset=off",
    "audit=0 lsm=capability cgroup_disable=memory norandmaps",
];
const MEMORY: &str = "512M";
/// Ends a machine that the benchmark has left behind.
const LIMIT_SECONDS: &str = "1800";
/// Before its first boot, the tool builds our server.
const BUILD_PATIENCE: Duration = Duration::from_secs(900);
/// How many of the last lines an error shows.
const TAIL: usize = 20;

#[derive(Clone, Copy)]
pub struct Hardware {
    pub cores: usize,
    pub icount: bool,
}

enum Line {
    Output(String),
    Error(String),
}

/// Dropping it ends QEMU.
pub struct Boot {
    /// `timeout` or the tool. Both end QEMU when they are asked to end.
    child: Child,
    lines: Receiver<Line>,
    tail: VecDeque<String>,
    patience: Duration,
    ports: Ports,
    /// It leads to the guest's [`GUEST_PORT`].
    pub address: Address,
}

impl Boot {
    /// Passes `arguments` to Linux's first process, and returns once that has printed the line `ready`.
    pub fn linux(
        image: &Image,
        hardware: Hardware,
        disk: Option<&Path>,
        arguments: &[&str],
        ready: &str,
    ) -> Result<Self> {
        let address = Address(free_address()?);
        // As for our side, since with QEMU's own backlog a burst of connects takes seconds.
        let ports = Ports::tcp(Forward {
            host: address.0.port(),
            guest: GUEST_PORT,
        })?;
        let Forward { host, guest } = ports.tcp[0];
        let network = format!("user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{host}-:{guest}");
        let (settings, id_file) = (
            chosen_qemu()?.settings(),
            image.initramfs.with_extension("pid"),
        );
        let mut command = Command::new("timeout");
        command
            .args(["--foreground", LIMIT_SECONDS])
            .arg(settings.qemu);
        command.args(["-machine", "virt", "-cpu", "rv64,h=false", "-m", MEMORY]);
        command.args(["-smp", &hardware.cores.to_string()]);
        command.args(["-nodefaults", "-no-reboot"]);
        command.args(["-display", "none", "-serial", "stdio", "-netdev", &network]);
        command.args(["-device", "virtio-net-device,netdev=net"]);
        command.args(["-global", "virtio-mmio.force-legacy=false"]);
        if hardware.icount {
            command.args(["-icount", "shift=0", "-rtc", "clock=vm"]);
        }
        if let Some(file) = disk {
            let (role, writes) = (Role::LinuxRoot, Writes::Kept);
            command.args(Drive { file, role, writes }.arguments()?);
        }
        if let Some(firmware) = settings.firmware {
            command.arg("-bios").arg(firmware);
        }
        let options = format!("{} -- {}", OPTIONS.join(" "), arguments.join(" "));
        command.args(["-append", &options]);
        command.arg("-kernel").arg(&image.kernel);
        command.arg("-initrd").arg(&image.initramfs);
        command.arg("-pidfile").arg(&id_file);

        let mut boot = Self::start(command, address, ports, PATIENCE)?;
        boot.skip_to(ready).context("Linux has not started")?;
        let qemu = fs::read_to_string(id_file)?.trim().parse()?;
        boot.ports.raise_backlog(qemu, true)?;
        Ok(boot)
    }

    /// Runs a program with `./x linux`. `services` is the value of that setting.
    pub fn ours(
        repository: &Path,
        services: &str,
        hardware: Hardware,
        disk: &Path,
        program: &[&str],
    ) -> Result<Self> {
        let address = Address(free_address()?);
        let mut command = Command::new(repository.join("x"));
        // Of the developer's own settings, only those hold that Linux gets too.
        for (name, _) in env::vars_os() {
            let is_shared = name == "REL4_QEMU" || name == "REL4_FIRMWARE";
            if name.as_encoded_bytes().starts_with(b"REL4_") && !is_shared {
                command.env_remove(name);
            }
        }
        command.arg("linux").arg(disk);
        command.args(["--machine", "plic", "--memory", MEMORY]);
        command.args(["--cores", &hardware.cores.to_string()]);
        command.args(["--port", &format!("{}:{GUEST_PORT}", address.0.port())]);
        command.args(["--services", services, "--timeout", LIMIT_SECONDS]);
        command.args(hardware.icount.then_some("--icount"));
        command.arg("--").args(program);
        Self::start(command, address, Ports::default(), BUILD_PATIENCE)
    }

    fn start(
        mut command: Command,
        address: Address,
        ports: Ports,
        patience: Duration,
    ) -> Result<Self> {
        (command.stdin(Stdio::piped()).stdout(Stdio::piped())).stderr(Stdio::piped());
        let spawned = command.spawn();
        let mut child =
            spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let (sender, lines) = mpsc::channel();
        forward_lines(child.stdout.take(), Line::Output, sender.clone());
        forward_lines(child.stderr.take(), Line::Error, sender);
        Ok(Self {
            child,
            lines,
            tail: VecDeque::new(),
            patience,
            ports,
            address,
        })
    }

    /// The next line of the standard output. An error shows the last lines of both streams.
    pub fn line(&mut self) -> Result<String> {
        let cause = loop {
            let line = match self.lines.recv_timeout(self.patience) {
                Ok(line) => line,
                Err(RecvTimeoutError::Timeout) => break "has stopped answering",
                Err(RecvTimeoutError::Disconnected) => break "has ended",
            };
            let (Line::Output(text) | Line::Error(text)) = &line;
            self.tail.push_back(text.clone());
            self.tail.drain(..self.tail.len().saturating_sub(TAIL));
            if let Line::Output(text) = line {
                self.patience = PATIENCE;
                return Ok(text);
            }
        };
        let tail = self.tail.make_contiguous().join("\n");
        Err(anyhow!("the guest {cause}:\n{tail}"))
    }

    /// Reads up to a line that ends with `text`.
    pub fn skip_to(&mut self, text: &str) -> Result<()> {
        while !self.line()?.ends_with(text) {}
        self.tail.clear();
        Ok(())
    }

    /// Adds what the guest has printed since the last line that was read.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let lines = self.lines.try_iter();
        let lines = Vec::from_iter(lines.map(|(Line::Output(text) | Line::Error(text))| text));
        anyhow!("{error:#}\n{}", lines.join("\n"))
    }

    /// Writes a line to the standard input. If the guest has ended, [`Self::line`] says why.
    pub fn send(&mut self, line: &str) {
        _ = writeln!(self.child.stdin.as_ref().expect("it is piped"), "{line}");
    }
}

/// A thread reads ahead, as QEMU drops what a full pipe refuses.
fn forward_lines(
    stream: Option<impl Read + Send + 'static>,
    kind: fn(String) -> Line,
    sender: Sender<Line>,
) {
    let lines = BufReader::new(stream.expect("it is piped")).split(b'\n');
    thread::spawn(move || {
        for line in lines.map_while(Result::ok) {
            _ = sender.send(kind(String::from_utf8_lossy(&line).trim_end().into()));
        }
    });
}

impl Drop for Boot {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        _ = self.child.wait();
    }
}
