//! The `switch` and `irq` experiments. They only count instructions, so one boot of each machine is enough.

use anyhow::Result;
use cargo_rel4::{Settings, Workspace};
use indicatif::ProgressBar;
use rel4_bench_plan::{Case, Operation, Way};

use crate::guest;
use crate::platform::Platform;
use crate::row::{Bench, Key, Mode, Row, Samples};

const SPACES: [usize; 2] = [1, 2];

pub fn measure(workspace: &Workspace, platform: &Platform, bench: Bench) -> Result<Vec<Row>> {
    let cases = SPACES.map(|spaces| Case {
        operation: match bench {
            Bench::Switch => Operation::Switch { spaces },
            _ => Operation::Irq { spaces },
        },
        way: Way::Sync,
        tasks: 1,
        micros: 0,
    });
    let system = guest::system(workspace)?;
    let mut samples = Samples::default();
    // A row borrows the name for good.
    let chosen = platform.machine.clone().map(|name| vec![&*name.leak()]);
    for machine in chosen.unwrap_or(vec!["aia", "plic"]) {
        let mut overrides = platform.overrides()?;
        overrides.push("machine", machine)?;
        // With `aia` the kernel would also watch the guest files of the sleeping main threads.
        overrides.push("uintr", "notify")?;
        let settings = Settings {
            icount: true,
            ..overrides.settings()
        };
        let counted = guest::boot(&system, &settings, &cases, &ProgressBar::hidden())?;
        for ((spaces, case), sample) in SPACES.into_iter().zip(&cases).zip(counted) {
            let key = Key {
                machine: Some(machine),
                spaces: Some(spaces),
                ..Key::new(bench, settings.cores, Mode::Sync, case.tasks)
            };
            samples.add(key, false, guest::figures(case, &sample, &settings));
        }
    }
    Ok(samples.into_rows())
}
