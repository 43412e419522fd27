//! The disk's driver: a process that owns the virtio-blk device and serves it to the file server.
//!
//! The root starts it with a [`Builder`]. Its program is a `main` that calls [`run`], such as this
//! package's `block-driver`.

pub(crate) mod client;
mod device;
mod driver;
pub(crate) mod protocol;

use crate::{Error, Result, start};
use alloc::boxed::Box;
use core::pin::pin;
use futures_util::future::{Either, select};
use protocol::{DiskClient, DiskServer, SERVICE};
use rel4::Env;
use rel4::device::virtio::{self, Interrupt};
use rel4::process::{self, Child};

/// The name of the driver's grant.
const DEVICE: &str = "disk";
const MEMORY: usize = 16 << 20;

/// Settings for the driver's process.
#[derive(Clone)]
#[must_use]
pub struct Builder(process::Builder);

impl Builder {
    /// For the packed program of this name, whose `main` calls [`run`].
    pub fn new(program: &str) -> Self {
        Self(process::Builder::new(program).memory(MEMORY))
    }

    /// Its core; 0 by default.
    pub fn core(self, core: usize) -> Self {
        Self(self.0.core(core))
    }

    /// Finds the first disk, starts the process, which ends when the result is dropped, and waits until it
    /// serves. Only the root may, and only one driver can run at a time.
    pub async fn start(self) -> Result<Child> {
        let device = virtio::find(virtio::BLOCK).await?;
        let process = self.0.grant_virtio(DEVICE, &device);
        start::serving(process, SERVICE, DiskClient::connect(SERVICE), |_| {
            Error::Disconnected
        })
        .await
    }
}

/// Runs the driver, in a process that a [`Builder`] has started. It returns only with an error.
pub async fn run(env: Env) -> Result<()> {
    let granted = env.granted_virtio(DEVICE).await?;
    let interrupt = Interrupt::new(&granted).await?;
    let device = &*Box::leak(Box::new(device::Device::new(&granted).await?));
    // A task of its own runs after the handlers of a batch of calls, so they share a notification.
    let completions = rel4::spawn(device.complete_requests(interrupt));
    let serving = pin!(DiskServer::serve(SERVICE, driver::Driver::new(device)));
    match select(completions, serving).await {
        Either::Left((outcome, _)) => outcome.map_err(rel4::Error::from)?,
        Either::Right((outcome, _)) => Ok(outcome.map(drop)?),
    }
}
