//! The file server: a process or a thread that serves the ext4 file system on a disk, or one in RAM.
//!
//! The root starts it with a [`Builder`]. Its program is a `main` that calls [`run`], such as this
//! package's `file-server`.

mod builder;
mod disk;
mod ext4;
mod handles;
mod large_calls;
mod path;
mod ram;
mod service;
mod settings;
mod shared;
mod store;
mod wait;

pub use builder::Builder;

use crate::protocol::FilesServer;
use crate::{Error, Result};
use core::convert::Infallible;
use core::pin::pin;
use futures_util::future::select;
use rel4::Env;
use settings::{Medium, Settings};
use store::Store;

/// Runs the server, in a process that a [`Builder`] has started. It returns only after an error, which it
/// logs, with the exit status from which the `Builder` tells that error.
pub async fn run(env: Env) -> u8 {
    let Err(error) = match Settings::from_arguments(env.args()) {
        Ok((name, settings)) => start(name, &settings).await,
        Err(error) => Err(error),
    };
    log::error!("the file server ends: {error}");
    builder::exit_status(error)
}

async fn start(name: &str, settings: &Settings) -> Result<Infallible> {
    match settings.medium {
        Medium::Ram { bytes } => serve(ram::Ram::new(bytes), name, settings).await,
        Medium::Disk { cache } => {
            let disk = disk::Disk::open(&settings.driver, cache).await?;
            let serving =
                pin!(async { serve(ext4::Ext4::mount(disk).await?, name, settings).await });
            let gone = pin!(async { Err::<_, Error>(disk.driver_gone().await) });
            select(serving, gone).await.factor_first().0
        }
    }
}

async fn serve(store: impl Store, name: &str, settings: &Settings) -> Result<Infallible> {
    let service = service::Service::new(store, &settings.directories).await?;
    Ok(FilesServer::serve(name, service).await?)
}
