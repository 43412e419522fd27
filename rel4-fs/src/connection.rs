//! A client's connection, and what it has open there.

use crate::Result;
use crate::protocol::FilesClient;
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::Cell;
use core::fmt;
use futures_util::FutureExt;

struct Connection {
    calls: FilesClient,
    next_id: Cell<u64>,
}

/// The number of an open file or directory. Dropping it closes that.
pub struct Handle {
    pub id: u64,
    connection: Rc<Connection>,
    may_be_open: bool,
}

impl Handle {
    /// The first number of a new connection.
    pub async fn connect(name: &str) -> Result<Self> {
        let connection = Rc::new(Connection {
            calls: FilesClient::connect(name).await?,
            next_id: Cell::new(1),
        });
        Ok(Self {
            id: 0,
            connection,
            may_be_open: true,
        })
    }

    /// Another number on the same connection, to open something under.
    pub fn another(&self) -> Self {
        let connection = self.connection.clone();
        let id = connection.next_id.replace(connection.next_id.get() + 1);
        Self {
            id,
            connection,
            may_be_open: true,
        }
    }

    /// Takes the server's answer to the call that was to open it. After a refusal there is nothing to close.
    pub fn opened<T>(mut self, answer: Result<T>) -> Result<(Self, T)> {
        self.may_be_open = answer.is_ok();
        answer.map(|answer| (self, answer))
    }

    pub fn shares_connection_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.connection, &other.connection)
    }

    pub fn calls(&self) -> &FilesClient {
        &self.connection.calls
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // The end of the connection closes everything.
        if !self.may_be_open || Rc::strong_count(&self.connection) == 1 {
            return;
        }
        let (connection, id) = (self.connection.clone(), self.id);
        let mut close = Box::pin(async move { _ = connection.calls.close(id).await });
        // The first poll sends it, so that it comes before this task's next call.
        if close.as_mut().now_or_never().is_none() {
            rel4::spawn(close);
        }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}
