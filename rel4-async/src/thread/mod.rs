//! Threads of this process, each on a core of its choice and each with a runtime of its own.

mod budget;
mod join;
mod native;
mod pool;
mod workers;

pub use crate::base::thread::DEFAULT_PRIORITY;
pub use crate::local::AccessError;
pub use crate::local::thread::LocalKey;
pub use join::JoinHandle;
pub use pool::spawn_blocking;
pub use uintr_rt::Backend;
pub use workers::add_syscall_workers;

pub(crate) use budget::{Budget, charge, set_time};
pub(crate) use native::{Native, is_in_guard};
pub(crate) use pool::{Kind, run_on_helper};

use crate::base::task::{budget_failure, stack_for_future};
use crate::base::{context, facts, thread};
use crate::cap::{Tcb, process};
use crate::runtime::Parts;
use crate::{Result, memory, reactor};
use alloc::string::String;
use core::time::Duration;

pub(crate) const DEFAULT_STACK: usize = 252 * 1024;
/// More than a spawner allocates for a thread's records. With less left, it gets an error.
const RECORDS_HEAP: usize = 8 << 10;

/// The stack of one of the SDK's own threads that may allocate. Unoptimised, that takes far more.
pub(crate) const fn helper_stack(bytes: usize) -> usize {
    if cfg!(debug_assertions) {
        124 << 10
    } else {
        bytes
    }
}

/// Settings for a new thread. By default it has its spawner's core and priority.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    name: String,
    core: usize,
    priority: u8,
    stack: usize,
    backend: Backend,
    budget: Option<Budget>,
    is_system: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The default settings.
    pub fn new() -> Self {
        let process = facts::process();
        let (core, priority) = context()
            .thread
            .map_or((process.core, process.priority), |thread| {
                (thread.core, thread.priority)
            });
        Self {
            name: "unnamed".into(),
            core,
            priority,
            stack: DEFAULT_STACK,
            backend: process.backend,
            budget: None,
            is_system: false,
        }
    }

    /// Its name in reports of a panic, a fault or a stall.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    /// Its core.
    pub fn core(self, core: usize) -> Self {
        Self { core, ..self }
    }

    /// Its seL4 priority. A child process cannot go above its own.
    pub fn priority(self, priority: u8) -> Self {
        Self { priority, ..self }
    }

    /// The bytes of its stack; 252 KiB by default. For a future of over 16 KiB, [`spawn`](Self::spawn)
    /// adds the room that it takes to put that on the heap.
    pub fn stack(self, bytes: usize) -> Self {
        Self {
            stack: bytes,
            ..self
        }
    }

    /// Its user-interrupt backend. It gets `Notify` if the machine lacks that backend's hardware, or has none free.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Lets it run for at most `budget` in any `period`, together with its syscall workers. That time
    /// also counts against its process's budget. The threads that it starts, and the helpers of
    /// [`spawn_blocking`], run on the process's time.
    ///
    /// While another thread waits for one of the SDK's own locks that it holds, such as the heap's, it runs on
    /// the process's time. One that waits for a [`Mutex`](crate::sync::Mutex) waits for its next period.
    /// The errors are those of [a child's budget](crate::process::Builder::budget).
    pub fn budget(self, budget: Duration, period: Duration) -> Self {
        let budget = Some(Budget {
            time: budget,
            period,
        });
        Self { budget, ..self }
    }

    /// Starts a thread that runs the future of `main` on a runtime of its own. When that future is
    /// done, the thread's other tasks are dropped.
    ///
    /// # Dropping the future
    /// The thread has not started, and what was made for it is freed.
    pub async fn spawn<F>(
        self,
        main: impl FnOnce() -> F + Send + 'static,
    ) -> Result<JoinHandle<F::Output>>
    where
        F: Future<Output: Send> + 'static,
    {
        let stack = self.stack.saturating_add(stack_for_future(size_of::<F>()));
        budget_failure(
            self.stack(stack)
                .start_runtime(true, main, |output| output)
                .await,
        )
        .await
    }

    /// Starts a plain thread with no runtime, for code that makes blocking calls.
    pub async fn spawn_blocking<T: Send + 'static>(
        self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        JoinHandle::start(budget_failure(self.build().await).await?, body)
    }

    /// Makes it one of the threads that the report of a stall depends on.
    pub(crate) fn system(self) -> Self {
        Self {
            is_system: true,
            backend: Backend::Notify,
            ..self
        }
    }

    /// Starts a thread with a runtime, which the broker knows if it is to `register`. It calls `end`
    /// after the runtime has ended.
    #[allow(unsafe_code)]
    pub(crate) async fn start_runtime<F: Future + 'static, T: Send + 'static>(
        self,
        register: bool,
        main: impl FnOnce() -> F + Send + 'static,
        end: fn(F::Output) -> T,
    ) -> Result<JoinHandle<T>> {
        let (backend, thread) = (self.backend, self.build().await?);
        let parts = Parts::new(thread.record(), backend, register, size_of::<F>()).await?;
        // SAFETY: the body runs on the thread that the parts were made for.
        JoinHandle::start(thread, move || end(unsafe { parts.run(main) }))
    }

    pub(crate) async fn build(self) -> Result<Native> {
        facts::check_core(self.core)?;
        native::free_ended();
        drop(memory::reserve_heap(RECORDS_HEAP)?);
        Native::new(self).await
    }
}

/// The core that the calling thread was started on.
pub fn core() -> usize {
    thread::current().core
}

/// The calling thread's capability. It is stale once the thread has ended and been freed.
pub fn tcb() -> Tcb {
    process::tcb_of(thread::current())
}

/// The calling thread's user-interrupt backend.
pub fn backend() -> Backend {
    reactor::current().receiver.backend()
}

/// `seL4_Yield`: lets the other threads of this core and priority run.
pub fn yield_now() {
    reactor::try_current().inspect(|reactor| reactor.before_blocking());
    rel4_sys::trap::yield_thread();
}
