//! A worker runs on its owner's time.

use crate::flood::Flood;
use crate::support::{Client, agent, give_time, tcb};
use crate::timeline::{Clock, Subject, Timeline};
use alloc::rc::Rc;
use alloc::sync::Arc;
use rel4::Result;
use rel4::cap::Capability;
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::trap::{self, Registers};
use rel4_tests::bare::{HIGH, LOW};
use rel4_tests::rig::mcs::{Budget, EMPTY, share};
use rel4_tests::rig::ring::CAPACITY;
use rel4_tests::rig::{Agent, Rig};

const BUDGET: Budget = Budget::new(200, 1000);
const END: usize = 8000;

/// How a worker is woken.
#[derive(Clone, Copy, Debug)]
enum Way {
    Run,
    /// The owner then blocks on a notification, so only the worker needs time.
    Offload,
    /// By a thread that shares the context, with the owner stopped.
    RunWorker,
}

impl Way {
    const ALL: [Self; 3] = [Self::Run, Self::Offload, Self::RunWorker];

    /// Returns the thread that wakes it for [`RunWorker`](Self::RunWorker).
    async fn prepare(owner: &Client) -> Result<Rc<Agent>> {
        let other = agent(&owner.rig, HIGH).await?;
        owner.rig.settle();
        Ok(share(tcb(&other), owner.context.cptr()).map(|()| other)?)
    }

    fn wake(self, owner: &Client, other: &Agent) -> Result<()> {
        match self {
            Self::Run => owner.begin_sleep(0, SleepFlags::RUN, NO_DEADLINE),
            Self::Offload => owner.begin_sleep(0, SleepFlags::OFFLOAD, NO_DEADLINE),
            Self::RunWorker => {
                tcb(owner).tcb_suspend_blocking()?;
                let (thread, notification) = (tcb(owner).cptr(), owner.bound.cptr());
                other.begin(Arc::new(move || {
                    trap::run_worker(thread, SleepFlags::RUN, notification);
                    Registers::default()
                }));
            }
        }
        Ok(())
    }
}

#[rel4::test]
async fn a_flood_takes_its_owners_budget_and_no_more() -> Result<()> {
    for (way, shares) in Way::ALL
        .into_iter()
        .flat_map(|way| [(way, false), (way, true)])
    {
        let owner = Client::new(&Rig::new(), BUDGET).await?;
        if shares {
            share(tcb(&owner), owner.context.cptr())?;
        }
        let (neighbour, _flood) = (
            Subject::new(LOW - 1, Timeline::spin).await?,
            Flood::submit(&owner).await?,
        );
        let other = Way::prepare(&owner).await?;
        let clock = Clock::start(&[&neighbour]).await?;
        way.wake(&owner, &other)?;
        clock.until(END).await;
        let (left, consumed) = (neighbour.timeline.total(0, END), owner.context.consumed());
        let answered = owner.answers().len();
        tcb(&owner).tcb_suspend_blocking()?;
        assert!(
            (1..CAPACITY).contains(&answered),
            "{way:?}: {answered} answers"
        );
        for (time, expected) in [(left, END * 4 / 5), (consumed, END / 5)] {
            assert!(
                time.abs_diff(expected) <= END / 100,
                "{way:?}, {shares}: {left} left, {consumed} consumed"
            );
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_worker_waits_while_its_owner_has_no_time() -> Result<()> {
    for way in Way::ALL {
        let owner = Client::new(&Rig::new(), BUDGET).await?;
        let _flood = Flood::submit(&owner).await?;
        let other = Way::prepare(&owner).await?;
        let clock = Clock::start(&[]).await?;
        way.wake(&owner, &other)?;
        clock.until(100).await;
        share(tcb(&owner), EMPTY)?;
        let early = owner.answers().len();
        clock.until(1500).await;
        assert_eq!(owner.answers(), [], "{way:?}");
        give_time(&owner)?;
        assert_eq!(owner.answers(), [Ok(()); CAPACITY][early..], "{way:?}");
    }
    Ok(())
}
