//! The server: a pool of unmapped pages, and the queue of requests for them.

use alloc::vec::Vec;
use async_channel::{Receiver, Sender};
use futures_util::{StreamExt, TryStreamExt, stream};
use rel4::Result;
use rel4::memory::{self, Mapping, PAGE_SIZE, Unmapped};
use rel4::time::{Duration, Instant};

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
    async fn apply<A, B, F>(self, pages: Vec<A>, syscall: impl Fn(A) -> F) -> Result<Vec<B>>
    where
        F: Future<Output = Result<B>>,
    {
        match self {
            Self::Sync => pages
                .into_iter()
                .map(|page| rel4::blocking(syscall(page)))
                .collect(),
            Self::Async { in_flight } => {
                stream::iter(pages)
                    .map(syscall)
                    .buffer_unordered(in_flight)
                    .try_collect()
                    .await
            }
        }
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
