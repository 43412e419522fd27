//! The thread that runs `rsext4`, which blocks when it needs a block that is not in the cache.

use super::job_queue::JobQueue;
use super::sectors::Sectors;
use super::volume::Volume;
use crate::server::shared::Shared;
use crate::server::wait::until;
use crate::{Error, Result};
use alloc::boxed::Box;
use rel4::sync::{Notify, oneshot};

const STACK_BYTES: usize = 512 << 10;

type Job = Box<dyn FnOnce(&mut Volume) + Send>;

pub struct Worker {
    jobs: Shared<JobQueue<Job>>,
    added: Notify,
    drained: Notify,
}

impl Worker {
    /// Starts the thread, and mounts the file system there.
    pub async fn start(sectors: &'static Sectors) -> Result<&'static Self> {
        let worker = &*Box::leak(Box::new(Self {
            jobs: Shared::new(JobQueue::new()),
            added: Notify::new(),
            drained: Notify::new(),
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
            let Some((job, has_made_room)) = self.jobs.with(JobQueue::pop) else {
                self.added.notified().await;
                continue;
            };
            if has_made_room {
                self.drained.notify_waiters();
            }
            job(&mut volume);
        }
    }

    /// Adds a job for which nobody waits. Jobs run in the order in which they were added.
    pub fn add(&self, job: impl FnOnce(&mut Volume) + Send + 'static) {
        self.jobs.with(|jobs| jobs.push(Box::new(job)));
        self.added.notify_one();
    }

    /// Waits until a client's job may be added. Do that before the next wait.
    pub async fn room(&self) {
        until(&self.drained, || {
            self.jobs.with(|jobs| !jobs.is_full()).then_some(())
        })
        .await;
    }

    /// Runs a job, to its end also if the future is dropped.
    pub async fn run<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Volume) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (report, outcome) = oneshot::channel();
        self.add(move |volume| _ = report.send(job(volume)));
        outcome.await.map_err(|_| Error::Disconnected)?
    }
}
