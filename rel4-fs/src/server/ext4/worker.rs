//! The thread that runs `rsext4`, which blocks when it needs a block that is not in the cache.

use super::sectors::Sectors;
use super::volume::Volume;
use crate::server::shared::Shared;
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use rel4::sync::{Notify, Permit, Semaphore, oneshot};

const STACK_BYTES: usize = 512 << 10;
/// The jobs that may wait for the thread. One may hold the bytes of a write.
const MAX_JOBS: usize = 16;

type Job = Box<dyn FnOnce(&mut Volume) + Send>;

pub struct Worker {
    jobs: Shared<VecDeque<Job>>,
    added: Notify,
    places: Semaphore,
}

/// The right to add one job.
pub struct Place {
    worker: &'static Worker,
    permit: Permit<'static>,
}

impl Worker {
    /// Starts the thread, and mounts the file system there.
    pub async fn start(sectors: &'static Sectors) -> Result<&'static Self> {
        let worker = &*Box::leak(Box::new(Self {
            jobs: Shared::new(VecDeque::new()),
            added: Notify::new(),
            places: Semaphore::new(MAX_JOBS),
        }));
        let (report, mounted) = oneshot::channel();
        let thread = rel4::thread::Builder::new().name("ext4").stack(STACK_BYTES);
        let main = async move || match Volume::mount(sectors) {
            Ok(volume) => {
                _ = report.send(Ok(worker));
                worker.work(volume).await;
            }
            Err(error) => _ = report.send(Err(error)),
        };
        drop(thread.core(rel4::thread::core()).spawn(main).await?);
        mounted.await.map_err(|_| Error::Disconnected)?
    }

    async fn work(&self, mut volume: Volume) {
        loop {
            match self.jobs.with(VecDeque::pop_front) {
                Some(job) => job(&mut volume),
                None => self.added.notified().await,
            }
        }
    }

    /// Adds a job for which nobody waits. Jobs run in the order in which they were added.
    pub fn add(&self, job: impl FnOnce(&mut Volume) + Send + 'static) {
        self.jobs.with(|jobs| jobs.push_back(Box::new(job)));
        self.added.notify_one();
    }

    pub async fn place(&'static self) -> Place {
        Place {
            worker: self,
            permit: self.places.acquire().await,
        }
    }
}

impl Place {
    /// Runs a job, to its end also if the future is dropped.
    pub async fn run<R: Send + 'static>(
        self,
        job: impl FnOnce(&mut Volume) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let Self { worker, permit } = self;
        let (report, outcome) = oneshot::channel();
        worker.add(move |volume| {
            _ = report.send(job(volume));
            drop(permit);
        });
        outcome.await.map_err(|_| Error::Disconnected)?
    }
}
