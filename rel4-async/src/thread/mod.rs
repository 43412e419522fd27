//! Threads of this process, each on a core of its choice and each with a runtime of its own.

mod native;
mod pool;

pub use pool::spawn_blocking;
pub use uintr_rt::Backend;

pub(crate) use native::{Info, Native};

use crate::cap::{Notification, Tcb};
use crate::lock::Lock;
use crate::runtime::{self, Parts, context};
use crate::{Error, Result, boot, memory};
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll, ready};
use futures_channel::oneshot;

/// The priority of the root's main thread, and of child processes unless they are given another.
pub const DEFAULT_PRIORITY: u8 = 128;
pub(crate) const DEFAULT_STACK: usize = 252 * 1024;

/// Threads whose handles were dropped. The next spawn frees those that have ended.
static DETACHED: Lock<Vec<Native>> = Lock::new(Vec::new());

pub(crate) async fn share_between_threads() -> Result<()> {
    DETACHED.share(memory::allocate::<Notification>().await?.leak());
    pool::IDLE.share(memory::allocate::<Notification>().await?.leak());
    Ok(())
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
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The default settings.
    pub fn new() -> Self {
        let process = boot::process();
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

    /// The bytes of its stack; 252 KiB by default.
    pub fn stack(self, bytes: usize) -> Self {
        Self {
            stack: bytes,
            ..self
        }
    }

    /// Its user-interrupt backend. It gets `Notify` if its core has no free guest file.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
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
        let (thread, parts) = self.build_with_runtime().await?;
        let parts = parts.register()?;
        JoinHandle::start(thread, move || runtime::run(parts, main))
    }

    /// Starts a plain thread with no runtime, for code that makes blocking calls.
    pub async fn spawn_blocking<T: Send + 'static>(
        self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        JoinHandle::start(self.build().await?, body)
    }

    pub(crate) async fn build_with_runtime(self) -> Result<(Native, Parts)> {
        let backend = self.backend;
        let thread = self.build().await?;
        let parts = Parts::new(thread.info(), backend).await?;
        Ok((thread, parts))
    }

    pub(crate) async fn build(self) -> Result<Native> {
        check_core(self.core)?;
        drop(
            DETACHED.with(|threads| {
                Vec::from_iter(threads.extract_if(.., |thread| thread.has_ended()))
            }),
        );
        Native::new(self.name, self.core, self.priority, self.stack).await
    }
}

pub(crate) fn check_core(core: usize) -> Result<()> {
    let cores = boot::machine().cores;
    if core >= cores {
        let message = format_args!(
            "there is no core {core}: they count from 0, and the `cores` setting is {cores}"
        );
        return Err(Error::not_found("core", message));
    }
    Ok(())
}

/// A future of a thread's result. Dropping it lets the thread run on.
pub struct JoinHandle<T> {
    thread: Option<Native>,
    tcb: Tcb,
    result: oneshot::Receiver<T>,
}

impl<T: Send + 'static> JoinHandle<T> {
    fn start(thread: Native, body: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        let (sender, result) = oneshot::channel();
        thread.start(Box::new(move || drop(sender.send(body()))))?;
        Ok(Self {
            tcb: thread.info().tcb,
            thread: Some(thread),
            result,
        })
    }

    /// The thread's capability.
    pub fn tcb(&self) -> Tcb {
        self.tcb
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<T> {
        runtime::note_wait(&"a thread to end");
        let result = ready!(Pin::new(&mut self.result).poll(task));
        self.thread.take().inspect(|thread| thread.wait_for_end());
        Poll::Ready(result.expect("a thread ends only with its result"))
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(&self.tcb).finish()
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        DETACHED.with(|threads| threads.extend(self.thread.take()));
    }
}

pub(crate) fn current() -> &'static Info {
    context()
        .thread
        .expect("programs run on threads that the SDK has started")
}

/// The core that the calling thread was started on.
pub fn core() -> usize {
    current().core
}

/// The calling thread's capability.
pub fn tcb() -> Tcb {
    current().tcb
}

/// The calling thread's user-interrupt backend.
pub fn backend() -> Backend {
    runtime::current().receiver.backend()
}

/// `seL4_Yield`: lets the other threads of this core and priority run.
pub fn yield_now() {
    rel4_sys::trap::yield_thread();
}

/// Stops the calling thread for good.
pub(crate) fn stop() -> ! {
    loop {
        _ = tcb().tcb_suspend_blocking();
    }
}
