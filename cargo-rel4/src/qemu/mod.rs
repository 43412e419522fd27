//! QEMU's command line, and what it needs from the host.

mod chardevs;
mod disk;
mod network;
pub mod ports;
mod proxy;
pub mod relay;
mod udp;
pub mod uintc;

use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::settings::{Board, Forward, Settings};
use crate::system::System;
pub use chardevs::Chardevs;
pub use disk::{Drive, Role, Writes};

/// The ID of the character device that carries the console's input.
pub const INPUT: &str = "rel4-input";

/// The ID of the one that carries the standard output and error.
pub const OUTPUT: &str = "rel4-output";

/// The ID of the one through which the profiler reaches QEMU's debugger interface.
pub const PROFILER: &str = "rel4-profiler";

/// Where RAM starts on every board.
pub const RAM_ADDRESS: u64 = 0x8000_0000;

const HOW_TO_INSTALL: &str = "install QEMU 7.2 or newer (Debian and Ubuntu: `apt install \
    qemu-system-misc`, or `qemu-system-riscv` where that exists; Fedora: `dnf install qemu-system-riscv`)";

/// Fails if the board or QEMU lacks something that the settings ask for.
pub fn check_board(settings: &Settings) -> Result<()> {
    ensure!(
        !(settings.gdb && settings.profile.is_some()),
        "`profile` and `gdb` both need QEMU's one debugger interface"
    );
    if settings.board == Board::SifiveU {
        ensure!(
            settings.cores <= 4,
            "the machine sifive_u has at most 4 cores"
        );
        ensure!(
            !settings.has_network(),
            "the machine sifive_u has no virtio-net device"
        );
        ensure!(
            !settings.has_disk() && settings.linux_root.is_none(),
            "the machine sifive_u has no virtio-blk device, so it cannot have a disk"
        );
        ensure!(
            settings.profile.is_none(),
            "`profile` cannot reach the cores of the machine sifive_u: use another machine"
        );
    }
    Ok(())
}

/// What the tool has prepared on the host for one machine.
pub struct Attached<'a> {
    /// The TCP ports that QEMU itself is to forward.
    pub tcp: &'a [Forward],
    pub drive: Option<Drive<'a>>,
    pub linux_root: Option<Drive<'a>>,
    pub chardevs: &'a Chardevs,
    /// A file to keep the machine's RAM in, for reading after the run.
    pub ram: Option<&'a Path>,
}

/// The command that boots `image`, with its console on standard output. The settings must have passed
/// [`check_board`].
pub fn command(
    system: &System,
    settings: &Settings,
    image: &Path,
    attached: &Attached,
) -> Result<Command> {
    let mut arguments = Vec::new();
    let mut add = |words: &[&str]| arguments.extend(words.iter().map(ToString::to_string));
    let kernel_options = [
        (system.root.uses_sdk() || settings.microkit, "cnode-bits=17"),
        (settings.stock_abi, "extensions=off"),
        (!settings.fastpath, "fastpath=off"),
        (!settings.tick, "tick=off"),
        (settings.check, "check=on"),
    ];
    let wanted = Vec::from_iter(
        kernel_options
            .iter()
            .filter(|(on, _)| *on)
            .map(|(_, option)| *option),
    );
    if !wanted.is_empty() {
        add(&["-append", &wanted.join(" ")]);
    }
    if settings.icount {
        // The RTC is the timer on stock seL4, and would otherwise follow the host.
        add(&["-icount", "shift=0", "-rtc", "clock=vm"]);
    }
    for chardev in attached.chardevs.options() {
        add(&["-chardev", &chardev]);
    }
    if settings.has_network() {
        let network = network::arguments(settings, attached)?;
        add(&Vec::from_iter(network.iter().map(String::as_str)));
    }
    // In this order, a guest that takes the first disk gets that of the setting `disk`.
    for drive in attached.drive.iter().chain(&attached.linux_root) {
        add(&drive.arguments()?.each_ref().map(String::as_str));
    }
    if settings.board != Board::SifiveU {
        // QEMU fills the slots from the last, so in the first this moves no other device. A Microkit
        // system has the addresses of its devices built in, and may need that slot for one.
        if !settings.microkit {
            add(&["-device", "virtio-rng-device,bus=virtio-mmio-bus.0"]);
        }
        add(&["-global", "virtio-mmio.force-legacy=false"]);
    }
    for (slot, id) in [(1, INPUT), (2, OUTPUT)] {
        if attached.chardevs.has(id) {
            let device = format!("virtio-serial-device,id={id},bus=virtio-mmio-bus.{slot}");
            add(&["-device", &device]);
            add(&["-device", &format!("virtconsole,bus={id}.0,chardev={id}")]);
        }
    }
    if let Some(file) = attached.ram {
        let file = file
            .to_str()
            .context("the temporary folder's name is not UTF-8")?;
        let (size, path) = (
            format!("size={}M", settings.memory_mib),
            format!("mem-path={file}"),
        );
        let options = vec!["memory-backend-file", "id=ram", "share=on", &size, &path];
        add(&[
            "-object",
            &option_list(options),
            "-machine",
            "memory-backend=ram",
        ]);
    }
    if attached.chardevs.has(PROFILER) {
        add(&["-S", "-gdb", &format!("chardev:{PROFILER}")]);
    }
    if settings.gdb {
        add(&[
            "-S",
            "-gdb",
            &format!("tcp:127.0.0.1:{}", settings.gdb_port),
        ]);
    }
    let mut command = board_command(settings, image)?;
    command.args(arguments).args(&settings.qemu_arguments);
    Ok(command)
}

/// The command that boots `image` on the board and its firmware, with no device added.
fn board_command(settings: &Settings, image: &Path) -> Result<Command> {
    let (machine, cpu) = match settings.board {
        Board::Aia => ("virt,aia=aplic-imsic,aia-guests=7", "rv64"),
        Board::Plic | Board::Uintc => ("virt", "rv64,h=false"),
        Board::AiaWithoutH => ("virt,aia=aplic-imsic", "rv64,h=false"),
        Board::SifiveU => ("sifive_u", "sifive-u54"),
    };
    // The first hart of sifive_u has no MMU, and does not become a core.
    let harts = settings.cores + usize::from(settings.board == Board::SifiveU);
    let mut command = Command::new(&settings.qemu);
    command.args(["-machine", machine, "-cpu", cpu, "-smp", &harts.to_string()]);
    command.args(["-m", &format!("{}M", settings.memory_mib)]);
    command.args(["-nodefaults", "-no-reboot", "-display", "none"]);
    command.args(["-serial", "stdio", "-kernel"]).arg(image);
    if let Some(firmware) = &settings.firmware {
        check_firmware(firmware)?;
        command.arg("-bios").arg(firmware);
    }
    Ok(command)
}

/// Joins options with commas. QEMU reads a doubled comma as part of a value.
fn option_list(options: Vec<impl AsRef<str>>) -> String {
    let escaped = options.iter().map(|own| own.as_ref().replace(',', ",,"));
    Vec::from_iter(escaped).join(",")
}

/// QEMU looks for a bare name in its own folders. It takes an empty file, and then hangs.
pub fn check_firmware(file: &Path) -> Result<()> {
    if file.is_absolute() {
        let cannot_read = || format!("cannot read the firmware {}", file.display());
        let metadata = file.metadata().with_context(cannot_read)?;
        ensure!(
            metadata.is_file() && metadata.len() > 0,
            "the firmware {} is empty or not a file",
            file.display()
        );
    }
    Ok(())
}

/// Returns the version of this QEMU, or says how to get one that will do.
pub fn check_version(program: &Path) -> Result<String> {
    let name = program.display();
    let output = match Command::new(program).arg("--version").output() {
        Err(error) if error.kind() == ErrorKind::NotFound && program.is_relative() => {
            bail!("{name} is not on the PATH: {HOW_TO_INSTALL}")
        }
        output => output.with_context(|| format!("cannot run {name}, which `qemu` names"))?,
    };
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text
        .split_whitespace()
        .skip_while(|word| *word != "version")
        .nth(1);
    let version = version.with_context(|| format!("{name} gives no version: {HOW_TO_INSTALL}"))?;
    let numbers = version
        .split('.')
        .map_while(|part| part.parse::<u32>().ok());
    ensure!(
        numbers.ge([7, 2]) || version == uintc::FORK_VERSION,
        "QEMU {version} is too old: {HOW_TO_INSTALL}"
    );
    Ok(version.into())
}
