//! The server: a pool of unmapped pages, and the queue of requests for them.

use alloc::rc::Rc;
use alloc::vec::Vec;
use async_channel::{Receiver, Sender};
use core::cell::RefCell;
use futures_util::{StreamExt, TryStreamExt, stream};
use rel4::memory::{self, Mapping, PAGE_SIZE, Unmapped};
use rel4::time::{Duration, Instant};
use rel4::{Result, thread};

pub enum Request {
    Allocate {
        pages: usize,
        reply: Sender<Vec<Mapping>>,
    },
    Free(Vec<Mapping>),
}

#[derive(Clone, Copy)]
pub enum Mode {
    Sync,
    Async { in_flight: usize },
}

impl Mode {
    /// Maps or unmaps every page.
    async fn apply<A: Send + 'static, B: Send + 'static>(
        self,
        pages: Vec<A>,
        syscall: impl AsyncFn(A) -> Result<B> + Copy + Send + 'static,
    ) -> Result<Vec<B>> {
        let Self::Async { in_flight } = self else {
            // Traps are cheapest on a plain thread: under `aia`, one with a runtime is a guest.
            let trap = move |page| rel4::blocking(syscall(page));
            return thread::spawn_blocking(move || pages.into_iter().map(trap).collect()).await?;
        };
        let done = Vec::with_capacity(pages.len());
        // Each task has one syscall in flight, and takes the next page when that is answered.
        let work = Rc::new(RefCell::new((pages, done)));
        let start_task = |_| {
            let work = work.clone();
            rel4::spawn(async move {
                let next_page = || work.borrow_mut().0.pop();
                while let Some(page) = next_page() {
                    let page = syscall(page).await?;
                    work.borrow_mut().1.push(page);
                }
                Ok::<_, rel4::Error>(())
            })
        };
        for task in Vec::from_iter((0..in_flight).map(start_task)) {
            task.await??;
        }
        Ok(work.take().1)
    }
}

pub struct Server {
    pool: Vec<Unmapped>,
    sender: Sender<Request>,
    requests: Receiver<Request>,
}

impl Server {
    pub async fn new(pages: usize) -> Result<Self> {
        let new_page = async |_| memory::map(PAGE_SIZE).await?.unmap().await;
        let pool = stream::iter(0..pages)
            .map(new_page)
            .buffered(256)
            .try_collect()
            .await?;
        let (sender, requests) = async_channel::unbounded();
        Ok(Self {
            pool,
            sender,
            requests,
        })
    }

    pub fn queue(&self) -> Sender<Request> {
        self.sender.clone()
    }

    /// Serves this many requests, and returns the time spent on their syscalls.
    pub async fn serve(&mut self, requests: usize, mode: Mode) -> Result<Duration> {
        let mut busy = Duration::ZERO;
        for _ in 0..requests {
            let request = self
                .requests
                .recv()
                .await
                .expect("the server holds a sender");
            let start = Instant::now();
            match request {
                Request::Allocate { pages, reply } => {
                    let pages = self.pool.split_off(self.pool.len() - pages);
                    let mapped = mode.apply(pages, Unmapped::map).await?;
                    busy += start.elapsed();
                    reply
                        .send(mapped)
                        .await
                        .expect("the client waits for its pages");
                }
                Request::Free(pages) => {
                    self.pool.extend(mode.apply(pages, Mapping::unmap).await?);
                    busy += start.elapsed();
                }
            }
        }
        Ok(busy)
    }
}
