//! The settings of a run. One table gives each its flag, its variable and its metadata key.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, ArgMatches, Command};
use rel4_sys::MAX_CORES;
use rel4_sys::bundle::Uintr;

use crate::suggestion;

/// The emulated hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Board {
    /// AIA with guest interrupt files, and the H extension.
    Aia,
    /// A PLIC, and no H extension.
    Plic,
    /// AIA without the H extension.
    AiaWithoutH,
}

/// How to build and boot a program. The table below describes each field.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs)]
pub struct Settings {
    pub cores: usize,
    pub memory_mib: u64,
    pub board: Board,
    pub uintr: Uintr,
    pub stock_abi: bool,
    pub fastpath: bool,
    pub tick: bool,
    pub check: bool,
    pub icount: bool,
    pub network: bool,
    pub port: Option<u16>,
    /// `None` is the default limit, and zero is no limit.
    pub timeout: Option<Duration>,
    pub gdb: bool,
    pub gdb_port: u16,
    pub debug: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cores: 1,
            memory_mib: 512,
            board: Board::Aia,
            uintr: Uintr::Auto,
            stock_abi: false,
            fastpath: true,
            tick: true,
            check: false,
            icount: false,
            network: false,
            port: None,
            timeout: None,
            gdb: false,
            gdb_port: 1234,
            debug: false,
        }
    }
}

impl Settings {
    pub(crate) fn has_network(&self) -> bool {
        self.network || self.port.is_some()
    }

    /// The time limit, where `default` is that of a run that nobody attends.
    pub(crate) fn time_limit(&self, default: Duration) -> Option<Duration> {
        let attended = self.gdb || self.port.is_some();
        let limit = self.timeout.or((!attended).then_some(default));
        limit.filter(|limit| !limit.is_zero())
    }
}

struct Key {
    name: &'static str,
    help: &'static str,
    kind: Kind,
}

enum Kind {
    /// On or off. Its flag is `--NAME`, or `--no-NAME` if it is on by default.
    Switch(fn(&mut Settings) -> &mut bool),
    /// The value's name in the help, and its reader.
    Value(&'static str, fn(&mut Settings, &str) -> Result<()>),
}

const KEYS: &[Key] = &[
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
    fn set(&self, settings: &mut Settings, text: &str) -> Result<()> {
        match self.kind {
            Kind::Value(_, set) => set(settings, text),
            Kind::Switch(field) => {
                let states = [("true", true), ("false", false), ("1", true), ("0", false)];
                choice(text, &states).map(|state| *field(settings) = state)
            }
        }
    }

    fn is_on_by_default(&self) -> bool {
        matches!(self.kind, Kind::Switch(field) if *field(&mut Settings::default()))
    }

    fn flag(&self) -> String {
        let negation = if self.is_on_by_default() { "no-" } else { "" };
        format!("{negation}{}", self.name)
    }

    fn argument(&'static self) -> Arg {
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

/// Checked values for some of the settings, from one source or more. Later ones win.
#[derive(Clone, Default)]
pub struct Overrides(Vec<(&'static Key, String)>);

impl Overrides {
    /// The name of every setting.
    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        KEYS.iter().map(|key| key.name)
    }

    /// Adds a setting by its metadata key.
    pub fn push(&mut self, name: &str, text: &str) -> Result<()> {
        let Some(key) = KEYS.iter().find(|key| key.name == name) else {
            bail!(
                "unknown setting `{name}`: {}",
                suggestion(name, Self::names())
            );
        };
        key.set(&mut Settings::default(), text)?;
        self.0.push((key, text.into()));
        Ok(())
    }

    /// Those that the `REL4_*` variables give.
    pub fn from_environment() -> Result<Self> {
        let mut overrides = Self::default();
        for name in Self::names() {
            let variable = format!("REL4_{}", name.to_uppercase().replace('-', "_"));
            if let Some(value) = env::var_os(&variable).filter(|value| !value.is_empty()) {
                let text = value.to_string_lossy();
                (overrides.push(name, &text))
                    .with_context(|| format!("invalid value `{text}` for {variable}"))?;
            }
        }
        Ok(overrides)
    }

    /// These, followed by `stronger`.
    #[must_use]
    pub fn then(&self, stronger: &Self) -> Self {
        Self([&self.0[..], &stronger.0].concat())
    }

    /// Whether the named setting is among them.
    pub(crate) fn sets(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key.name == name)
    }

    /// The default settings with these applied.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        for (key, text) in &self.0 {
            key.set(&mut settings, text).expect("`push` has checked it");
        }
        settings
    }

    /// The flags that have the same effect.
    pub(crate) fn flags(&self) -> String {
        let flags = KEYS.iter().filter_map(|key| {
            let (_, text) = self.0.iter().rfind(|(given, _)| given.name == key.name)?;
            match key.kind {
                Kind::Value(..) => Some(format!("--{} {text}", key.flag())),
                Kind::Switch(field) => (*field(&mut self.settings()) != key.is_on_by_default())
                    .then(|| format!("--{}", key.flag())),
            }
        });
        Vec::from_iter(flags).join(" ")
    }
}

impl clap::Args for Overrides {
    fn augment_args(command: Command) -> Command {
        command.args(KEYS.iter().map(Key::argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |key: &'static Key| Some((key, matches.get_one::<String>(key.name)?.clone()));
        Ok(Self(KEYS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = self.then(&Self::from_arg_matches(matches)?);
        Ok(())
    }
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

    #[test]
    fn the_later_override_wins() {
        let mut overrides = Overrides::default();
        for (name, text) in [("cores", "2"), ("tick", "0"), ("gdb", "0"), ("cores", "4")] {
            overrides.push(name, text).unwrap();
        }
        assert_eq!(overrides.settings().cores, 4);
        assert_eq!(overrides.flags(), "--cores 4 --no-tick");
    }

    #[test]
    fn an_attended_run_has_a_limit_only_on_request() {
        let minute = Duration::from_secs(60);
        let limit = |port, timeout| {
            Settings {
                port,
                timeout,
                ..Settings::default()
            }
            .time_limit(minute)
        };
        assert_eq!(limit(None, None), Some(minute));
        assert_eq!(limit(None, Some(Duration::ZERO)), None);
        assert_eq!(limit(Some(80), None), None);
        assert_eq!(limit(Some(80), Some(2 * minute)), Some(2 * minute));
    }
}
