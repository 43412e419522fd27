//! Waiting until a child has used up its budget.
//!
//! Its scheduling context signals a notification, which keeps the signal until a wait takes it. The
//! child's end destroys that notification, and so ends every wait.
#![allow(unsafe_code)]

use crate::base::task::consume_budget;
use crate::cap::{Capability, Notification, Rights};
use crate::memory::Typed;
use crate::operation::{InFlight, Start, Status};
use crate::{Error, Result};

const NO_BUDGET: Error =
    Error::InvalidInput("the child has no budget to overrun: start it with `.budget(..)`");

/// `notification` is `None` for a child without a budget.
pub async fn wait(notification: Option<Notification>) -> Result<()> {
    consume_budget().await;
    let source = match Typed::copy(notification.ok_or(NO_BUDGET)?, Rights::READ_WRITE).await {
        // The handle is stale, or the slot was emptied just before that.
        Err(Error::Stale | Error::Kernel(_)) => return Err(Error::Disconnected),
        copy => copy?,
    };
    let mut wait = Wait {
        operation: InFlight::new(source)?,
        is_awaited: false,
    };
    let cptr = wait.operation.guard().cptr();
    // SAFETY: the slot is the guard, and a wait receives no capability.
    unsafe { wait.operation.start(Start::Recv, cptr) }?;
    wait.is_awaited = true;
    let status = wait.operation.end(&"a child's overrun").await?;
    wait.is_awaited = false;
    match status {
        Status::Done => Ok(()),
        _ => Err(Error::Disconnected),
    }
}

/// Dropping it puts back a signal that the operation has taken and the task has not seen.
struct Wait {
    operation: InFlight<Typed<Notification>>,
    is_awaited: bool,
}

impl Drop for Wait {
    fn drop(&mut self) {
        if self.is_awaited && self.operation.cancel() == Status::Done {
            self.operation.guard().signal();
        }
    }
}
