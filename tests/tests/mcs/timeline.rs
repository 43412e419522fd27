//! Threads that record when they run.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use rel4::Result;
use rel4::cap::Tcb;
use rel4::time::{self, Duration};
use rel4_sys::extension::SleepFlags;
use rel4_sys::label::Abi;
use rel4_sys::trap::{self, Registers};
use rel4_tests::bare::Bare;
use rel4_tests::rig::Job;
use rel4_tests::rig::mcs::{Budget, Context};

/// Of QEMU's board.
const TICKS_PER_MICROSECOND: u64 = 10;
/// A shorter pause, such as a kernel entry or a step of the test, does not end a span.
const LEAST_GAP: usize = 20;
/// How far a time may be from the expected one.
pub const TOLERANCE: usize = 30;
const MOST_SPANS: usize = 512;

/// When the last [`Clock`] was started, in ticks.
static ORIGIN: AtomicU64 = AtomicU64::new(0);

/// The time since the [`Clock`] was started.
pub fn now() -> usize {
    ((trap::ticks() - ORIGIN.load(Relaxed)) / TICKS_PER_MICROSECOND) as usize
}

/// Blocks a bare thread of either ABI.
pub fn sleep_until(time: usize) {
    let deadline = ORIGIN.load(Relaxed) + time as u64 * TICKS_PER_MICROSECOND;
    trap::sleep(0, SleepFlags::WAIT, deadline);
}

/// Runs for half a microsecond. QEMU is slow to read the clock, so loops do that only this often.
fn dawdle() {
    (0..100).for_each(|step| _ = core::hint::black_box(step));
}

#[track_caller]
pub fn assert_near(found: usize, expected: usize) {
    assert!(
        found.abs_diff(expected) <= TOLERANCE,
        "{found} is not near {expected}"
    );
}

/// Keeps the core from idling, where time would follow the host's.
pub struct Clock {
    _spinner: Bare<'static>,
}

impl Clock {
    /// Resumes these threads at time 0.
    pub async fn start(subjects: &[&Subject]) -> Result<Self> {
        let spin = |_: &_| loop {
            dawdle();
        };
        let _spinner = Bare::start(0, 0, spin).await?;
        ORIGIN.store(trap::ticks(), Relaxed);
        for subject in subjects {
            subject.tcb().tcb_resume_blocking()?;
        }
        Ok(Self { _spinner })
    }

    /// Lets the other threads run until then.
    pub async fn until(&self, time: usize) {
        time::sleep(Duration::from_micros(time.saturating_sub(now()) as u64)).await;
    }
}

/// The spans in which a thread has worked.
pub struct Timeline {
    spans: Vec<[AtomicUsize; 2]>,
    count: AtomicUsize,
}

impl Timeline {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            spans: Vec::from_iter((0..MOST_SPANS).map(|_| Default::default())),
            count: AtomicUsize::new(0),
        })
    }

    /// Notes that the caller runs now, and returns by how much that has extended its span.
    fn mark(&self) -> usize {
        let (now, count) = (now(), self.count.load(Relaxed));
        match self.spans[..count].last() {
            Some([_, end]) if now - end.load(Relaxed) < LEAST_GAP => now - end.swap(now, Relaxed),
            _ if count == MOST_SPANS => 0,
            _ => {
                self.spans[count]
                    .iter()
                    .for_each(|time| time.store(now, Relaxed));
                self.count.store(count + 1, Relaxed);
                0
            }
        }
    }

    /// Returns once the caller has run for this long.
    pub fn work(&self, mut time: usize) {
        self.mark();
        while time > 0 {
            dawdle();
            time = time.saturating_sub(self.mark());
        }
    }

    /// Works for ever.
    pub fn spin(&self) {
        self.work(usize::MAX);
    }

    /// [`work`](Self::work), for an agent.
    pub fn job(self: &Arc<Self>, time: usize) -> Job {
        let timeline = self.clone();
        Arc::new(move || {
            timeline.work(time);
            Registers::default()
        })
    }

    /// The start and the end of each.
    pub fn spans(&self) -> Vec<[usize; 2]> {
        let spans = self.spans[..self.count.load(Relaxed)].iter();
        Vec::from_iter(spans.map(|span| span.each_ref().map(|time| time.load(Relaxed))))
    }

    /// How long it has worked between two times.
    pub fn total(&self, from: usize, to: usize) -> usize {
        let within = |[start, end]: [usize; 2]| end.min(to).saturating_sub(start.max(from));
        self.spans().into_iter().map(within).sum()
    }

    #[track_caller]
    pub fn assert(&self, expected: &[[usize; 2]]) {
        let found = self.spans();
        let mut times = found.as_flattened().iter().zip(expected.as_flattened());
        assert!(
            found.len() == expected.len() && times.all(|(a, b)| a.abs_diff(*b) <= TOLERANCE),
            "it ran in {found:?}, and not in {expected:?}"
        );
    }
}

/// A thread with a timeline. It starts with the [`Clock`].
pub struct Subject {
    pub thread: Bare<'static>,
    pub timeline: Arc<Timeline>,
}

impl Subject {
    /// One that shares the test's time.
    pub async fn with_abi(
        abi: Abi,
        priority: u8,
        body: impl Fn(&Timeline) + Sync + 'static,
    ) -> Result<Self> {
        let timeline = Timeline::new();
        let own = timeline.clone();
        let thread = Bare::with_abi(abi, 0, priority, move |_| body(&own)).await?;
        Ok(Self { thread, timeline })
    }

    /// The same with the `mcs` ABI.
    pub async fn new(priority: u8, body: impl Fn(&Timeline) + Sync + 'static) -> Result<Self> {
        Self::with_abi(Abi::Mcs, priority, body).await
    }

    /// One with the `mcs` ABI, and the context that it is bound to.
    pub async fn bound(
        priority: u8,
        budget: Budget,
        body: impl Fn(&Timeline) + Sync + 'static,
    ) -> Result<(Self, Context)> {
        let (subject, context) = (
            Self::new(priority, body).await?,
            Context::new(0, budget).await?,
        );
        context.give_to(subject.tcb())?;
        Ok((subject, context))
    }

    pub fn tcb(&self) -> Tcb {
        *self.thread.tcb
    }
}
