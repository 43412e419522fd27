//! The results: one row for each case, made from its samples.

use std::collections::BTreeMap;

use clap::ValueEnum;
use rel4_bench_plan::Way;
use rel4_bench_plan::files::Workload;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(into = "&str")]
pub enum Bench {
    /// Map and unmap pairs
    Syscalls,
    /// Calls between two processes
    Ipc,
    /// Requests from the host to an echo server
    Tcp,
    /// That server, syscalls and whole programs against Debian's kernel, which it fetches
    Linux,
    /// Reads and writes of a file on the disk
    Files,
    /// Instructions for an empty `seL4_Call` and its reply
    Switch,
    /// Instructions from a device's interrupt to the thread that waits for it
    Irq,
}

impl Bench {
    /// Those that need nothing from outside.
    pub const ALL: [Self; 6] = [
        Self::Syscalls,
        Self::Ipc,
        Self::Tcp,
        Self::Files,
        Self::Switch,
        Self::Irq,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Syscalls => "syscalls",
            Self::Ipc => "ipc",
            Self::Tcp => "tcp",
            Self::Linux => "linux",
            Self::Files => "files",
            Self::Switch => "switch",
            Self::Irq => "irq",
        }
    }

    /// What one operation is.
    pub fn operation(self) -> &'static str {
        match self {
            Self::Syscalls => "map+unmap pair",
            Self::Ipc | Self::Switch => "round trip",
            Self::Tcp | Self::Linux => "request",
            Self::Files => "read or write",
            Self::Irq => "interrupt",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Mode {
    Sync,
    SyncSlowpath,
    /// The rows of whichever backend a program gets by default.
    Async,
    AsyncNotify,
    AsyncAia,
    AsyncUintc,
    /// These five have the default backend too.
    Workers,
    Processes,
    Service,
    EndpointServer,
    EndpointClient,
    LinuxEpoll,
    LinuxIoUring,
    /// A Linux program on Linux, and on our Linux server with these two values of `services`.
    Linux,
    Inside,
    Separate,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::SyncSlowpath => "sync-slowpath",
            Self::Async => "async",
            Self::AsyncNotify => "async-notify",
            Self::AsyncAia => "async-aia",
            Self::AsyncUintc => "async-uintc",
            Self::LinuxEpoll => "linux-epoll",
            Self::LinuxIoUring => "linux-io_uring",
            Self::Linux => "linux",
            Self::Inside => "inside",
            Self::Separate => "separate",
            Self::Workers => "workers",
            Self::Processes => "processes",
            Self::Service => "service",
            Self::EndpointServer => "endpoint-server",
            Self::EndpointClient => "endpoint-client",
        }
    }
}

impl From<Way> for Mode {
    fn from(way: Way) -> Self {
        match way {
            Way::Sync => Self::Sync,
            Way::Notify => Self::AsyncNotify,
            Way::Aia => Self::AsyncAia,
            Way::Uintc => Self::AsyncUintc,
        }
    }
}

impl From<Bench> for &str {
    fn from(bench: Bench) -> Self {
        bench.name()
    }
}

impl From<Mode> for &str {
    fn from(mode: Mode) -> Self {
        mode.name()
    }
}

/// What a row is about, in the order that rows are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key {
    pub bench: Bench,
    pub cores: usize,
    /// What runs both on Linux and on our Linux server.
    pub case: Option<&'static str>,
    pub words: Option<usize>,
    /// Microseconds for each request.
    pub server_work: Option<u64>,
    pub workload: Option<Workload>,
    /// For a bulk echo, the bytes that count as one operation.
    pub block_bytes: Option<usize>,
    pub mode: Mode,
    pub concurrency: usize,
    pub machine: Option<&'static str>,
    /// How many address spaces the threads have.
    pub spaces: Option<usize>,
}

impl Key {
    /// A key with only the fields that every experiment has.
    pub fn new(bench: Bench, cores: usize, mode: Mode, concurrency: usize) -> Self {
        Self {
            bench,
            cores,
            case: None,
            words: None,
            server_work: None,
            workload: None,
            block_bytes: None,
            mode,
            concurrency,
            machine: None,
            spaces: None,
        }
    }

    pub fn is_in_sweep(&self) -> bool {
        self.server_work.is_some_and(|work| work != 0)
    }
}

/// One sample's figures, or the medians of several. Each is `None` where it does not apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub ns_per_op: Option<f64>,
    pub instructions_per_op: Option<f64>,
    pub kernel_entries_per_op: Option<f64>,
    pub doorbells_per_op: Option<f64>,
    pub p50_ns: Option<f64>,
    pub p99_ns: Option<f64>,
    pub allocations_per_op: Option<f64>,
    pub heap_bytes_per_task: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub key: Key,
    #[serde(flatten)]
    pub figures: Figures,
    /// Half the interquartile range of `ns_per_op`, as a share of its median.
    pub spread: Option<f64>,
}

impl Row {
    /// Whether it is of a case that could not be measured.
    pub fn has_failed(&self) -> bool {
        self.key.case.is_some() && self.figures == Figures::default()
    }

    /// Whether it is of the default backend, so that the `async` row among `rows` has the same samples.
    pub fn repeats_async(&self, rows: &[Self]) -> bool {
        let key = Key {
            mode: Mode::Async,
            ..self.key
        };
        matches!(
            self.key.mode,
            Mode::AsyncNotify | Mode::AsyncAia | Mode::AsyncUintc
        ) && (rows.iter()).any(|row| row.key == key && row.figures == self.figures)
    }

    /// How many times as fast as sync it is. Of several sync rows, its concurrency picks one.
    /// Files have no sync path, so there it compares with one operation in flight. Against Linux,
    /// it compares with the faster of its servers, and for several processes, with one.
    pub fn speed(&self, rows: &[Self]) -> Option<f64> {
        let find = |mode, concurrency| {
            let key = Key {
                mode,
                concurrency,
                ..self.key
            };
            rows.iter().find(|row| row.key == key)
        };
        let baseline = match self.key.bench {
            _ if self.key.mode == Mode::Processes => {
                let spaces = Some(1);
                (rows.iter()).find(|row| row.key == Key { spaces, ..self.key })
            }
            Bench::Files => find(self.key.mode, 1),
            Bench::Linux => [Mode::LinuxEpoll, Mode::LinuxIoUring]
                .into_iter()
                .filter_map(|mode| find(mode, self.key.concurrency))
                .reduce(|a, b| {
                    if a.figures.ns_per_op < b.figures.ns_per_op {
                        a
                    } else {
                        b
                    }
                }),
            _ => find(Mode::Sync, self.key.concurrency).or_else(|| find(Mode::Sync, 1)),
        }?;
        Some(baseline.figures.ns_per_op? / self.figures.ns_per_op?)
    }
}

/// The samples of an experiment.
#[derive(Clone, Default)]
pub struct Samples(BTreeMap<Key, Vec<Figures>>);

impl Samples {
    /// A sample that `is_default` counts for the `async` row as well.
    pub fn add(&mut self, key: Key, is_default: bool, figures: Figures) {
        let modes = [Some(key.mode), is_default.then_some(Mode::Async)];
        for mode in modes.into_iter().flatten() {
            self.0.entry(Key { mode, ..key }).or_default().push(figures);
        }
    }

    pub fn into_rows(self) -> Vec<Row> {
        let row = |(key, samples): (Key, Vec<Figures>)| {
            let at = |share, figure: fn(&Figures) -> Option<f64>| {
                quantile(samples.iter().filter_map(figure), share)
            };
            let time = |share| at(share, |figures| figures.ns_per_op);
            Row {
                key,
                figures: Figures {
                    ns_per_op: time(0.5),
                    instructions_per_op: at(0.5, |figures| figures.instructions_per_op),
                    kernel_entries_per_op: at(0.5, |figures| figures.kernel_entries_per_op),
                    doorbells_per_op: at(0.5, |figures| figures.doorbells_per_op),
                    p50_ns: at(0.5, |figures| figures.p50_ns),
                    p99_ns: at(0.5, |figures| figures.p99_ns),
                    allocations_per_op: at(0.5, |figures| figures.allocations_per_op),
                    heap_bytes_per_task: at(0.5, |figures| figures.heap_bytes_per_task),
                },
                spread: (|| Some((time(0.75)? - time(0.25)?) / 2.0 / time(0.5)?))(),
            }
        };
        self.0.into_iter().map(row).collect()
    }
}

/// The value that `share` of the way through the sorted ones, between the two nearest.
fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let position = values.len().checked_sub(1)? as f64 * share;
    let (below, above) = (values[position as usize], values[position.ceil() as usize]);
    Some(below + (above - below) * position.fract())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_hold_medians_and_speeds_and_repeat_the_default_backend() {
        let mut samples = Samples::default();
        let mut add = |mode, concurrency, time| {
            let key = Key::new(Bench::Syscalls, 1, mode, concurrency);
            let figures = Figures {
                ns_per_op: Some(time),
                ..Figures::default()
            };
            samples.add(key, mode == Mode::AsyncNotify, figures);
        };
        add(Mode::Sync, 1, 70.0);
        add(Mode::Sync, 1, 90.0);
        for time in [9000.0, 10.0, 20.0, 15.0, 25.0] {
            add(Mode::AsyncNotify, 8, time);
        }
        let rows = samples.into_rows();
        let summary = rows.iter().map(|row| (row.key.mode, row.speed(&rows)));
        assert_eq!(
            Vec::from_iter(summary),
            [
                (Mode::Sync, Some(1.0)),
                (Mode::Async, Some(4.0)),
                (Mode::AsyncNotify, Some(4.0))
            ]
        );
        let repeats = Vec::from_iter(rows.iter().map(|row| row.repeats_async(&rows)));
        assert_eq!(repeats, [false, false, true]);
        assert_eq!(rows[1].spread, Some(0.25));
        let json = serde_json::to_value(rows[2]).unwrap();
        assert_eq!(json["mode"], "async-notify");
        assert_eq!(json.get("p99_ns"), Some(&serde_json::Value::Null));
    }
}
