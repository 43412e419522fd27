//! The disk's driver: a process or a thread that owns a virtio-blk device and serves it to a file server.
//!
//! The root starts it with a [`Builder`]. Its program is a `main` that calls [`run`], such as this
//! package's `block-driver`.

pub(crate) mod client;
mod device;
mod driver;
pub(crate) mod protocol;
mod serial;

use crate::start::Launch;
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use core::convert::Infallible;
use core::pin::pin;
use futures_util::future::{Either, select};
use protocol::{DiskClient, DiskServer, SERVICE};
use rel4::Env;
use rel4::device::virtio::{self, Interrupt};
use rel4::process::{self, Child};
use rel4::sync::Mutex;

/// The name of the driver's grant.
const DEVICE: &str = "disk";
/// The start of the argument that has its name.
const NAME_ARGUMENT: &str = "name=";
const MEMORY: usize = 16 << 20;

/// A device looks free from when it is chosen until its driver has set it up, so drivers start in turn.
static STARTING: Mutex<()> = Mutex::new(());

/// Settings for the driver.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    launch: Launch,
    serial: Option<String>,
}

impl Builder {
    /// For the packed program of this name, whose `main` calls [`run`].
    pub fn new(program: &str) -> Self {
        Self {
            launch: Launch::new(program, SERVICE),
            serial: None,
        }
    }

    /// Its core; 0 by default.
    pub fn core(mut self, core: usize) -> Self {
        self.launch.core = core;
        self
    }

    /// Its seL4 priority. By default a process has the [usual one](process::Builder::priority), and a thread
    /// that of the thread that starts it.
    pub fn priority(mut self, priority: u8) -> Self {
        self.launch.priority = Some(priority);
        self
    }

    /// The name that it listens under, for a file server's [`driver`](crate::server::Builder::driver);
    /// `disk` by default. Each driver needs its own.
    pub fn name(mut self, name: &str) -> Self {
        self.launch.name = name.into();
        self
    }

    /// Drives the disk that has this serial number. By default it takes the first that has no driver.
    pub fn serial(mut self, serial: &str) -> Self {
        self.serial = Some(serial.into());
        self
    }

    async fn find(&self) -> Result<virtio::Device> {
        match &self.serial {
            Some(serial) => serial::find(serial).await,
            None => Ok(virtio::find(virtio::BLOCK).await?),
        }
    }

    /// Finds the disk, starts the process, which ends when the result is dropped, and waits until it
    /// serves. Only the root may.
    pub async fn start(self) -> Result<Child> {
        let _turn = STARTING.lock().await;
        let device = self.find().await?;
        let name = format!("{NAME_ARGUMENT}{}", self.launch.name);
        let configure =
            |own: process::Builder| own.memory(MEMORY).arg(&name).grant_virtio(DEVICE, &device);
        let connecting = DiskClient::connect(&self.launch.name);
        (self
            .launch
            .process(configure, connecting, |_| Error::Disconnected))
        .await
    }

    /// Like [`start`](Self::start), but the driver runs on a thread of this process, for good. The program
    /// is not used, and need not be packed.
    pub async fn start_thread(self) -> Result<()> {
        let _turn = STARTING.lock().await;
        let device = self.find().await?;
        let serve = async move |name: String| serve(&device, &name).await;
        let connecting = DiskClient::connect(&self.launch.name);
        self.launch.thread(serve, connecting).await
    }
}

/// Runs the driver, in a process that a [`Builder`] has started. It returns only with an error.
pub async fn run(env: Env) -> Result<()> {
    let name = (env
        .args()
        .iter()
        .find_map(|own| own.strip_prefix(NAME_ARGUMENT)))
    .unwrap_or(SERVICE);
    match serve(&env.granted_virtio(DEVICE).await?, name).await? {}
}

async fn serve(device: &virtio::Device, name: &str) -> Result<Infallible> {
    let interrupt = Interrupt::new(device).await?;
    let device = &*Box::leak(Box::new(device::Device::new(device).await?));
    // A task of its own runs after the handlers of a batch of calls, so they share a notification.
    let completions = rel4::spawn(device.complete_requests(interrupt));
    let serving = pin!(DiskServer::serve(name, driver::Driver::new(device)));
    match select(completions, serving).await {
        Either::Left((outcome, _)) => outcome.map_err(rel4::Error::from)?,
        Either::Right((outcome, _)) => Ok(outcome?),
    }
}
