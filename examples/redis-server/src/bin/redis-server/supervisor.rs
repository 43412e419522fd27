//! Restarting the processes that end, and ending the machine.
//!
//! When a process ends, those that depend on it are restarted too. So none has to reconnect to the
//! file server or the network stack, and the store recovers in one way only: as after a power cut.

use crate::error::{Error, Result};
use crate::process::Process;
use crate::service::{self, Request};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::pin::pin;
use futures_util::future::Either::{Left, Right};
use futures_util::future::{FutureExt, select, select_all};
use redis_server::services::{DISK_FAILED, STORE, StoreClient};
use rel4::println;
use rel4::process::ExitStatus;
use rel4::time::{Duration, timeout};
use rel4_fs::Dir;

/// In each chain, a process depends on those before it.
pub struct Supervisor {
    /// The block driver if there is a disk, the file server and the store.
    pub storage: Vec<Process>,
    /// The network stack and the front end.
    pub network: Vec<Process>,
}

impl Supervisor {
    pub async fn run(mut self, shutdown_timeout: Duration) -> Result<()> {
        let supervised = self.supervise().await;
        let cleaned = self.shut_down(shutdown_timeout).await;
        supervised.and(cleaned)?;
        println!("redis-server: shut down");
        Ok(())
    }

    /// Returns when a client asks for that, or when a process cannot be kept running.
    async fn supervise(&mut self) -> Result<()> {
        let mut requests = service::listen();
        loop {
            let (ended, asked) = (self.next_to_end().map(Left), requests.recv().map(Right));
            let event = select(pin!(ended), pin!(asked)).await.factor_first().0;
            match event {
                Left(name) => _ = self.restart(name).await?,
                Right(Some(Request::Kill { name, done })) => {
                    _ = done.send(self.restart(&name).await?)
                }
                Right(Some(Request::ShutDown) | None) => return Ok(()),
            }
        }
    }

    /// The process to restart. Of several that have ended, it is the first in its chain.
    async fn next_to_end(&mut self) -> &'static str {
        let wait = async |process: &mut Process| match process.child.wait().await {
            ExitStatus::Exited(DISK_FAILED) if process.name == "redis-store" => {
                println!("redis-server: the disk has failed a read or a write");
                "file-server"
            }
            _ => process.name,
        };
        let processes = self.storage.iter_mut().chain(&mut self.network);
        (select_all(processes.map(|process| Box::pin(wait(process)))).await).0
    }

    /// Kills a process, unless it has ended, and starts it again. `false` if there is none of this name.
    async fn restart(&mut self, name: &str) -> Result<bool> {
        let affected = [&mut self.storage, &mut self.network]
            .into_iter()
            .find_map(|chain| {
                let index = chain.iter().position(|process| process.name == name)?;
                Some(&mut chain[index..])
            });
        let Some(affected) = affected else {
            return Ok(false);
        };
        let status = affected[0].child.kill().await;
        for process in &mut affected[1..] {
            process.child.kill().await;
        }
        affected[0].count_failure(status)?;
        println!("redis-server: {name} has ended ({status}); restarting it");
        for process in affected {
            process.restart().await?;
        }
        Ok(true)
    }

    /// The front end stays, so a client sees its connection close only once the disk is clean.
    ///
    /// Each of the two steps has `limit`, since a disk that hangs holds up both. Giving up loses
    /// nothing that was acknowledged.
    async fn shut_down(&mut self, limit: Duration) -> Result<()> {
        let [.., file_server, store] = &mut self.storage[..] else {
            unreachable!("there is always a file server and a store");
        };
        // In a task of its own, since a store that has failed never answers.
        rel4::spawn(async { StoreClient::connect(STORE).await?.stop().await });
        _ = timeout(limit, store.child.wait()).await;
        let stopped = store.child.kill().await;
        let clean = timeout(limit, async { Dir::connect().await?.shut_down().await });
        match select(pin!(clean), pin!(file_server.child.wait())).await {
            Left((cleaned, _)) => cleaned.map_err(|_| Error::DiskTooSlow)??,
            Right(_) => return Err(rel4_fs::Error::Disconnected.into()),
        }
        match stopped.success() {
            true => Ok(()),
            false => Err(Error::NotStopped(stopped)),
        }
    }
}
