//! Kills and restarts a server under load, at random moments.

use super::{Counts, Trial, echo};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use rel4::ipc::Client;
use rel4::process::ExitStatus;
use rel4::time::{self, Duration};
use rel4::{Error, Result};

/// More than the channel has room for, so that some are waiting in line when the server dies.
const CALLERS: usize = echo::CAPACITY + 4;

struct Load {
    client: Client,
    stop: Cell<bool>,
    started: Cell<u64>,
    answered: Cell<u64>,
    failed: Cell<u64>,
}

impl Load {
    async fn call_until_stopped(&self) -> Result<()> {
        while !self.stop.get() {
            let value = self.started.replace(self.started.get() + 1) as usize;
            let outcome = match value % 4 {
                0 => echo::call_with_buffer(&self.client, value).await,
                _ => echo::call(&self.client, value, 0).await,
            };
            match outcome {
                Ok(()) => self.answered.update(|count| count + 1),
                Err(Error::Disconnected) => {
                    self.failed.update(|count| count + 1);
                    self.client.reconnect().await?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Every call must end once, with its own answer or with `Disconnected`.
pub async fn under_load(mut trial: Trial, restarts: u64) -> Result<Counts> {
    let (here, there, mut rng) = (trial.place(), trial.place(), trial.rng);
    let supervisor = async move || {
        let name = echo::new_name();
        let mut server = echo::server(there, &name).memory(1 << 20).start().await?;
        let load = Rc::new(Load {
            client: Client::connect(&name).await?,
            stop: Cell::new(false),
            started: Cell::new(0),
            answered: Cell::new(0),
            failed: Cell::new(0),
        });
        let callers = Vec::from_iter((0..CALLERS).map(|_| {
            let load = load.clone();
            rel4::spawn(async move { load.call_until_stopped().await })
        }));
        for _ in 0..restarts {
            // A slow host would otherwise have every kill hit the server's start-up.
            if rng.u8(..4) != 0 {
                load.client.reconnect().await?;
                while echo::call(&load.client, 0, 0).await == Err(Error::Disconnected) {
                    load.client.reconnect().await?;
                }
            }
            time::sleep(Duration::from_micros(rng.u64(..1000))).await;
            assert_eq!(server.kill().await, ExitStatus::Killed);
            server.restart().await?;
        }
        load.stop.set(true);
        for caller in callers {
            caller.await??;
        }
        server.kill().await;
        let (answered, failed) = (load.answered.get(), load.failed.get());
        assert_eq!(answered + failed, load.started.get());
        Ok(Counts::from([
            ("restarts", restarts),
            ("calls", answered),
            ("calls cut off", failed),
        ]))
    };
    here.run("supervisor", supervisor).await
}
