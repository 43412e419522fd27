//! QEMU's command line, and what it needs from the host.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rel4_sys::bundle::GUEST_PORT;

use crate::settings::{Board, Settings};
use crate::system::System;

pub const PROGRAM: &str = "qemu-system-riscv64";

const HOW_TO_INSTALL: &str = "install QEMU 7.2 or newer (Debian and Ubuntu: `apt install \
    qemu-system-misc`, or `qemu-system-riscv` where that exists; Fedora: `dnf install qemu-system-riscv`)";

/// The arguments that boot `image`, with its console on standard output.
pub fn arguments(system: &System, settings: &Settings, image: &str) -> Vec<String> {
    let (machine, cpu) = match settings.board {
        Board::Aia => ("virt,aia=aplic-imsic,aia-guests=7", "rv64"),
        Board::Plic => ("virt", "rv64,h=false"),
        Board::AiaWithoutH => ("virt,aia=aplic-imsic", "rv64,h=false"),
    };
    let mut arguments = Vec::new();
    let mut add = |words: &[&str]| arguments.extend(words.iter().map(ToString::to_string));
    add(&["-machine", machine, "-cpu", cpu]);
    add(&["-smp", &settings.cores.to_string()]);
    add(&["-m", &format!("{}M", settings.memory_mib)]);
    add(&[
        "-nodefaults",
        "-no-reboot",
        "-display",
        "none",
        "-serial",
        "stdio",
    ]);
    add(&["-kernel", image]);

    let kernel_options = [
        (system.root.uses_sdk(), "cnode-bits=17"),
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
    if settings.has_network() {
        let forwards = settings.port.into_iter().flat_map(|port| {
            ["tcp", "udp"]
                .map(|protocol| format!(",hostfwd={protocol}:127.0.0.1:{port}-:{GUEST_PORT}"))
        });
        add(&[
            "-netdev",
            &format!("user,id=net,restrict=on{}", String::from_iter(forwards)),
        ]);
        add(&["-device", "virtio-net-device,netdev=net"]);
        add(&["-global", "virtio-mmio.force-legacy=false"]);
    }
    if settings.gdb {
        add(&[
            "-S",
            "-gdb",
            &format!("tcp:127.0.0.1:{}", settings.gdb_port),
        ]);
    }
    arguments
}

/// Checks that QEMU will be able to listen, as its own error does not give the cause.
pub fn check_ports(settings: &Settings) -> Result<()> {
    let check = |port: u16, setting: &str, bound: std::io::Result<()>| match bound {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            bail!("port {port} of 127.0.0.1 is already in use: choose another with `{setting}`")
        }
        bound => bound.with_context(|| format!("cannot listen on port {port} of 127.0.0.1")),
    };
    let tcp = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(drop);
    if let Some(port) = settings.port {
        check(port, "--port", tcp(port))?;
        check(
            port,
            "--port",
            UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).map(drop),
        )?;
    }
    if settings.gdb {
        check(settings.gdb_port, "--gdb-port", tcp(settings.gdb_port))?;
    }
    Ok(())
}

/// Returns the installed version, or says how to get one that will do.
pub fn check_version() -> Result<String> {
    let Ok(output) = Command::new(PROGRAM).arg("--version").output() else {
        bail!("{PROGRAM} is not on the PATH: {HOW_TO_INSTALL}");
    };
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text
        .split_whitespace()
        .skip_while(|word| *word != "version")
        .nth(1);
    let version = version.with_context(|| format!("{PROGRAM} does not run: {HOW_TO_INSTALL}"))?;
    let numbers = version
        .split('.')
        .map_while(|part| part.parse::<u32>().ok());
    ensure!(
        numbers.ge([7, 2]),
        "QEMU {version} is too old: {HOW_TO_INSTALL}"
    );
    Ok(version.into())
}
