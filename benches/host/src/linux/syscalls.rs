//! The part `syscalls`: `benches/linux/syscalls.c` counts the instructions of each case, under `icount`.

use anyhow::{Result, ensure};
use cargo_rel4::Workspace;

use super::Selection;
use super::boot::{Boot, Hardware};
use super::comparison::{Comparison, Goal, NEAR_LINUX, Unit, key};
use super::root::{Root, SIDES};
use crate::row::{Bench, Figures, Mode};

pub const CASES: [(&str, Goal); 12] = [
    ("getppid", Goal::Instructions(900.0)),
    ("pipe", Goal::Ahead),
    ("unix-socket", NEAR_LINUX),
    ("futex", Goal::Ahead),
    ("mmap", NEAR_LINUX),
    ("open", NEAR_LINUX),
    ("stat", NEAR_LINUX),
    ("pread", NEAR_LINUX),
    ("pwrite", NEAR_LINUX),
    ("signal", NEAR_LINUX),
    ("fork", NEAR_LINUX),
    ("exec", NEAR_LINUX),
];
/// The instructions of the program's calibration loop. Timer interrupts add a little.
const CALIBRATION: f64 = 100_000.0;
const HARDWARE: Hardware = Hardware {
    cores: 1,
    icount: true,
};

pub fn measure(workspace: &Workspace, selection: &Selection) -> Result<Comparison> {
    let root = Root::prepare(workspace)?;
    let cases = CASES.into_iter().filter(|(name, _)| selection.has(name));
    let names = Vec::from_iter(cases.clone().map(|(name, _)| name));
    let cases = cases.map(|(name, goal)| (name, Unit::Instructions, goal));
    let mut comparison = Comparison::new("syscalls", cases.collect());
    let progress = crate::progress(Bench::Linux, SIDES.len() * names.len());
    for side in SIDES {
        let mut running = None;
        for (index, name) in names.iter().enumerate() {
            let key = |name| key(name, HARDWARE.cores, side);
            // A failure ends the program, so the remaining cases need another boot.
            let mut boot = match running
                .take()
                .map_or_else(|| start(&root, side, &names[index..]), Ok)
            {
                Ok(boot) => boot,
                Err(error) => {
                    (names[index..].iter()).for_each(|name| comparison.fail(key(name), &error));
                    break;
                }
            };
            match count(&mut boot, name) {
                Ok(count) => {
                    let figures = Figures {
                        instructions_per_op: Some(count),
                        ..Figures::default()
                    };
                    comparison.add(key(name), figures);
                    running = Some(boot);
                }
                Err(error) => comparison.fail(key(name), &error),
            }
            progress.inc(1);
        }
    }
    progress.finish_and_clear();
    Ok(comparison)
}

/// Returns once the program has shown that its clock counts instructions.
fn start(root: &Root, side: Mode, names: &[&str]) -> Result<Boot> {
    let mut boot = root.boot(side, HARDWARE, &[&["/bench/syscalls"], names].concat())?;
    let counted = count(&mut boot, "calibration")?;
    ensure!(
        (1.0..1.01).contains(&(counted / CALIBRATION)),
        "the guest has counted {counted} instructions in a loop of {CALIBRATION}"
    );
    Ok(boot)
}

fn count(boot: &mut Boot, name: &str) -> Result<f64> {
    loop {
        if let Some((own, count)) = boot.line()?.split_once(' ')
            && own == name
        {
            return Ok(count.parse()?);
        }
    }
}
