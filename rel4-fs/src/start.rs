//! Starting a process that serves a name.

use crate::{Error, Result};
use core::pin::pin;
use futures_util::future::{Either, select};
use rel4::ipc::Server;
use rel4::process::{Builder, Child, ExitStatus};

/// Starts the process, and waits until `connecting` has reached it. If it ends first, `explain` gives the error.
pub async fn serving<Client>(
    process: Builder,
    name: &str,
    connecting: impl Future<Output = rel4::Result<Client>>,
    explain: impl FnOnce(ExitStatus) -> Error,
) -> Result<Child> {
    // The process would fail too, but `connecting` would then reach the other server.
    drop(Server::listen(name)?);
    let mut child = process.serves(name).start().await?;
    match select(pin!(child.wait()), pin!(connecting)).await {
        Either::Left((status, _)) => return Err(explain(status)),
        Either::Right((connected, _)) => drop(connected?),
    }
    Ok(child)
}
