//! The one table that gives each setting its flag, its variable and its metadata key.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction};
use rel4_sys::MAX_CORES;
use rel4_sys::bundle::Uintr;

use super::{Board, Settings};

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
}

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
            mebibytes(text).map(|size| settings.memory_mib = size)
        }),
    },
    Key {
        name: "uintr",
        help: "User-interrupt backend [default: auto]",
        kind: Kind::Value("auto|aia|notify", |settings, text| {
            let backends = [
                ("auto", Uintr::Auto),
                ("aia", Uintr::Aia),
                ("notify", Uintr::Notify),
            ];
            choice(text, &backends).map(|uintr| settings.uintr = uintr)
        }),
    },
    Key {
        name: "machine",
        help: "Emulated hardware [default: aia]",
        kind: Kind::Value("aia|plic|aia-no-h", |settings, text| {
            let boards = [
                ("aia", Board::Aia),
                ("plic", Board::Plic),
                ("aia-no-h", Board::AiaWithoutH),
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
        help: "Add the network, and forward this port of 127.0.0.1 to the guest",
        kind: Kind::Value("PORT", |settings, text| {
            port(text).map(|port| settings.port = Some(port))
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
];

impl Key {
    pub fn set(&self, settings: &mut Settings, text: &str) -> Result<()> {
        match self.kind {
            Kind::Value(_, set) => set(settings, text),
            Kind::Switch(field) => {
                let states = [("true", true), ("false", false), ("1", true), ("0", false)];
                choice(text, &states).map(|state| *field(settings) = state)
            }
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
        let argument = argument.help_heading("Settings").overrides_with(self.name);
        match self.kind {
            Kind::Switch(_) => argument
                .action(ArgAction::Set)
                .num_args(0)
                .default_missing_value((!self.is_on_by_default()).to_string()),
            Kind::Value(name, _) => argument
                .value_name(name)
                .allow_negative_numbers(true)
                .value_parser(|text: &str| {
                    (self.set(&mut Settings::default(), text)).map(|()| text.to_owned())
                }),
        }
    }
}

fn number(text: &str, most: usize) -> Result<usize> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (1..=most).contains(number));
    number.with_context(|| format!("expected a number from 1 to {most}"))
}

fn port(text: &str) -> Result<u16> {
    Ok(number(text, u16::MAX.into())? as u16)
}

fn seconds(text: &str) -> Result<Duration> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.0..=YEAR).contains(seconds));
    let seconds = seconds.context("expected a number of seconds, or 0 for no limit")?;
    Ok(Duration::from_secs_f64(seconds))
}

fn mebibytes(text: &str) -> Result<u64> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (count, unit) = text.split_at(digits);
    let unit = match unit.trim().to_lowercase().as_str() {
        "" | "m" | "mb" | "mib" => 1,
        "g" | "gb" | "gib" => 1024,
        _ => bail!("expected a size such as 256M or 2G"),
    };
    let size = count.parse().unwrap_or(0_u64).saturating_mul(unit);
    ensure!(
        (32..=16 * 1024).contains(&size),
        "expected a size from 32M to 16G"
    );
    Ok(size)
}

fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(name, _)| *name == text);
    let names = choices.iter().map(|(name, _)| *name);
    chosen
        .map(|&(_, value)| value)
        .ok_or_else(|| anyhow!("expected one of: {}", Vec::from_iter(names).join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes_as_people_write_them() {
        for (text, size) in [("64", 64), ("256M", 256), ("256 MiB", 256), ("2gb", 2048)] {
            assert_eq!(mebibytes(text).unwrap(), size, "{text}");
        }
        for text in [
            "",
            "G",
            "1.5G",
            "1M",
            "-64",
            "536870912",
            "99999999999999999999G",
        ] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }
}
