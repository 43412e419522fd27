//! Sources that are triggered by edge: one signal for each rise of the wire.

use crate::source::{Kind, Source};
use rel4::{Result, device};

/// `None`, and the test is skipped, on a PLIC, which has no setting for the trigger.
async fn edge_source() -> Result<Option<Source>> {
    if device::find("riscv,aplic")?.is_empty() {
        rel4::testing::skip("needs an APLIC");
        return Ok(None);
    }
    Source::with_trigger(Kind::Clock, true).await.map(Some)
}

/// A write to `sourcecfg` may make a high wire pending, so an acknowledgement must not write it.
#[rel4::test]
async fn a_wire_that_stays_high_signals_once() -> Result<()> {
    let Some(source) = edge_source().await? else {
        return Ok(());
    };
    for _ in 0..3 {
        source.set_wire(true);
        source.expect_signal();
        source.acknowledge()?;
        source.expect_silence().await;
        source.set_wire(false);
    }
    Ok(())
}

/// Sends a pulse while the source is masked, and checks that it outlasts `meanwhile`.
async fn check_masked_pulse(meanwhile: impl Fn(&Source) -> Result<()>) -> Result<()> {
    let Some(source) = edge_source().await? else {
        return Ok(());
    };
    source.interrupt();
    source.set_wire(true);
    source.set_wire(false);
    meanwhile(&source)?;
    source.expect_silence().await;
    source.acknowledge()?;
    source.expect_signal();
    source.acknowledge()?;
    source.expect_silence().await;
    Ok(())
}

#[rel4::test]
async fn a_pulse_while_masked_comes_with_the_acknowledgement() -> Result<()> {
    check_masked_pulse(|_| Ok(())).await
}

#[rel4::test]
async fn a_pulse_while_masked_outlasts_set_notification() -> Result<()> {
    check_masked_pulse(Source::connect).await
}

#[rel4::test]
async fn a_new_handler_gets_no_pulse_of_the_one_before() -> Result<()> {
    let Some(source) = edge_source().await? else {
        return Ok(());
    };
    source.interrupt();
    source.set_wire(true);
    drop(source);
    let source = Source::with_trigger(Kind::Clock, true).await?;
    source.expect_silence().await;
    Ok(())
}
