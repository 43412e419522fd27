//! Timers on stock seL4, which has none for user programs: the platform's Goldfish RTC interrupts
//! the broker, and the broker signals the threads whose deadlines have come.

use super::{Broker, Reply};
use crate::base::clock;
use crate::cap::{IrqHandler, Notification, Rights, process};
use crate::device::{self, Mmio};
use crate::memory::Typed;
use crate::protocol::{Id, Refusal};
use crate::reactor::vectors;
use crate::{Error, Result};
use rel4_sys::extension::NO_DEADLINE;
use rel4_sys::hardware::rtc::{ALARM_HIGH, ALARM_LOW, CLEAR_INTERRUPT, COMPATIBLE, IRQ_ENABLED};
use rel4_sys::trap;

/// Later alarms are set in steps, so that the RTC's signed nanoseconds cannot overflow.
const LONGEST_TICKS: u64 = 1 << 40;

pub struct Rtc {
    registers: Mmio,
    handler: IrqHandler,
    _badged: Typed<Notification>,
}

impl Rtc {
    pub async fn new() -> Result<Self> {
        let found = device::find(COMPATIBLE)?
            .into_iter()
            .find_map(|rtc| Some((rtc.address, rtc.irq?)));
        let (address, irq) = found.ok_or(Error::NotFound("RTC"))?;
        let (registers, handler) = (
            Mmio::map(device::frame(address)?).await?,
            device::irq_handler(irq)?,
        );
        let badged = Typed::mint(
            process::bound_notification(),
            Rights::WRITE,
            vectors::BROKER.bit(),
        )
        .await?;
        handler.irq_handler_set_notification(*badged).await?;
        registers.write(IRQ_ENABLED, 1);
        Ok(Self {
            registers,
            handler,
            _badged: badged,
        })
    }

    fn interrupt_in(&self, ticks: u64) {
        let alarm = device::rtc::read(&self.registers) + clock::nanos_in(ticks.min(LONGEST_TICKS));
        // Writing the low half sets the alarm.
        self.registers.write(ALARM_HIGH, (alarm >> 32) as u32);
        self.registers.write(ALARM_LOW, alarm as u32);
    }
}

impl Broker {
    pub(super) fn set_alarm(&mut self, process: u64, thread: Id, deadline: u64) -> Reply<()> {
        self.rtc.as_ref().ok_or(Refusal::Invalid)?;
        self.thread(process, thread)?.alarm = deadline;
        self.signal_due_alarms();
        Ok(())
    }

    /// The RTC and `time` drift apart, so an interrupt is only a reason to compare again.
    pub(super) fn signal_due_alarms(&mut self) {
        let Some(rtc) = &self.rtc else { return };
        rtc.registers.write(CLEAR_INTERRUPT, 1);
        _ = rtc.handler.irq_handler_ack_blocking();
        let now = trap::ticks();
        for thread in self
            .threads
            .values_mut()
            .filter(|thread| thread.alarm <= now)
        {
            thread.alarm = NO_DEADLINE;
            thread.signal();
        }
        if let Some(next) = self
            .threads
            .values()
            .map(|thread| thread.alarm)
            .min()
            .filter(|&next| next != NO_DEADLINE)
        {
            rtc.interrupt_in(next - now);
        }
    }
}
