//! The invocations on interrupts, and signals.

use super::{
    Capability, IrqControl, IrqHandler, Notification, Path, SenderTable, Tcb, UintrControl,
    UintrReceiver, by_trap, invocations, receive_unless_gone,
};
use crate::syscall;
use crate::{Error, KernelError, Resource, Result};
use rel4_sys::trap;

impl IrqControl {
    invocations! {
        /// `seL4_IRQControl_Get`: puts the handler for source `irq` in `slot`.
        irq_control_get / irq_control_get_blocking(self, irq: usize, slot: Path) =
            self, IrqControlGet, [slot.root.cptr()], [irq, slot.index, slot.depth],
            uses [self, slot.root] then slot.fill();

        /// `seL4_IRQControl_GetTrigger`: the same, for a source that is triggered by edge or by level.
        irq_control_get_trigger / irq_control_get_trigger_blocking(self, irq: usize, edge: bool, slot: Path) =
            self, IrqControlGetTrigger, [slot.root.cptr()], [irq, edge.into(), slot.index, slot.depth],
            uses [self, slot.root] then slot.fill();
    }
}

impl IrqHandler {
    invocations! {
        /// `seL4_IRQHandler_Ack`: lets the source interrupt again.
        irq_handler_ack / irq_handler_ack_blocking(self) = self, IrqHandlerAck, [], [],
            uses [self];

        /// `seL4_IRQHandler_SetNotification`: delivers the source as a signal.
        irq_handler_set_notification / irq_handler_set_notification_blocking(self, notification: Notification) =
            self, IrqHandlerSetNotification, [notification.cptr()], [],
            uses [self, notification];

        /// `seL4_IRQHandler_Clear`: stops delivering the source.
        irq_handler_clear / irq_handler_clear_blocking(self) = self, IrqHandlerClear, [], [],
            uses [self];

        /// Our extension: delivers the source straight to a vector of a thread with a guest file.
        irq_handler_route / irq_handler_route_blocking(self, thread: Tcb, vector: usize) =
            self, IrqHandlerRoute, [thread.cptr()], [vector],
            uses [self, thread];
    }
}

impl UintrControl {
    /// Our extension: gives `thread` a guest file of its core, and puts its doorbell in `slot`.
    /// With no file free the error is [`Resource::GuestFiles`].
    pub async fn uintr_attach(self, thread: Tcb, slot: Path) -> Result<()> {
        by_trap(|| self.uintr_attach_blocking(thread, slot)).await
    }

    /// The blocking twin of [`uintr_attach`](Self::uintr_attach).
    pub fn uintr_attach_blocking(self, thread: Tcb, slot: Path) -> Result<()> {
        let attach = invocations!(
            @request self, UintrControlAttach, [thread.cptr(), slot.root.cptr()], [slot.index, slot.depth],
            [self, thread, slot.root] slot.fill()
        );
        match attach.trap() {
            Err(Error::Kernel(KernelError::NotEnoughMemory { .. })) => {
                Err(Error::OutOf(Resource::GuestFiles))
            }
            attached => attached.map(drop),
        }
    }

    invocations! {
        /// Our extension: lets `thread` take the interrupts of the UINTC, and send those that `table` names.
        /// With none of the controller's receivers free, the error is [`KernelError::NotEnoughMemory`].
        uintr_attach_receiver / uintr_attach_receiver_blocking(self, thread: Tcb, receiver: UintrReceiver, table: SenderTable) by Trap =
            self, UintrControlAttachReceiver, [thread.cptr(), receiver.cptr(), table.cptr()], [],
            uses [self, thread, receiver, table];
    }
}

impl SenderTable {
    invocations! {
        /// Our extension: lets an empty entry send the vector in the badge of `notification`, to the thread
        /// that this is bound to. The entry keeps a copy of the capability, and is empty once that is revoked.
        sender_table_set / sender_table_set_blocking(self, entry: u8, notification: Notification) =
            self, SenderTableSet, [notification.cptr()], [entry.into()],
            uses [self, notification];

        /// Our extension: empties an entry.
        sender_table_clear / sender_table_clear_blocking(self, entry: u8) =
            self, SenderTableClear, [], [entry.into()],
            uses [self];
    }
}

impl Notification {
    /// `seL4_Signal`. It never blocks, and does nothing if the capability is stale.
    #[inline]
    pub fn signal(self) {
        syscall::drain();
        if let Ok(_pinned) = self.key().pin() {
            trap::signal(self.cptr());
        }
    }

    /// `seL4_Wait`: blocks the whole thread until a signal comes, and returns the badge bits.
    ///
    /// # Panics
    /// If the capability is stale.
    #[inline]
    #[track_caller]
    pub fn wait_blocking(self) -> usize {
        syscall::before_blocking();
        let _pinned = super::endpoint::pin_for_receive(self.0);
        // SAFETY: the IPC buffer is borrowed only while a message is copied.
        unsafe { trap::wait(self.cptr(), true) }
    }

    /// `seL4_Poll`: the badge bits signalled so far. It is 0 if the capability is stale or revoked.
    #[inline]
    pub fn poll(self) -> usize {
        syscall::before_blocking();
        // SAFETY: the IPC buffer is borrowed only while a message is copied.
        receive_unless_gone(self.0, || unsafe { trap::wait(self.cptr(), false) }).unwrap_or(0)
    }
}
