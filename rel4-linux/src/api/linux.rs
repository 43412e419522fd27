//! Starting the server, and giving it jobs.

use super::{Error, Result};
use crate::abi::Errno;
use crate::server::{self, Settings};
use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::pin::Pin;
use rel4::sync::{mpsc, oneshot};
use rel4::thread::{self, Backend};

/// Closing sockets that wait in each other's queues takes a frame or two for each.
const STACK_BYTES: usize = 1 << 20;

/// It gives whether the server takes further jobs.
type Job = Box<dyn FnOnce() -> Pin<Box<dyn Future<Output = bool>>> + Send>;

fn files_error(errno: Errno) -> Error {
    Error::Files(format!("{errno:?}"))
}

/// Settings for the server.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder(Settings);

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// With the default file server as `/`, and no network.
    pub fn new() -> Self {
        Self(Settings {
            root: rel4_fs::SERVICE.into(),
            mounts: Vec::new(),
            has_network: false,
            traces: false,
            reserve: 16 << 20,
        })
    }

    /// Takes `/` from the file server of this [name](rel4_fs::server::Builder::name).
    pub fn root(mut self, service: &str) -> Self {
        self.0.root = service.into();
        self
    }

    /// Mounts another file server in `/`, under `name`.
    pub fn mount(mut self, name: &str, service: &str) -> Self {
        self.0.mounts.push((name.into(), service.into()));
        self
    }

    /// Gives programs TCP and UDP, through the [stack](rel4_net::stack) that the root starts.
    pub fn network(mut self, has_stack: bool) -> Self {
        self.0.has_network = has_stack;
        self
    }

    /// Prints each syscall.
    pub fn strace(mut self, traces: bool) -> Self {
        self.0.traces = traces;
        self
    }

    /// The free memory that Linux programs leave to the rest of the root; 16 MiB by default.
    pub fn reserve(mut self, bytes: usize) -> Self {
        self.0.reserve = bytes;
        self
    }

    /// Starts the server on a thread of the root, with the caller's core and priority, for good. It waits
    /// until the file servers listen. It caches their files, so nobody else should change those.
    pub async fn start(self) -> Result<Linux> {
        let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']);
        if !self.0.mounts.iter().all(|(name, _)| is_name(name)) {
            return Err(rel4::Error::InvalidInput("a mount has one name, with no `/`").into());
        }
        let ((jobs, mut queue), (report, outcome)) = (mpsc::channel::<Job>(16), oneshot::channel());
        let main = async move || {
            let started = server::start(&self.0).await.map_err(Error::from);
            let mut goes_on = report
                .send(started.and_then(|mounted| mounted.map_err(files_error)))
                .is_ok();
            while goes_on && let Some(job) = queue.recv().await {
                goes_on = job().await;
            }
            drop(queue);
            // The programs go on without a handle.
            core::future::pending::<()>().await;
        };
        thread::Builder::new()
            .name("linux")
            .backend(Backend::Notify)
            .stack(STACK_BYTES)
            .spawn(main)
            .await?;
        outcome
            .await
            .unwrap_or(Err(Error::ShutDown))
            .map(|()| Linux { jobs })
    }
}

/// The running server. A clone is the same server, for any thread.
#[derive(Clone)]
pub struct Linux {
    jobs: mpsc::Sender<Job>,
}

impl Linux {
    /// Runs a job on the server's thread, after the earlier ones.
    pub(super) async fn run<F: Future<Output: Send> + 'static>(
        &self,
        is_last: bool,
        job: impl FnOnce() -> F + Send + 'static,
    ) -> Result<F::Output> {
        let (report, outcome) = oneshot::channel();
        let job: Job = Box::new(move || {
            Box::pin(async move {
                _ = report.send(job().await);
                !is_last
            })
        });
        self.jobs.send(job).await.or(Err(Error::ShutDown))?;
        outcome.await.or(Err(Error::ShutDown))
    }

    /// Kills all programs, writes out their output and their files, and shuts the file servers down.
    pub async fn shut_down(&self) -> Result<()> {
        self.run(true, server::shut_down)
            .await?
            .map_err(files_error)
    }
}

impl core::fmt::Debug for Linux {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("Linux")
    }
}
