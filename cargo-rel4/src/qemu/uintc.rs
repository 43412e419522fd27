//! The QEMU fork that has the N extension and a UINTC: whether a machine is that, and what it prints.

use std::fs;
use std::process::Command;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rel4_sys::hardware::uintc::COMPATIBLE;

use super::{board_command, option_list};
use crate::process::{Belongings, Process};
use crate::settings::Settings;

/// The fork is of a release candidate for QEMU 7.0.
pub(super) const FORK_VERSION: &str = "6.2.94";

const FALLBACK: &str = "so threads fall back to `notify`";
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// The statuses with which [`PROBE`] ends QEMU.
const NOT_DELEGATED: i32 = 10;
const DELEGATED: i32 = 11;

/// Runs in the kernel's place, and makes the kernel's test: bit 0 of `sie` exists only if `mideleg` has it.
const PROBE: [u32; 11] = [
    0x1040_e073, // csrsi sie, 1
    0x1040_22f3, // csrr  t0, sie
    0x0012_f293, // andi  t0, t0, 1
    0x00a2_8293, // addi  t0, t0, 10
    0x0102_9293, // slli  t0, t0, 16
    0x0000_3337, // lui   t1, 3
    0x3333_0313, // addi  t1, t1, 0x333
    0x0062_e2b3, // or    t0, t0, t1
    0x0010_0337, // lui   t1, 0x100: the test device
    0x0053_2023, // sw    t0, 0(t1)
    0x0000_006f, // j     .
];

/// Fails with the reason why threads cannot have the `uintc` backend under these settings.
pub fn check(settings: &Settings) -> Result<()> {
    ensure!(
        !settings.stock_abi,
        "`stock-abi` turns the kernel's extensions off, {FALLBACK}"
    );
    let folder = tempfile::tempdir().context("cannot create a temporary folder")?;
    let (probe, tree) = (folder.path().join("probe"), folder.path().join("tree"));
    fs::write(&probe, PROBE.map(u32::to_le_bytes).as_flattened())?;
    let command = || {
        let mut command = board_command(settings, &probe)?;
        command.args(&settings.qemu_arguments);
        anyhow::Ok(command)
    };

    let path = tree
        .to_str()
        .context("the temporary folder's name is not UTF-8")?;
    let mut dump = command()?;
    dump.args(["-machine", &option_list(vec![format!("dumpdtb={path}")])]);
    let (_, errors) = run(dump)?;
    let tree = fs::read(&tree).with_context(|| format!("QEMU gave no device tree: {errors}"))?;
    ensure!(
        memchr::memmem::find(&tree, COMPATIBLE.as_bytes()).is_some(),
        "{} has no UINTC on this machine, {FALLBACK}: the QEMU fork has one, and `--qemu` names it",
        settings.qemu.display()
    );
    match run(command()?)? {
        (Some(DELEGATED), _) => Ok(()),
        (Some(NOT_DELEGATED), _) => bail!(
            "the firmware does not delegate the user software interrupt, {FALLBACK}: \
             give one that sets bit 0 of `mideleg` with `--firmware`"
        ),
        (_, errors) => bail!("the firmware did not start a kernel: {errors}"),
    }
}

/// Returns QEMU's status and its messages.
fn run(command: Command) -> Result<(Option<i32>, String)> {
    let mut process =
        Process::spawn(command, Belongings::default()).context("cannot start QEMU")?;
    let end = Instant::now() + TIME_LIMIT;
    loop {
        let left = end.checked_duration_since(Instant::now());
        let seconds = TIME_LIMIT.as_secs();
        let left =
            left.with_context(|| format!("the firmware started no kernel in {seconds} s"))?;
        if let Err(RecvTimeoutError::Disconnected) = process.output.recv_timeout(left) {
            let (status, errors) = process.wait()?;
            let errors = without_start_up_lines(&errors);
            return Ok((status.code(), Vec::from_iter(errors.lines()).join("; ")));
        }
    }
}

/// QEMU's standard error, without the lines that the fork prints at every start.
pub fn without_start_up_lines(errors: &str) -> String {
    const MARKS: [&str; 7] = [
        ": SOCKET 0 BASE 0 COUNT ",
        "Realizing RISC-V CPU ...",
        "RISC-V N implemented",
        "Create UINTC",
        ": info: RISCV UINTC REALIZE: ",
        ": info: LOW 0x0 HIGH ",
        ": info: FDT memory size ",
    ];
    let is_kept = |line: &&str| *line != "\n" && !MARKS.iter().any(|mark| line.contains(mark));
    errors.split_inclusive('\n').filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_up_lines_go() {
        let errors = "q: SOCKET 0 BASE 0 COUNT 4\n\nCreate UINTC\nq: no such drive\nlast";
        assert_eq!(without_start_up_lines(errors), "q: no such drive\nlast");
    }
}
