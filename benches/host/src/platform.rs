//! The machine that the experiments run on, and the backends that it has.

use anyhow::{Context, Result};
use cargo_rel4::{Board, Overrides, Settings, check_uintc};
use clap::Args;
use rel4_bench_plan::Way;

/// The tool's settings of the same names.
#[derive(Args)]
pub struct Platform {
    /// Emulated hardware. Its own backend is measured beside `notify` [default: aia]
    #[arg(long, value_name = "NAME")]
    pub machine: Option<String>,
    /// The backend of the rows named `async` [default: auto]
    #[arg(long, value_name = "NAME")]
    uintr: Option<String>,
    /// The emulator [default: qemu-system-riscv64 on the PATH]
    #[arg(long, value_name = "FILE")]
    qemu: Option<String>,
    /// The SBI firmware [default: QEMU's OpenSBI]
    #[arg(long, value_name = "FILE")]
    firmware: Option<String>,
}

impl Platform {
    /// The names and values of those that were given.
    pub fn given(&self) -> Vec<(&'static str, &str)> {
        let all = [
            ("machine", &self.machine),
            ("uintr", &self.uintr),
            ("qemu", &self.qemu),
            ("firmware", &self.firmware),
        ];
        let given = (all.into_iter()).filter_map(|(name, text)| Some((name, text.as_deref()?)));
        given.collect()
    }

    pub fn overrides(&self) -> Result<Overrides> {
        let mut overrides = Overrides::default();
        for (name, text) in self.given() {
            (overrides.push(name, text))
                .with_context(|| format!("invalid value `{text}` for --{name}"))?;
        }
        Ok(overrides)
    }

    /// Fails if `uintc` is asked for and would fall back, since its rows would then be those of `notify`.
    pub fn check(&self) -> Result<()> {
        let settings = self.overrides()?.settings();
        match settings.asks_for_uintc() {
            true => check_uintc(&settings).context("cannot measure the `uintc` backend"),
            false => Ok(()),
        }
    }
}

/// The ways of the backends that the machine has.
pub fn backends(settings: &Settings) -> &'static [Way] {
    match settings.board {
        _ if settings.asks_for_uintc() => &[Way::Notify, Way::Uintc],
        Board::Aia => &[Way::Notify, Way::Aia],
        _ => &[Way::Notify],
    }
}
