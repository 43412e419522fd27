//! Device interrupts as seL4 delivers them, on whichever controller the machine has.

use crate::bare::{Bare, HIGH, LOW, wait};
use crate::progress::{Progress, linger, until};
use rel4::cap::{IrqHandler, Notification, Rights};
use rel4::device::{self, Mmio};
use rel4::memory::{Owned, Slot, allocate};
use rel4::{Env, Error, KernelError, Result};

/// The devices whose wires a test can raise and lower at will.
#[derive(Clone, Copy)]
enum Kind {
    /// It interrupts for an alarm in the past.
    Clock,
    /// It interrupts while its transmitter is empty, if that is enabled.
    Serial,
}

const CLOCK_ALARM_LOW: usize = 0x08;
const CLOCK_ALARM_HIGH: usize = 0x0c;
const CLOCK_ENABLE: usize = 0x10;
const CLOCK_CLEAR: usize = 0x1c;
const SERIAL_ENABLE: usize = 1;
const SERIAL_TRANSMITTER_EMPTY: u8 = 2;
const BADGE: usize = 1 << 50;

/// A device, whose interrupt goes to a notification of its own.
struct Source {
    kind: Kind,
    irq: usize,
    registers: Mmio,
    handler: IrqHandler,
    notification: Owned<Notification>,
    badged: Slot,
}

impl Source {
    async fn new(kind: Kind) -> Result<Self> {
        let name = match kind {
            Kind::Clock => "google,goldfish-rtc",
            Kind::Serial => "ns16550a",
        };
        let found = device::find(name)?[0];
        let (irq, notification) = (found.irq.expect("it has one"), allocate().await?);
        let source = Self {
            kind,
            irq,
            registers: Mmio::map(device::frame(found.address)?).await?,
            handler: device::irq_handler(irq)?,
            badged: Slot::mint(*notification, Rights::WRITE, BADGE).await?,
            notification,
        };
        source.connect()?;
        source.acknowledge()?;
        Ok(source)
    }

    fn connect(&self) -> Result<()> {
        let badged = self.badged.get().expect("it was minted");
        self.handler.irq_handler_set_notification_blocking(badged)
    }

    fn acknowledge(&self) -> Result<()> {
        self.handler.irq_handler_ack_blocking()
    }

    fn set_wire(&self, high: bool) {
        match self.kind {
            Kind::Clock if high => {
                self.registers.write(CLOCK_ENABLE, 1);
                self.registers.write(CLOCK_ALARM_HIGH, 0);
                self.registers.write(CLOCK_ALARM_LOW, 0);
            }
            Kind::Clock => self.registers.write(CLOCK_CLEAR, 1),
            Kind::Serial => {
                let enabled = if high { SERIAL_TRANSMITTER_EMPTY } else { 0 };
                // SAFETY: the register lies in the mapped page.
                unsafe {
                    self.registers
                        .as_ptr()
                        .add(SERIAL_ENABLE)
                        .write_volatile(enabled)
                };
            }
        }
    }

    /// Takes one interrupt, and leaves it unacknowledged with the wire low.
    fn interrupt(&self) {
        self.set_wire(true);
        self.expect_signal();
        self.set_wire(false);
    }

    fn expect_signal(&self) {
        assert_eq!(self.notification.wait_blocking(), BADGE);
    }

    async fn expect_silence(&self) {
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

#[rel4::test]
async fn each_assertion_signals_once() -> Result<()> {
    for kind in [Kind::Clock, Kind::Serial] {
        let source = Source::new(kind).await?;
        for _ in 0..100 {
            source.interrupt();
            source.acknowledge()?;
        }
        source.expect_silence().await;
    }
    Ok(())
}

#[rel4::test]
async fn a_source_is_masked_until_it_is_acknowledged() -> Result<()> {
    let source = Source::new(Kind::Clock).await?;
    source.interrupt();
    source.set_wire(true);
    source.expect_silence().await;
    source.connect()?;
    source.expect_silence().await;
    source.acknowledge()?;
    source.expect_signal();
    Ok(())
}

#[rel4::test]
async fn a_withheld_acknowledgement_blocks_no_other_source() -> Result<()> {
    for [first, second] in [[Kind::Clock, Kind::Serial], [Kind::Serial, Kind::Clock]] {
        let (withheld, other) = (Source::new(first).await?, Source::new(second).await?);
        withheld.interrupt();
        withheld.set_wire(true);
        for _ in 0..20 {
            other.interrupt();
            other.acknowledge()?;
        }
        assert_eq!(withheld.notification.poll(), 0);
        withheld.acknowledge()?;
        withheld.expect_signal();
    }
    Ok(())
}

#[rel4::test]
async fn a_cleared_handler_is_silent_until_it_is_set_again() -> Result<()> {
    let source = Source::new(Kind::Clock).await?;
    source.handler.irq_handler_clear_blocking()?;
    source.set_wire(true);
    source.expect_silence().await;
    source.connect()?;
    source.expect_signal();
    Ok(())
}

#[rel4::test]
async fn an_interrupt_preempts_a_spinner_on_any_core(env: Env) -> Result<()> {
    for core in 0..env.cores() {
        let source = Source::new(Kind::Clock).await?;
        let (notification, low, taken) = (
            *source.notification,
            Progress::default(),
            Progress::default(),
        );
        let _low = low.spinner(core, LOW).await?;
        let driver = Bare::new(core, HIGH, |_| {
            loop {
                wait(notification);
                taken.step();
            }
        })
        .await?;
        // The source goes to the core of the thread that its notification is bound to.
        driver.tcb.tcb_bind_notification(notification).await?;
        source.connect()?;
        driver.tcb.tcb_resume().await?;
        for round in 1..=5 {
            low.advances().await;
            source.set_wire(true);
            until(|| taken.get() == round).await;
            source.set_wire(false);
            source.acknowledge()?;
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_source_has_one_handler(env: Env) -> Result<()> {
    let (source, slot) = (Source::new(Kind::Clock).await?, Slot::new()?);
    let get = |irq| {
        env.irq_control()?
            .irq_control_get_blocking(irq, slot.path())
    };
    assert_eq!(get(source.irq), Err(KernelError::RevokeFirst.into()));
    for irq in [0, 1024] {
        let error = get(irq);
        assert!(matches!(
            error,
            Err(Error::Kernel(KernelError::RangeError { min: 1, .. }))
        ));
    }
    Ok(())
}
