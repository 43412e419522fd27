//! Async calls on a plain endpoint.

use super::Message;
use crate::Result;
use crate::base::task::budget_failure;
use crate::cap::Endpoint;
use crate::thread::{Kind, run_on_helper};

impl Endpoint {
    /// `seL4_Call` on a helper thread, while this thread's tasks go on. The reply overwrites `message`.
    ///
    /// # Dropping the future
    /// Nothing can wake a thread inside `seL4_Call`: once started, the call goes on, and its reply
    /// is dropped.
    pub async fn call(self, message: &mut Message) -> Result<()> {
        budget_failure(self.check(message)).await?;
        let mut copy = message.clone();
        let call = move || {
            self.call_blocking(&mut copy);
            copy
        };
        *message = run_on_helper(Kind::Syscall, call).await?;
        Ok(())
    }

    /// `seL4_Send` on a helper thread. Like [`call`](Self::call), it cannot be cancelled.
    pub async fn send(self, message: &Message) -> Result<()> {
        budget_failure(self.check(message)).await?;
        let copy = message.clone();
        run_on_helper(Kind::Syscall, move || self.send_blocking(&copy)).await
    }

    fn check(self, message: &Message) -> Result<()> {
        self.key().pin()?;
        message.check()
    }
}
