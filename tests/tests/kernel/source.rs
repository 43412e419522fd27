//! Devices that interrupt on request.

use crate::bare::{Bare, LOW, Own, call, last_core};
use crate::progress::linger;
use rel4::cap::{Capability, IrqHandler, Notification, Rights};
use rel4::device::{self, Mmio};
use rel4::memory::{Owned, Slot, allocate};
use rel4::{Env, Result};
use rel4_sys::extension::Counter;
use rel4_sys::hardware::{rtc, uart};
use rel4_sys::label::Label;

/// The devices whose wires a test can raise and lower at will.
#[derive(Clone, Copy)]
pub enum Kind {
    /// It interrupts for an alarm in the past.
    Clock,
    /// It interrupts while its transmitter is empty, if that is enabled.
    Serial,
}

pub const BADGE: usize = 1 << 50;

/// A device, whose interrupt goes to a notification of its own.
pub struct Source {
    kind: Kind,
    pub irq: usize,
    registers: Mmio,
    pub handler: IrqHandler,
    pub notification: Owned<Notification>,
    badged: Slot,
    _handler_slot: Slot,
}

impl Source {
    /// A source that is triggered by level.
    pub async fn new(kind: Kind) -> Result<Self> {
        Self::with_trigger(kind, false).await
    }

    pub async fn with_trigger(kind: Kind, edge: bool) -> Result<Self> {
        let name = match kind {
            Kind::Clock => rtc::COMPATIBLE,
            Kind::Serial => uart::COMPATIBLE,
        };
        let found = device::find(name)?[0];
        let (irq, notification) = (found.irq.expect("it has one"), allocate().await?);
        // Not the SDK's handler, which is kept for good and so would fix the trigger.
        let (control, slot) = (Env::get().irq_control()?, Slot::new()?);
        (control.irq_control_get_trigger(irq, edge, slot.path())).await?;
        let source = Self {
            kind,
            irq,
            registers: Mmio::map(device::frame(found.address)?).await?,
            handler: slot.get().expect("it was just made"),
            _handler_slot: slot,
            badged: Slot::mint(*notification, Rights::WRITE, BADGE).await?,
            notification,
        };
        source.connect()?;
        Ok(source)
    }

    pub fn connect(&self) -> Result<()> {
        let badged = self.badged.get().expect("it was minted");
        self.handler.irq_handler_set_notification_blocking(badged)
    }

    pub fn acknowledge(&self) -> Result<()> {
        self.handler.irq_handler_ack_blocking()
    }

    pub fn set_wire(&self, high: bool) {
        match self.kind {
            Kind::Clock if high => {
                self.arm();
                self.registers.write(rtc::ALARM_LOW, 0);
            }
            Kind::Clock => self.registers.write(rtc::CLEAR_INTERRUPT, 1),
            Kind::Serial => {
                let enabled = if high { uart::INTERRUPT_WHEN_EMPTY } else { 0 };
                // SAFETY: the register lies in the mapped page.
                unsafe {
                    self.registers
                        .as_ptr()
                        .add(uart::INTERRUPT_ENABLE)
                        .write_volatile(enabled)
                };
            }
        }
    }

    /// Readies the clock, and returns the address at which a 32-bit store of 0 raises its wire.
    pub fn arm(&self) -> usize {
        self.registers.write(rtc::IRQ_ENABLED, 1);
        self.registers.write(rtc::ALARM_HIGH, 0);
        self.registers.as_ptr().addr() + rtc::ALARM_LOW
    }

    /// Raises the wire from a bare thread, and returns once its core has taken the interrupt.
    pub fn raise_until_taken(&self, own: &Own) {
        let before = own.counter(Counter::Device);
        self.set_wire(true);
        while own.counter(Counter::Device) == before {}
    }

    /// Has a thread of priority [`LOW`] on the last core take one interrupt.
    pub async fn interrupt_a_thread(&self) -> Result<()> {
        let raise = |own: &Own| self.raise_until_taken(own);
        Bare::start(last_core(), LOW, raise).await?.join();
        Ok(())
    }

    /// Lowers the wire and acknowledges. Unlike the SDK's call, this works on a bare thread.
    pub fn finish(&self) {
        self.set_wire(false);
        // SAFETY: an acknowledgement changes no memory and no thread's registers.
        unsafe { call(self.handler.cptr(), Label::IrqHandlerAck as usize, &[]) };
    }

    /// Takes one interrupt, and leaves it unacknowledged with the wire low.
    pub fn interrupt(&self) {
        self.set_wire(true);
        self.expect_signal();
        self.set_wire(false);
    }

    pub fn expect_signal(&self) {
        assert_eq!(self.notification.wait_blocking(), BADGE);
    }

    pub async fn expect_silence(&self) {
        linger().await;
        assert_eq!(self.notification.poll(), 0);
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.set_wire(false);
        _ = self.handler.irq_handler_clear_blocking();
    }
}
