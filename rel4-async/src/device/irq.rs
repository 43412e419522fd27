//! Awaiting an interrupt.

use crate::Result;
use crate::base::task::budget_failure;
use crate::base::thread;
use crate::cap::{IrqHandler, Notification, Rights, process};
use crate::memory::Typed;
use crate::reactor::{self, vectors::Claim};

/// An interrupt source, delivered to the thread that made this. With the `Aia` backend it comes
/// straight from the device, with no kernel entry.
pub struct Irq {
    handler: IrqHandler,
    /// What the kernel signals, unless the source is routed.
    badged: Option<Typed<Notification>>,
    needs_ack: bool,
    claim: Claim,
}

impl Irq {
    /// Starts to receive the source, until this is dropped.
    pub async fn new(handler: IrqHandler) -> Result<Self> {
        let reactor = reactor::current();
        let mut irq = Self {
            handler,
            badged: None,
            needs_ack: false,
            claim: budget_failure(reactor.vectors.claim()).await?,
        };
        if reactor.receiver.backend().routes_devices() {
            handler
                .irq_handler_route(
                    process::tcb_of(thread::current()),
                    irq.claim.vector.number(),
                )
                .await?;
        } else {
            let badged = irq.badged.insert(
                Typed::mint(
                    process::bound_notification(),
                    Rights::WRITE,
                    irq.claim.vector.bit(),
                )
                .await?,
            );
            handler.irq_handler_set_notification(**badged).await?;
        }
        // An earlier owner may have left the source masked, or its wire high.
        handler.irq_handler_ack().await?;
        Ok(irq)
    }

    /// Acknowledges the last interrupt, and waits for the next. It may return without cause.
    ///
    /// Serve the device until its status is clear before waiting again: a wire that never falls
    /// may not interrupt twice.
    ///
    /// # Dropping the future
    /// No interrupt is lost: the next wait gets it.
    pub async fn wait(&mut self) -> Result<()> {
        if core::mem::take(&mut self.needs_ack) {
            budget_failure(self.handler.irq_handler_ack_blocking()).await?;
        }
        self.claim.wait(&"an interrupt").await;
        self.needs_ack = self.badged.is_some();
        Ok(())
    }
}

impl Drop for Irq {
    fn drop(&mut self) {
        _ = self.handler.irq_handler_clear_blocking();
    }
}
