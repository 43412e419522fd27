//! Asking the broker about a server's name, and saying what went wrong with it.

use crate::broker::link;
use crate::broker::protocol::{Id, MAX_NAME, Request};
use crate::{Error, Resource, Result, explain, runtime};
use alloc::rc::Rc;
use core::fmt;
use serde::de::DeserializeOwned;

/// Sends the broker a request about the server `name`, made from the calling thread's number.
pub(super) fn ask<'a, R: DeserializeOwned>(
    name: &str,
    request: impl FnOnce(Id) -> Request<'a>,
) -> Result<R> {
    if name.len() > MAX_NAME {
        return Err(Error::InvalidInput("a server's name has at most 64 bytes"));
    }
    let mailbox = runtime::current().mailbox.as_ref();
    link::call(&request(mailbox.ok_or(Error::Denied)?.thread))
}

/// Logs why `action` has failed for the server `name`. `permission` is the method of
/// `process::Builder` that allows it.
#[cold]
pub(super) fn warn(action: &str, name: &str, permission: &str, error: &Error) {
    match error {
        Error::Denied => explain::warn(format_args!(
            "cannot {action} `{name}`: its parent must start it with `.{permission}({name:?})`"
        )),
        Error::OutOf(resource @ (Resource::Memory | Resource::Slots)) => {
            explain::warn(format_args!(
                "cannot {action} `{name}`: out of {resource}, here or in the root, which owns all channels"
            ))
        }
        _ => explain::warn(format_args!("cannot {action} `{name}`: {error}")),
    }
}

/// Says that nobody listens under this name.
pub struct NoServer<'a>(pub &'a str);

impl fmt::Display for NoServer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0;
        write!(
            f,
            "no server listens as `{name}`: check the name, and that its server is started"
        )
    }
}

/// Waits until a server may have started to listen. Meanwhile the report of a stall has the name,
/// and if a time-out drops this, so has the log.
pub(super) async fn await_server(name: &str) {
    struct Waiting {
        name: Rc<str>,
        is_over: bool,
    }

    impl Drop for Waiting {
        fn drop(&mut self) {
            if !self.is_over {
                explain::warn(format_args!("gave up connecting: {}", NoServer(&self.name)));
            }
        }
    }

    let mut waiting = Waiting {
        name: name.into(),
        is_over: false,
    };
    runtime::current()
        .channels
        .next_listener(&waiting.name)
        .await;
    waiting.is_over = true;
}
