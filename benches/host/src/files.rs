//! The `files` experiment, which the guest measures by itself on a new disk at each boot.

use anyhow::Result;
use cargo_rel4::{Job, Settings, Workspace};
use rel4_bench_plan::Sample;
use rel4_bench_plan::files::{DEPTHS, Workload};

use crate::guest;
use crate::row::{Bench, Figures, Key, Mode, Row, Samples};

pub fn measure(workspace: &Workspace, base: &Settings, quick: bool) -> Result<Vec<Row>> {
    let repeats = if quick { 3 } else { 7 };
    let system = workspace.system(workspace.find(Some("bench-files"))?, &Settings::default())?;
    let boots = crate::CORES.len() * repeats;
    let progress = crate::progress(Bench::Files, boots * DEPTHS.len() * Workload::ALL.len());
    let mut samples = Samples::default();
    for cores in crate::CORES.repeat(repeats) {
        let settings = Settings {
            cores,
            scratch_disk: true,
            ..base.clone()
        };
        let output = guest::run(&system, &settings, Job::default(), &progress)?;
        for line in serde_json::Deserializer::from_slice(&output).into_iter() {
            let (workload, depth, sample): (Workload, usize, Sample) = line?;
            let key = Key {
                workload: Some(workload),
                ..Key::new(Bench::Files, cores, Mode::Async, depth)
            };
            let per_op = |count: u64| Some(count as f64 / sample.operations as f64);
            let figures = Figures {
                ns_per_op: per_op(sample.nanos),
                kernel_entries_per_op: per_op(sample.kernel_entries),
                ..Figures::default()
            };
            samples.add(key, false, figures);
        }
    }
    progress.finish_and_clear();
    Ok(samples.into_rows())
}
