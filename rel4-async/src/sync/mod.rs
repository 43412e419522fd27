//! Locks, signals and channels for tasks on any threads of one process, at any priorities.
//!
//! Nothing here spins on another thread, so a thread that is preempted holds up no thread of a higher
//! priority. Waiters are served first come, first served. Each operation draws on the task's
//! [budget](crate::task::consume_budget).
//!
//! ```no_run
//! use rel4::sync::mpsc;
//!
//! # async fn example() -> rel4::Result<()> {
//! let (jobs, mut queue) = mpsc::channel::<u64>(64);
//! let worker = rel4::thread::Builder::new().priority(200);
//! let worker = worker.spawn(async move || queue.recv().await).await?;
//! jobs.send(7).await.expect("the worker waits");
//! assert_eq!(worker.await, Some(7));
//! # Ok(())
//! # }
//! ```
//!
//! The SDK also implements the `critical-section` crate, as one lock for the whole process.

mod completion;
#[cfg(target_os = "none")]
mod critical_section;
mod lock;
pub mod mpsc;
mod mutex;
mod notify;
pub mod oneshot;
mod permits;
mod priority;
mod semaphore;
mod wait_list;
mod waker_cell;

pub use mutex::{Mutex, MutexGuard};
pub use notify::Notify;
pub use semaphore::{Permit, Semaphore};

pub(crate) use completion::Completion;
pub(crate) use lock::Lock;
pub(crate) use permits::{Permits, Waiting};
pub(crate) use priority::{Loan, effective};
pub(crate) use waker_cell::WakerCell;
