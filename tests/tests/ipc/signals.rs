//! Awaiting notifications, interrupts, blocking code and timers.
#![allow(unsafe_code)]

use crate::support::{idle_usage, message, pause};
use alloc::vec::Vec;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use rel4::cap::{Notification, Rights};
use rel4::device::{self, Irq, Mmio};
use rel4::ipc::{Client, Message, Server};
use rel4::memory::{self, Slot};
use rel4::sel4::AsyncNotification;
use rel4::thread::{self, Backend};
use rel4::time::{Duration, Instant, sleep, sleep_until, timeout};
use rel4::{Env, Error, Result};
use rel4_sys::hardware::uart::{self, INTERRUPT_ENABLE, INTERRUPT_WHEN_EMPTY};

#[rel4::test]
async fn a_task_awaits_a_notification(env: Env) -> Result<()> {
    let notification = memory::allocate::<Notification>().await?;
    let mut signals = AsyncNotification::new(*notification).await?;
    assert_eq!(
        timeout(Duration::from_millis(2), signals.wait()).await,
        Err(Error::TimedOut)
    );
    notification.signal();
    assert_eq!(signals.wait().await, 0);
    for badge in [1, 6, 1 << 63] {
        let slot = Slot::mint(*notification, Rights::WRITE, badge).await?;
        let badged = slot.get::<Notification>().expect("it was just minted");
        let signaller = thread::Builder::new()
            .core(env.cores() - 1)
            .spawn_blocking(move || badged.signal());
        let (bits, signaller) = join(signals.wait(), signaller).await;
        signaller?.await;
        assert_eq!(bits, badge);
    }
    assert!(signals.wait().now_or_never().is_none());
    Ok(())
}

#[rel4::test]
async fn a_notification_may_go_before_its_waiter() -> Result<()> {
    let notification = memory::allocate::<Notification>().await?;
    let mut signals = AsyncNotification::new(*notification).await?;
    drop(notification);
    memory::usage();
    // It takes the first one's slot.
    let next = memory::allocate::<Notification>().await?;
    next.signal();
    pause().await;
    assert!(signals.wait().now_or_never().is_none());
    Ok(())
}

#[rel4::test]
async fn a_signal_outlasts_its_notification() -> Result<()> {
    for earlier_signals in 0..2 {
        let notification = memory::allocate::<Notification>().await?;
        let mut signals = AsyncNotification::new(*notification).await?;
        for _ in 0..earlier_signals {
            notification.signal();
            signals.wait().await;
        }
        notification.signal();
        // On stock seL4 the helper must run.
        pause().await;
        thread::yield_now();
        drop(notification);
        pause().await;
        assert_eq!(signals.wait().await, 0);
    }
    Ok(())
}

#[rel4::test]
async fn blocking_code_does_not_hold_up_tasks() -> Result<()> {
    idle_usage().await;
    let notification = memory::allocate::<Notification>().await?;
    let badged = Slot::mint(*notification, Rights::WRITE, 9).await?;
    let blocked = *notification;
    let signal = async {
        pause().await;
        badged
            .get::<Notification>()
            .expect("it was just minted")
            .signal();
    };
    let (badge, ()) = join(
        rel4::spawn_blocking(move || blocked.wait_blocking()),
        signal,
    )
    .await;
    assert_eq!(badge?, 9);

    let before = memory::usage();
    for number in 0..20 {
        assert_eq!(rel4::spawn_blocking(move || number).await?, number);
    }
    assert_eq!(memory::usage(), before, "one helper runs them all");
    Ok(())
}

/// The console's UART, which on request interrupts whenever it has nothing to send. The RTC will not
/// do, since on stock seL4 it is the timers'.
struct Uart(Mmio);

impl Uart {
    fn interrupt(&self, enabled: bool) {
        // SAFETY: the register is a byte of the mapped page.
        unsafe {
            self.0
                .as_ptr()
                .add(INTERRUPT_ENABLE)
                .write_volatile(INTERRUPT_WHEN_EMPTY * u8::from(enabled))
        };
    }
}

#[rel4::test]
async fn a_task_awaits_an_interrupt() -> Result<()> {
    const ROUNDS: u64 = 50;
    let found = device::find(uart::COMPATIBLE)?[0];
    let uart = Uart(Mmio::map(device::frame(found.address)?).await?);
    let mut irq = Irq::new(device::irq_handler(found.irq.expect("the UART has one"))?).await?;
    let quiet = Duration::from_millis(5);
    assert_eq!(timeout(quiet, irq.wait()).await, Err(Error::TimedOut));

    let before = rel4::stats();
    for _ in 0..ROUNDS {
        uart.interrupt(true);
        irq.wait().await?;
        uart.interrupt(false);
    }
    let after = rel4::stats();
    if thread::backend() == Backend::Aia {
        let ticks = after.timer_entries - before.timer_entries;
        assert_eq!(
            after.kernel_entries - before.kernel_entries - ticks,
            1,
            "only the reading"
        );
    }
    // A wait may end without cause, but not for ever.
    while timeout(quiet, irq.wait()).await.is_ok() {}
    Ok(())
}

#[rel4::test]
async fn timers_sleep_and_are_never_early() {
    let (start, polls) = (Instant::now(), rel4::stats().polls);
    let timers = [30, 10, 20, 0].map(async |millis| {
        let deadline = start + Duration::from_millis(millis);
        sleep_until(deadline).await;
        assert!(Instant::now() >= deadline);
    });
    join_all(timers).await;
    assert!(
        rel4::stats().polls - polls < 30,
        "the thread must sleep, not poll"
    );
}

/// On stock seL4 they share the one alarm of the RTC.
#[rel4::test]
async fn a_far_deadline_does_not_delay_the_near_ones_of_any_thread(env: Env) -> Result<()> {
    let naps = async || {
        let far = timeout(Duration::MAX, async {
            for _ in 0..10 {
                sleep(Duration::from_millis(1)).await;
            }
        });
        far.await
    };
    let mut threads = Vec::new();
    for core in 0..env.cores() {
        threads.push(thread::Builder::new().core(core).spawn(naps).await?);
    }
    naps().await?;
    join_all(threads).await.into_iter().collect()
}

/// The signal for a peer on the same core waits for the thread's next sleep, which then never comes.
#[rel4::test]
async fn a_message_that_was_sent_reaches_its_server_while_the_thread_blocks() -> Result<()> {
    let received = memory::allocate::<Notification>().await?;
    let signal = *received;
    let serve = async move || {
        let server = Server::listen("blocked-client")?;
        let mut request = Message::new();
        drop(server.recv(&mut request).await);
        signal.signal();
        Result::<_>::Ok(request.label)
    };
    let server = thread::Builder::new().core(thread::core());
    let server = server.spawn(serve).await?;
    let client = Client::connect("blocked-client").await?;
    pause().await;
    client.send(&mut message(7, &[])).await?;
    // More than one turn of the executor, at whose end the message is sent.
    for _ in 0..100 {
        rel4::task::yield_now().await;
    }
    received.wait_blocking();
    assert_eq!(server.await, Ok(7));
    Ok(())
}
