//! The one table that gives each setting its flag, its variable and its metadata key.

use anyhow::{Result, bail, ensure};
use clap::{Arg, ArgAction};
use rel4_sys::MAX_CORES;

use super::values::{
    choice, disk, forwards, mebibytes, number, output, path, port, ports, profile, seconds,
};
use super::{ABIS, Board, Settings, Uintr};

pub struct Key {
    pub name: &'static str,
    help: &'static str,
    pub kind: Kind,
}

pub enum Kind {
    /// On or off. Its flag is `--NAME`, or `--no-NAME` if it is on by default.
    Switch(fn(&mut Settings) -> &mut bool),
    /// The value's name in the help, and its reader.
    Value(&'static str, fn(&mut Settings, &str) -> Result<()>),
    /// Like a value, but its flag can be repeated. The reader gets all the items of one source.
    List(&'static str, fn(&mut Settings, &[String]) -> Result<()>),
}

/// The name of a value that is a path.
pub const FILE: &str = "FILE";
/// The same for one that may be a folder.
pub const PATH: &str = "PATH";

/// The two settings that choose the disk. That of the stronger source holds.
pub const DISK: &str = "disk";
pub const SCRATCH_DISK: &str = "scratch-disk";

/// The settings whose file need not exist yet.
pub const CREATED_FILES: &[&str] = &[DISK, "profile", "trace"];

pub const KEYS: &[Key] = &[
    Key {
        name: "cores",
        help: "Number of cores [default: 1]",
        kind: Kind::Value("N", |settings, text| {
            number(text, MAX_CORES).map(|cores| settings.cores = cores)
        }),
    },
    Key {
        name: "memory",
        help: "RAM, such as 256M or 2G [default: 512M, or 3G for a plain seL4 root task]",
        kind: Kind::Value("SIZE", |settings, text| {
            mebibytes(text, 16).map(|size| settings.memory_mib = size)
        }),
    },
    Key {
        name: "uintr",
        help: "User-interrupt backend [default: auto]",
        kind: Kind::Value("auto|aia|uintc|notify", |settings, text| {
            let backends = [
                ("auto", Uintr::Auto),
                ("aia", Uintr::Aia),
                ("uintc", Uintr::Uintc),
                ("notify", Uintr::Notify),
            ];
            choice(text, &backends).map(|uintr| settings.uintr = uintr)
        }),
    },
    Key {
        name: "machine",
        help: "Emulated hardware [default: aia]",
        kind: Kind::Value("aia|plic|aia-no-h|sifive_u|uintc", |settings, text| {
            let boards = [
                ("aia", Board::Aia),
                ("plic", Board::Plic),
                ("aia-no-h", Board::AiaWithoutH),
                ("sifive_u", Board::SifiveU),
                ("uintc", Board::Uintc),
            ];
            choice(text, &boards).map(|board| settings.board = board)
        }),
    },
    Key {
        name: "network",
        help: "Add a virtio-net device on a network that reaches nothing outside",
        kind: Kind::Switch(|settings| &mut settings.network),
    },
    Key {
        name: "port",
        help: "Forward this port of 127.0.0.1 to the guest's, by default 8000; can be repeated",
        kind: Kind::List("HOST[:GUEST]", |settings, items| {
            forwards(items).map(|forwards| settings.forwards = forwards)
        }),
    },
    Key {
        name: "host-port",
        help: "Let the guest reach this port of 127.0.0.1, at 10.0.2.4; can be repeated",
        kind: Kind::List("PORT", |settings, items| {
            ports(items).map(|ports| settings.host_ports = ports)
        }),
    },
    Key {
        name: DISK,
        help: "Attach this ext4 image as a virtio-blk device; a missing one is created",
        kind: Kind::Value(FILE, |settings, text| {
            settings.scratch_disk = false;
            disk(text).map(|file| settings.disk = Some(file))
        }),
    },
    Key {
        name: SCRATCH_DISK,
        help: "Attach a new ext4 image, which is deleted afterwards",
        kind: Kind::Switch(|settings| &mut settings.scratch_disk),
    },
    Key {
        name: "disk-size",
        help: "The size of an image that is created, such as 64M or 2G [default: 256M]",
        kind: Kind::Value("SIZE", |settings, text| {
            mebibytes(text, 1024).map(|size| settings.disk_mib = size)
        }),
    },
    Key {
        name: "linux-root",
        help: "Attach this ext4 image, or a copy of this folder, as the root for Linux programs",
        kind: Kind::Value(PATH, |settings, text| {
            ensure!(!text.is_empty(), "expected a folder or an ext4 image");
            settings.linux_root = Some(text.into());
            Ok(())
        }),
    },
    Key {
        name: "timeout",
        help: "Time limit, or 0 for none [default: 300, or 60 per test; none with --port or --gdb]",
        kind: Kind::Value("SECONDS", |settings, text| {
            seconds(text).map(|limit| settings.timeout = Some(limit))
        }),
    },
    Key {
        name: "abi",
        help: "The kernel's configuration of seL4. SDK programs run on smp and mcs [default: smp]",
        kind: Kind::Value("smp|single-core|mcs", |settings, text| {
            choice(text, ABIS).map(|abi| settings.abi = abi)
        }),
    },
    Key {
        name: "stock-abi",
        help: "Turn the kernel's extensions off, as on stock seL4",
        kind: Kind::Switch(|settings| &mut settings.stock_abi),
    },
    Key {
        name: "fastpath",
        help: "Turn the kernel's IPC fast path off",
        kind: Kind::Switch(|settings| &mut settings.fastpath),
    },
    Key {
        name: "tick",
        help: "Turn time slices off",
        kind: Kind::Switch(|settings| &mut settings.tick),
    },
    Key {
        name: "check",
        help: "Have the kernel check its invariants as it runs",
        kind: Kind::Switch(|settings| &mut settings.check),
    },
    Key {
        name: "icount",
        help: "Make the guest's clock count instructions, one per nanosecond",
        kind: Kind::Switch(|settings| &mut settings.icount),
    },
    Key {
        name: "debug",
        help: "Build the program without optimisation",
        kind: Kind::Switch(|settings| &mut settings.debug),
    },
    Key {
        name: "gdb",
        help: "Wait for a debugger, and print how to attach",
        kind: Kind::Switch(|settings| &mut settings.gdb),
    },
    Key {
        name: "gdb-port",
        help: "The debugger's port on 127.0.0.1 [default: 1234]",
        kind: Kind::Value("PORT", |settings, text| {
            port(text).map(|port| settings.gdb_port = port)
        }),
    },
    Key {
        name: "profile",
        help: "Write a flame graph of all processes and the kernel, as SVG",
        kind: Kind::Value(FILE, |settings, text| {
            profile(text).map(|file| settings.profile = Some(file))
        }),
    },
    Key {
        name: "trace",
        help: "Write a timeline of tasks, calls and syscalls, which Perfetto opens",
        kind: Kind::Value(FILE, |settings, text| {
            output(text).map(|file| settings.trace = Some(file))
        }),
    },
    Key {
        name: "qemu",
        help: "The emulator [default: qemu-system-riscv64 on the PATH]",
        kind: Kind::Value(FILE, |settings, text| {
            path(text).map(|file| settings.qemu = file)
        }),
    },
    Key {
        name: "firmware",
        help: "The SBI firmware [default: QEMU's OpenSBI]",
        kind: Kind::Value(FILE, |settings, text| {
            path(text).map(|file| settings.firmware = Some(file))
        }),
    },
    Key {
        name: "qemu-arg",
        help: "Add one argument to QEMU's command line; can be repeated",
        kind: Kind::List("ARGUMENT", |settings, items| {
            settings.qemu_arguments = items.into();
            Ok(())
        }),
    },
];

impl Key {
    pub fn set(&self, settings: &mut Settings, items: &[String]) -> Result<()> {
        match (&self.kind, items) {
            (Kind::List(_, set), _) => set(settings, items),
            (Kind::Value(_, set), [text]) => set(settings, text),
            (Kind::Switch(field), [text]) => {
                let states = [("true", true), ("false", false), ("1", true), ("0", false)];
                choice(text, &states).map(|state| *field(settings) = state)
            }
            _ => bail!("expected one value, not a list"),
        }
    }

    pub fn is_on_by_default(&self) -> bool {
        matches!(self.kind, Kind::Switch(field) if *field(&mut Settings::default()))
    }

    pub fn flag(&self) -> String {
        let negation = if self.is_on_by_default() { "no-" } else { "" };
        format!("{negation}{}", self.name)
    }

    pub fn argument(&'static self) -> Arg {
        let argument = Arg::new(self.name).long(self.flag()).help(self.help);
        let argument = argument.help_heading("Settings");
        let check = |text: &str| {
            (self.set(&mut Settings::default(), &[text.into()])).map(|()| text.to_owned())
        };
        match self.kind {
            Kind::Switch(_) => argument
                .overrides_with(self.name)
                .action(ArgAction::Set)
                .num_args(0)
                .default_missing_value((!self.is_on_by_default()).to_string()),
            Kind::Value(name, _) => argument
                .overrides_with(self.name)
                .value_name(name)
                .allow_negative_numbers(true)
                .value_parser(check),
            Kind::List(name, _) => argument
                .action(ArgAction::Append)
                .value_name(name)
                .allow_hyphen_values(true)
                .value_parser(check),
        }
    }
}
