//! Time slices and priorities.

use crate::bare::{Bare, HIGH, LOW, last_core, wait};
use crate::progress::{Progress, until};
use alloc::vec::Vec;
use rel4::Result;
use rel4::cap::{Capability, Notification};
use rel4::memory::allocate;
use rel4_sys::trap;

#[rel4::test]
async fn equal_priorities_take_turns() -> Result<()> {
    let counts = [(); 3].map(|()| Progress::default());
    let mut threads = Vec::new();
    for count in &counts {
        threads.push(count.spinner(last_core(), LOW).await?);
    }
    for count in counts.iter().cycle().take(12) {
        count.advances().await;
    }
    Ok(())
}

#[rel4::test]
async fn a_lower_priority_gets_no_slice() -> Result<()> {
    let (low, high) = (Progress::default(), Progress::default());
    let _low = low.spinner(last_core(), LOW).await?;
    low.advances().await;
    let hog = high.spinner(last_core(), HIGH).await?;
    high.advances().await;
    low.stands_still().await;
    drop(hog);
    low.advances().await;
    Ok(())
}

#[rel4::test]
async fn a_woken_higher_priority_runs_before_the_signal_returns() -> Result<()> {
    const ROUNDS: usize = 200;
    let owner = allocate::<Notification>().await?;
    let (notification, woken, in_time) = (*owner, Progress::default(), Progress::default());
    let _listener = Bare::start(last_core(), HIGH, |_| {
        loop {
            wait(notification);
            woken.step();
        }
    })
    .await?;
    let signaller = Bare::start(last_core(), LOW, |_| {
        for round in 1..=ROUNDS {
            trap::signal(notification.cptr());
            if woken.get() == round {
                in_time.step();
            }
        }
    })
    .await?;
    signaller.join();
    assert_eq!(in_time.get(), ROUNDS);
    Ok(())
}

#[rel4::test]
async fn a_signal_preempts_a_spinner_on_any_core(env: rel4::Env) -> Result<()> {
    let owner = allocate::<Notification>().await?;
    let notification = *owner;
    for core in 0..env.cores() {
        let (low, woken) = (Progress::default(), Progress::default());
        let _low = low.spinner(core, LOW).await?;
        let _listener = Bare::start(core, HIGH, |_| {
            loop {
                wait(notification);
                woken.step();
            }
        })
        .await?;
        for round in 1..=10 {
            low.advances().await;
            notification.signal();
            until(|| woken.get() == round).await;
        }
    }
    Ok(())
}
