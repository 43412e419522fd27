//! A client's connection, and what it has open there.

use crate::protocol::FilesClient;
use crate::{Result, SERVICE};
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
}

impl Handle {
    /// The first number of a new connection.
    pub async fn connect() -> Result<Self> {
        let connection = Rc::new(Connection {
            calls: FilesClient::connect(SERVICE).await?,
            next_id: Cell::new(1),
        });
        Ok(Self { id: 0, connection })
    }

    /// Another number on the same connection, to open something under.
    pub fn another(&self) -> Self {
        let connection = self.connection.clone();
        let id = connection.next_id.replace(connection.next_id.get() + 1);
        Self { id, connection }
    }

    pub fn calls(&self) -> &FilesClient {
        &self.connection.calls
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // The end of the connection closes everything.
        if Rc::strong_count(&self.connection) == 1 {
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
