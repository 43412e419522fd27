//! Counts operations, and reads the clock and the counters around a window of them.
//!
//! It sets no timer and seldom reads the clock, since either would add to the cost of an operation.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use rel4::time::{Duration, Instant};
use rel4::{Result, Stats};
use rel4_bench_plan::{Case, Sample};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    WarmingUp,
    Measuring,
    Done,
}

pub struct Meter {
    /// Operations between looks at the clock. Each task has the same share of them, so that the
    /// window holds whole batches.
    stride: u64,
    left: Cell<u64>,
    window: Duration,
    phase: Cell<Phase>,
    /// Strides in this phase, and how it began.
    strides: Cell<u64>,
    since: Cell<Instant>,
    before: Cell<Stats>,
    sample: Cell<Sample>,
}

impl Meter {
    pub fn new(case: Case) -> Self {
        let stride = 64_u64.next_multiple_of(case.tasks as u64);
        Self {
            stride,
            left: Cell::new(stride),
            window: Duration::from_micros(case.micros),
            phase: Cell::new(Phase::WarmingUp),
            strides: Cell::new(0),
            since: Cell::new(Instant::now()),
            before: Cell::new(rel4::stats()),
            sample: Cell::default(),
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.phase.get() != Phase::Done
    }

    /// Counts an operation. True if the window opens or closes with it.
    #[inline]
    pub fn count(&self) -> bool {
        self.left.update(|left| left - 1);
        self.left.get() == 0 && self.look()
    }

    #[cold]
    fn look(&self) -> bool {
        self.left.set(self.stride);
        self.strides.update(|strides| strides + 1);
        let (strides, elapsed) = (self.strides.get(), self.since.get().elapsed());
        match self.phase.get() {
            // Two strides, so that every task has been through a whole operation.
            Phase::WarmingUp if strides >= 2 && elapsed >= self.window / 4 => {
                self.phase.set(Phase::Measuring);
                self.strides.set(0);
                let (before, now) = (self.before.get(), rel4::stats());
                self.sample.set(Sample {
                    bytes_per_task: (now.heap_bytes - before.heap_bytes).max(0) as u64,
                    ..Sample::default()
                });
                self.before.set(now);
                self.since.set(Instant::now());
            }
            Phase::Measuring if strides >= 2 && elapsed >= self.window => {
                self.phase.set(Phase::Done);
                let (before, now) = (self.before.get(), rel4::stats());
                self.sample.update(|sample| Sample {
                    operations: strides * self.stride,
                    nanos: elapsed.as_nanos() as u64,
                    // One entry was the reading itself.
                    kernel_entries: now.kernel_entries - before.kernel_entries - 1,
                    doorbells: now.doorbells - before.doorbells,
                    allocations: now.allocations - before.allocations,
                    ..sample
                });
            }
            _ => return false,
        }
        true
    }

    /// Repeats `operation` through the window.
    #[inline]
    pub fn repeat(&self, mut operation: impl FnMut() -> Result<()>) -> Result<Sample> {
        while self.is_running() {
            operation()?;
            self.count();
        }
        Ok(self.sample.get())
    }

    /// Runs the case's tasks, which end when the window does.
    pub async fn run_tasks<F: Future<Output = Result<()>> + 'static>(
        case: Case,
        mut task: impl FnMut(usize, Rc<Self>) -> F,
    ) -> Result<Sample> {
        let mut tasks = Vec::with_capacity(case.tasks);
        let meter = Rc::new(Self::new(case));
        meter.before.set(rel4::stats());
        tasks.extend((0..case.tasks).map(|index| rel4::spawn(task(index, meter.clone()))));
        for task in tasks {
            task.await.expect("nothing aborts it")?;
        }
        let sample = meter.sample.get();
        let bytes = sample.bytes_per_task / case.tasks as u64;
        Ok(Sample {
            bytes_per_task: bytes.saturating_sub(size_of::<F>() as u64),
            ..sample
        })
    }
}
