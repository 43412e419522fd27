//! Helper threads for blocking work: one pool for each core, priority and kind of job.
//!
//! A pool grows while all its helpers are busy, up to a limit, and then queues its jobs. A task of
//! the thread that uses it ends the helpers that have been idle.

use super::{Builder, DEFAULT_STACK, JoinHandle};
use crate::base::task::{Rel4, budget_failure};
use crate::base::thread;
use crate::sync::{Lock, oneshot};
use crate::syscall::blocking;
use crate::{Error, Resource, Result, memory, time};
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;
use rel4_executor::{Platform, Priority};
use slab::Slab;

/// A helper ends when it has been idle for between one and two of these.
const IDLE_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A program's closure.
    Closure,
    /// One syscall on an endpoint. These often wait for each other, and need little stack.
    Syscall,
}

impl Kind {
    /// The bytes of a helper's stack, and the most helpers in a pool.
    fn limits(self) -> (usize, usize) {
        match self {
            Self::Closure => (DEFAULT_STACK, 64),
            Self::Syscall => (super::helper_stack(28 << 10), 2048),
        }
    }
}

/// The core, the priority and the kind.
type Key = (usize, u8, Kind);
/// Runs the work, and returns the step that delivers its result.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce() + Send> + Send>;

static POOLS: Lock<BTreeMap<Key, Pool>> = Lock::new(BTreeMap::new());

#[derive(Default)]
struct Pool {
    helpers: Slab<JoinHandle<()>>,
    /// Jobs wait only while no helper is idle.
    queue: VecDeque<Job>,
    /// The last has been idle for the shortest time.
    idle: Vec<Arc<Helper>>,
    /// How many at the start of `idle` have had no job since the last look.
    long_idle: usize,
    has_reaper: bool,
}

struct Helper {
    number: usize,
    /// Its next job. Without one, it ends when it is woken.
    job: Lock<Option<Job>>,
    wake: memory::Owned<crate::cap::Notification>,
}

fn with_pool<R>(key: Key, section: impl FnOnce(&mut Pool) -> R) -> R {
    POOLS.with(|pools| section(pools.entry(key).or_default()))
}

/// Runs blocking code on a helper thread with the core and priority that the caller's was started with, while the caller's
/// tasks go on.
///
/// Up to 64 jobs of one core and priority run at once, or fewer if their stacks would take over half
/// of the free memory. The rest wait in order, so jobs should not wait for later ones. Idle helpers
/// end after half a second.
///
/// # Dropping the future
/// Once it has been polled, `work` may still run, and then its result is dropped.
pub async fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    run_on_helper(Kind::Closure, work).await
}

pub async fn run_on_helper<T: Send + 'static>(
    kind: Kind,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, result) = oneshot::labelled(&"a blocking call");
    let job: Job = Box::new(move || {
        let output = work();
        Box::new(move || drop(sender.send(output)))
    });
    let key = (thread::current().core, thread::current().priority, kind);
    // A job that is refused comes back, to be dropped outside the lock.
    let submitted = with_pool(key, |pool| pool.submit(key, job));
    budget_failure(submitted.map_err(|(error, _)| error)).await?;
    start_reaper(key);
    let output = result.await.expect("a helper ends only between jobs");
    // The thread that had the reaper may have ended meanwhile.
    start_reaper(key);
    Ok(output)
}

fn start_reaper(key: Key) {
    if let Some(executor) = Rel4::current()
        && !with_pool(key, |pool| core::mem::replace(&mut pool.has_reaper, true))
    {
        executor.spawn(Priority::HIGHEST, Reaper(key).run());
    }
}

impl Pool {
    fn submit(&mut self, key: Key, job: Job) -> Result<(), (Error, Job)> {
        if let Some(helper) = self.idle.pop() {
            self.long_idle = self.long_idle.min(self.idle.len());
            helper.job.with(|next| *next = Some(job));
            helper.wake.signal();
            return Ok(());
        }
        // By traps, so that no other job sees a helper that may yet fail to start.
        match blocking(self.add_helper(key)) {
            Err(error) if self.helpers.is_empty() => return Err((error, job)),
            _ => self.queue.push_back(job),
        }
        Ok(())
    }

    async fn add_helper(&mut self, key: Key) -> Result<()> {
        let ((stack, most), count) = (key.2.limits(), self.helpers.len());
        if count == most {
            return Err(Error::OutOf(Resource::Threads));
        }
        memory::spare(
            |spare| match count == 0 || spare.bytes >= (count + 2) * stack {
                true => Ok(()),
                false => Err(Error::OutOf(Resource::Memory)),
            },
        )?;
        let builder = Builder::new().name("blocking helper").stack(stack);
        let thread = builder.build().await?;
        let helper = Arc::new(Helper {
            number: self.helpers.vacant_key(),
            job: Lock::new(None),
            wake: memory::allocate_for_sdk().await?,
        });
        (self.helpers).insert(JoinHandle::start(thread, move || serve(key, &helper))?);
        Ok(())
    }

    /// Tells the first `count` idle helpers to end, and returns their handles.
    fn retire(&mut self, count: usize) -> Vec<JoinHandle<()>> {
        let retire = |helper: Arc<Helper>| {
            helper.wake.signal();
            self.helpers.remove(helper.number)
        };
        self.idle.drain(..count).map(retire).collect()
    }
}

fn serve(key: Key, helper: &Arc<Helper>) {
    let mut deliver: Option<Box<dyn FnOnce() + Send>> = None;
    loop {
        // Idle before the result is out, so that the caller's next job finds this helper.
        let queued = with_pool(key, |pool| {
            let job = pool.queue.pop_front();
            pool.idle.extend(job.is_none().then(|| helper.clone()));
            job
        });
        deliver.take().into_iter().for_each(|deliver| deliver());
        let job = queued.or_else(|| {
            helper.wake.wait_blocking();
            helper.job.with(Option::take)
        });
        match job {
            Some(job) => deliver = Some(job()),
            // Nobody may be left to wait for the helpers that have ended before this one.
            None => return super::native::free_ended(),
        }
    }
}

/// Ends a pool's idle helpers, for as long as it has any helpers.
struct Reaper(Key);

impl Reaper {
    async fn run(self) {
        while with_pool(self.0, |pool| !pool.helpers.is_empty()) {
            time::sleep(IDLE_TIME).await;
            let retired = with_pool(self.0, |pool| {
                let retired = pool.retire(pool.long_idle);
                pool.long_idle = pool.idle.len();
                retired
            });
            for helper in retired {
                helper.await;
            }
        }
    }
}

/// Its thread may end before the helpers have.
impl Drop for Reaper {
    fn drop(&mut self) {
        drop(with_pool(self.0, |pool| {
            (pool.has_reaper, pool.long_idle) = (false, 0);
            pool.retire(pool.idle.len())
        }));
    }
}
