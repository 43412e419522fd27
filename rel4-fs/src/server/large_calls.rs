//! Limits the calls that hold much more memory than their arguments, which are all that the service counts.

use alloc::rc::Rc;
use rel4::sync::{Permit, Semaphore};

/// How many of its connections can each have one such call.
const PER_PROCESS: usize = 4;

/// The right of one connection to make them.
///
/// The handlers of a connection that takes no results are not polled, and keep their permits. So each
/// connection can hold only one of its process's, and one blocked thread does not hold up the others.
#[derive(Clone)]
pub struct LargeCalls {
    connection: Rc<Semaphore>,
    process: Rc<Semaphore>,
}

impl LargeCalls {
    pub fn of_new_process() -> Self {
        Self {
            connection: Rc::new(Semaphore::new(1)),
            process: Rc::new(Semaphore::new(PER_PROCESS)),
        }
    }

    /// For another connection of the same process.
    pub fn sibling(&self) -> Self {
        Self {
            connection: Rc::new(Semaphore::new(1)),
            process: self.process.clone(),
        }
    }

    pub async fn acquire(&self) -> [Permit<'_>; 2] {
        [
            self.connection.acquire().await,
            self.process.acquire().await,
        ]
    }
}
