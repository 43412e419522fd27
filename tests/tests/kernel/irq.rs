//! Device interrupts as seL4 delivers them, on whichever controller the machine has.

use crate::bare::{Bare, HIGH, LOW, wait};
use crate::progress::{Progress, until};
use crate::source::{Kind, Source};
use rel4::memory::Slot;
use rel4::{Env, Error, KernelError, Result};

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
