//! The settings of a run.

mod keys;
mod overrides;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use rel4_sys::label::Abi;

pub use overrides::Overrides;

/// The values of the setting `abi`.
const ABIS: &[(&str, Abi)] = &[
    ("smp", Abi::Smp),
    ("single-core", Abi::SingleCore),
    ("mcs", Abi::Mcs),
];

/// What the setting `abi` calls it.
pub fn abi_name(abi: Abi) -> &'static str {
    let entry = ABIS.iter().find(|(_, own)| *own == abi);
    entry.expect("the tool uses only the ABIs that it lists").0
}

/// The emulated hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Board {
    /// AIA with guest interrupt files, and the H extension.
    Aia,
    /// A PLIC, and no H extension.
    Plic,
    /// AIA without the H extension.
    AiaWithoutH,
    /// The HiFive Unleashed: a PLIC, at most 4 cores, and no virtio.
    SifiveU,
    /// A PLIC, and on the QEMU fork that has them, the N extension and a UINTC.
    Uintc,
}

/// The values of the setting `uintr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Uintr {
    Auto,
    Aia,
    Uintc,
    Notify,
}

/// A port of 127.0.0.1 that leads to a port of the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Forward {
    pub host: u16,
    pub guest: u16,
}

/// How to build and boot a program. The table in `keys.rs` describes each field.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs)]
pub struct Settings {
    pub cores: usize,
    pub memory_mib: u64,
    pub board: Board,
    pub uintr: Uintr,
    pub abi: Abi,
    /// Whether the root task is the initialiser of a Microkit system. It has no key.
    pub microkit: bool,
    pub stock_abi: bool,
    pub fastpath: bool,
    pub tick: bool,
    pub check: bool,
    pub icount: bool,
    pub network: bool,
    pub forwards: Vec<Forward>,
    pub host_ports: Vec<u16>,
    /// The tool's executable, which QEMU starts for each connection to a host port, if that is not
    /// the running one. It has no key.
    pub relay: Option<PathBuf>,
    /// It counts only while `scratch_disk` is off.
    pub disk: Option<PathBuf>,
    pub scratch_disk: bool,
    pub disk_mib: u64,
    pub linux_root: Option<PathBuf>,
    /// `None` is the default limit, and zero is no limit.
    pub timeout: Option<Duration>,
    pub gdb: bool,
    pub gdb_port: u16,
    pub profile: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub debug: bool,
    pub qemu: PathBuf,
    pub firmware: Option<PathBuf>,
    pub qemu_arguments: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cores: 1,
            memory_mib: 512,
            board: Board::Aia,
            uintr: Uintr::Auto,
            abi: Abi::Smp,
            microkit: false,
            stock_abi: false,
            fastpath: true,
            tick: true,
            check: false,
            icount: false,
            network: false,
            forwards: Vec::new(),
            host_ports: Vec::new(),
            relay: None,
            disk: None,
            scratch_disk: false,
            disk_mib: 256,
            linux_root: None,
            timeout: None,
            gdb: false,
            gdb_port: 1234,
            profile: None,
            trace: None,
            debug: false,
            qemu: "qemu-system-riscv64".into(),
            firmware: None,
            qemu_arguments: Vec::new(),
        }
    }
}

impl Settings {
    pub(crate) fn has_network(&self) -> bool {
        self.network || !self.forwards.is_empty() || !self.host_ports.is_empty()
    }

    /// Whether the machine or the backend is `uintc`.
    pub fn asks_for_uintc(&self) -> bool {
        self.board == Board::Uintc || self.uintr == Uintr::Uintc
    }

    pub(crate) fn has_disk(&self) -> bool {
        self.scratch_disk || self.disk.is_some()
    }

    /// The image that outlasts the run.
    pub(crate) fn lasting_disk(&self) -> Option<&Path> {
        self.disk.as_deref().filter(|_| !self.scratch_disk)
    }

    /// The time limit, where `default` is that of a run that nobody attends.
    pub(crate) fn time_limit(&self, default: Duration) -> Option<Duration> {
        let attended = self.gdb || !self.forwards.is_empty();
        let limit = self.timeout.or((!attended).then_some(default));
        limit.filter(|limit| !limit.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attended_run_has_a_limit_only_on_request() {
        let minute = Duration::from_secs(60);
        let limit = |port: Option<u16>, timeout| {
            Settings {
                forwards: Vec::from_iter(port.map(|host| Forward { host, guest: 80 })),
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
