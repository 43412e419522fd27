//! The invocations on interrupts, and signals.

use super::{IrqControl, IrqHandler, Notification, Path, Tcb, UintrControl, invocations};
use crate::syscall::{self, Invocation};
use crate::{Error, KernelError, Resource, Result};
use rel4_sys::label::Label;
use rel4_sys::trap;

impl IrqControl {
    invocations! {
        /// `seL4_IRQControl_Get`: puts the handler for source `irq` in `slot`.
        irq_control_get / irq_control_get_blocking(self, irq: usize, slot: Path) =
            self.0, IrqControlGet, [slot.root.0], [irq, slot.index, slot.depth];

        /// `seL4_IRQControl_GetTrigger`: the same, for a source that is triggered by edge or by level.
        irq_control_get_trigger / irq_control_get_trigger_blocking(self, irq: usize, edge: bool, slot: Path) =
            self.0, IrqControlGetTrigger, [slot.root.0], [irq, edge.into(), slot.index, slot.depth];
    }
}

impl IrqHandler {
    invocations! {
        /// `seL4_IRQHandler_Ack`: lets the source interrupt again.
        irq_handler_ack / irq_handler_ack_blocking(self) = self.0, IrqHandlerAck, [], [];

        /// `seL4_IRQHandler_SetNotification`: delivers the source as a signal.
        irq_handler_set_notification / irq_handler_set_notification_blocking(self, notification: Notification) =
            self.0, IrqHandlerSetNotification, [notification.0], [];

        /// `seL4_IRQHandler_Clear`: stops delivering the source.
        irq_handler_clear / irq_handler_clear_blocking(self) = self.0, IrqHandlerClear, [], [];

        /// Our extension: delivers the source straight to a vector of a thread with a guest file.
        irq_handler_route / irq_handler_route_blocking(self, thread: Tcb, vector: usize) =
            self.0, IrqHandlerRoute, [thread.0], [vector];
    }
}

impl UintrControl {
    /// Our extension: gives `thread` a guest file of its core, and puts its doorbell in `slot`.
    /// With no file free the error is [`Resource::GuestFiles`].
    pub async fn uintr_attach(self, thread: Tcb, slot: Path) -> Result<()> {
        self.uintr_attach_blocking(thread, slot)
    }

    /// The blocking twin of [`uintr_attach`](Self::uintr_attach).
    pub fn uintr_attach_blocking(self, thread: Tcb, slot: Path) -> Result<()> {
        let attach = Invocation {
            cptr: self.0,
            label: Label::UintrControlAttach,
            caps: [thread.0, slot.root.0],
            words: [slot.index, slot.depth],
        };
        match attach.trap() {
            Err(Error::Kernel(KernelError::NotEnoughMemory { .. })) => {
                Err(Error::OutOf(Resource::GuestFiles))
            }
            attached => attached.map(drop),
        }
    }
}

impl Notification {
    /// `seL4_Signal`. It never blocks.
    #[inline]
    pub fn signal(self) {
        syscall::drain();
        trap::signal(self.0);
    }

    /// `seL4_Wait`: blocks the whole thread until a signal comes, and returns the badge bits.
    #[inline]
    pub fn wait_blocking(self) -> usize {
        self.receive(true)
    }

    /// `seL4_Poll`: the badge bits signalled so far, or 0.
    #[inline]
    pub fn poll(self) -> usize {
        self.receive(false)
    }

    #[inline]
    fn receive(self, block: bool) -> usize {
        syscall::drain();
        // SAFETY: the IPC buffer is borrowed only while a message is copied.
        unsafe { trap::wait(self.0, block) }
    }
}
