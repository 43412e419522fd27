//! The `syscalls` and `ipc` experiments, which the guest measures by itself.
//!
//! Each repeat is a boot of its own, since QEMU's speed varies from boot to boot. Within a boot,
//! sync and async samples alternate.

use anyhow::{Result, bail, ensure};
use cargo_rel4::{Ending, Event, Job, Machine, Settings, System, Workspace};
use indicatif::ProgressBar;
use rel4_bench_plan::{Case, Operation, PACE_MICROS, Sample, Way};

use crate::platform;
use crate::row::{Bench, Figures, Key, Mode, Row, Samples};

/// Beyond the powers of two, to show that the cost does not grow with the number of tasks.
const CROWDS: [usize; 2] = [1000, 10_000];
/// Server work, in hundredths of the client's pace.
const SWEEP: [u64; 7] = [1, 20, 40, 60, 80, 100, 120];
const WARM_UP: usize = 6;
const SWEEP_TASKS: usize = 32;
/// Under `icount` this is 4 million instructions.
pub const COUNTED_MICROS: u64 = 4000;

pub fn measure(
    workspace: &Workspace,
    base: &Settings,
    bench: Bench,
    quick: bool,
) -> Result<Vec<Row>> {
    let (repeats, micros) = if quick { (5, 30_000) } else { (11, 40_000) };
    let mut boots = Vec::new();
    for cores in crate::CORES {
        for repeat in 0..repeats + usize::from(cores == 1) {
            let icount = repeat == repeats;
            let micros = if icount { COUNTED_MICROS } else { micros };
            let cases = cases(bench, cores, platform::backends(base), micros);
            let settings = |fastpath| Settings {
                cores,
                icount,
                fastpath,
                ..base.clone()
            };
            if bench == Bench::Ipc {
                let sync = cases.iter().filter(|case| case.way == Way::Sync);
                boots.push((settings(false), Vec::from_iter(sync.step_by(4).copied())));
            }
            boots.push((settings(true), cases));
        }
    }

    let system = system(workspace)?;
    let progress = crate::progress(
        bench,
        boots
            .iter()
            .map(|(_, cases)| cases.len() + WARM_UP.min(cases.len()))
            .sum(),
    );
    let (mut samples, mut default) = (Samples::default(), None);
    for (settings, cases) in &boots {
        for (case, sample) in cases.iter().zip(boot(&system, settings, cases, &progress)?) {
            // A program picks its backend by the clock, which under `icount` is not the real one.
            if sample.is_default && !settings.icount {
                default = Some(case.way);
            }
            let is_default = match settings.icount {
                true => default == Some(case.way),
                false => sample.is_default,
            };
            let figures = figures(case, &sample, settings);
            let key = key(bench, case, settings);
            if matches!(case.operation, Operation::MapUnmap | Operation::Call { .. }) {
                samples.add(key, is_default, figures);
            } else if is_default {
                samples.add(key, false, figures);
            }
        }
    }
    progress.finish_and_clear();
    Ok(samples.into_rows())
}

/// Builds the guest.
pub fn system(workspace: &Workspace) -> Result<System> {
    workspace.system(workspace.find(Some("bench"))?, &Settings::default())
}

fn cases(bench: Bench, cores: usize, backends: &[Way], micros: u64) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |operation, tasks, ways: &[Way]| {
        cases.extend(ways.iter().map(|&way| Case {
            operation,
            way,
            tasks: if way == Way::Sync { 1 } else { tasks },
            micros,
        }));
    };
    let all = [&[Way::Sync], backends].concat();
    let powers = |most: usize| (0..=most.ilog2()).map(|bits| 1 << bits);
    if bench == Bench::Syscalls {
        (powers(512).chain(CROWDS)).for_each(|tasks| add(Operation::MapUnmap, tasks, &all));
        if cores > 1 {
            add(Operation::Workers { count: 2 }, 1000, backends);
            add(Operation::Processes { count: 1 }, 256, backends);
            add(Operation::Processes { count: 2 }, 256, backends);
        }
        return cases;
    }
    let call = |words, work_micros| Operation::Call { words, work_micros };
    (powers(256).chain(CROWDS)).for_each(|tasks| add(call(1, 0), tasks, &all));
    powers(256).for_each(|tasks| add(call(10, 0), tasks, &all));
    add(Operation::EndpointServer, 1, backends);
    for tasks in [1, 32, 1000] {
        add(Operation::Service, tasks, backends);
        add(Operation::EndpointClient, tasks, backends);
    }
    // On one core the server cannot run while the client does, so every batch needs a doorbell.
    if cores > 1 {
        for share in SWEEP {
            add(call(1, PACE_MICROS * share / 100), SWEEP_TASKS, backends);
        }
    }
    cases
}

/// Measures the cases in one boot.
pub fn boot(
    system: &System,
    settings: &Settings,
    cases: &[Case],
    progress: &ProgressBar,
) -> Result<Vec<Sample>> {
    // QEMU is slower for a while after a boot, so the first cases run twice.
    let warm_up = &cases[..WARM_UP.min(cases.len())];
    let arguments = warm_up.iter().chain(cases).map(serde_json::to_string);
    let arguments = Result::<Vec<_>, _>::from_iter(arguments)?;
    let job = Job {
        arguments: &arguments,
        ..Job::default()
    };
    let output = run(system, settings, job, progress)?;
    let samples = serde_json::Deserializer::from_slice(&output).into_iter();
    let samples = Result::<Vec<Sample>, _>::from_iter(samples.skip(warm_up.len()))?;
    ensure!(samples.len() == cases.len(), "the guest left cases out");
    Ok(samples)
}

/// Runs a guest to its end, with a step of `progress` for each line, and returns what it printed.
pub fn run(
    system: &System,
    settings: &Settings,
    job: Job,
    progress: &ProgressBar,
) -> Result<Vec<u8>> {
    let mut machine = Machine::start(system, settings, job)?;
    let mut output = Vec::new();
    loop {
        match machine.next_event()? {
            Event::Output(bytes) => {
                progress.inc(bytes.iter().filter(|&&byte| byte == b'\n').count() as u64);
                output.extend(bytes);
            }
            Event::Ended(Ending::Exited(0)) => return Ok(output),
            Event::Ended(ending) => {
                let output = String::from_utf8_lossy(&output);
                let lines = output.lines().filter(|line| !line.starts_with('{'));
                bail!("the guest {ending}:\n{}", Vec::from_iter(lines).join("\n"));
            }
            _ => {}
        }
    }
}

fn key(bench: Bench, case: &Case, settings: &Settings) -> Key {
    let (words, server_work) = match case.operation {
        Operation::Call { words, work_micros } => (Some(words), Some(work_micros)),
        Operation::Service | Operation::EndpointServer | Operation::EndpointClient => {
            (Some(1), Some(0))
        }
        _ => (None, None),
    };
    let spaces = match case.operation {
        Operation::Processes { count } => Some(count),
        _ => None,
    };
    let mode = match case.way {
        _ if matches!(case.operation, Operation::Workers { .. }) => Mode::Workers,
        _ if spaces.is_some() => Mode::Processes,
        _ if case.operation == Operation::Service => Mode::Service,
        _ if case.operation == Operation::EndpointServer => Mode::EndpointServer,
        _ if case.operation == Operation::EndpointClient => Mode::EndpointClient,
        Way::Sync if !settings.fastpath => Mode::SyncSlowpath,
        way => way.into(),
    };
    Key {
        words,
        server_work,
        spaces,
        ..Key::new(bench, settings.cores, mode, case.tasks)
    }
}

pub fn figures(case: &Case, sample: &Sample, settings: &Settings) -> Figures {
    let per_op = |count: u64| Some(count as f64 / sample.operations as f64);
    if settings.icount {
        return Figures {
            instructions_per_op: per_op(sample.nanos),
            ..Figures::default()
        };
    }
    let is_async = case.way != Way::Sync;
    let counts_heap = is_async && !matches!(case.operation, Operation::Processes { .. });
    let has_channel = is_async && matches!(case.operation, Operation::Call { .. });
    Figures {
        ns_per_op: per_op(sample.nanos),
        kernel_entries_per_op: per_op(sample.kernel_entries),
        doorbells_per_op: per_op(sample.doorbells).filter(|_| has_channel),
        allocations_per_op: per_op(sample.allocations).filter(|_| counts_heap),
        heap_bytes_per_task: counts_heap.then_some(sample.bytes_per_task as f64),
        ..Figures::default()
    }
}
