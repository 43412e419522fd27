//! The errors of the invocations that MCS adds or changes, in both ABIs and both ways to invoke.

use crate::support::{Client, ILLEGAL, agent, tcb};
use crate::timeline::{Clock, Subject};
use alloc::rc::Rc;
use rel4::KernelError::{InvalidCapability, RangeError, TruncatedMessage};
use rel4::cap::{Capability, Endpoint, Notification, ObjectType, Rights};
use rel4::memory::{Slot, allocate, allocate_untyped};
use rel4::{Env, Result, thread};
use rel4_sys::extension::{ABI_MCS, ABI_SMP};
use rel4_sys::label::Abi;
use rel4_sys::label::Label::{self, *};
use rel4_sys::mcs::{MIN_BUDGET_MICROSECONDS, MIN_CONTEXT_BITS, max_extra_refills};
use rel4_tests::bare::{Bare, HIGH, LOW};
use rel4_tests::rig::mcs::{Budget, CONTEXT_BITS, Context, EMPTY, sched_control, set_abi, share};
use rel4_tests::rig::ring::Answer;
use rel4_tests::rig::{Agent, Message, Place, Request, Rig, Via};

const TRUNCATED: Answer = Err(TruncatedMessage);
const LEAST: usize = MIN_BUDGET_MICROSECONDS as usize;

const fn invalid(capability: usize) -> Answer {
    Err(InvalidCapability { capability })
}

struct Caller {
    agent: Rc<Agent>,
    via: Via,
}

impl Caller {
    fn invoke(&self, cptr: usize, label: Label, caps: &[usize], words: &[usize]) -> Answer {
        self.agent
            .invoke(self.via, &Request::new(cptr, label, caps, words))
    }
}

async fn with_each_caller(test: impl AsyncFn(&Caller) -> Result<()>) -> Result<()> {
    for abi in [Abi::Mcs, Abi::Smp] {
        let agent = Agent::with_abi(&Rig::new(), Place::HOME, abi).await?;
        for via in [Via::Trap, Via::Ring] {
            let agent = agent.clone();
            test(&Caller { agent, via }).await?;
        }
    }
    Ok(())
}

async fn stopped_thread() -> Result<Bare<'static>> {
    Bare::with_abi(Abi::Mcs, 0, LOW, |_| ()).await
}

#[rel4::test]
async fn both_ways_to_configure_check_their_words_and_their_capability() -> Result<()> {
    with_each_caller(async |caller| {
        let context = Context::unconfigured(CONTEXT_BITS).await?;
        let (control, valid) = (sched_control(0).await?, Budget::new(100, 1000));
        for (cptr, label, cap) in [
            (
                context.cptr(),
                SchedContextConfigureWithin,
                thread::tcb().cptr(),
            ),
            (control, SchedControlConfigureFlags, context.cptr()),
        ] {
            let configure = |budget: Budget| caller.invoke(cptr, label, &[cap], &budget.words());
            assert_eq!(caller.invoke(cptr, label, &[], &valid.words()), TRUNCATED);
            assert_eq!(
                caller.invoke(cptr, label, &[cap], &valid.words()[..4]),
                TRUNCATED
            );
            assert_eq!(
                caller.invoke(cptr, label, &[control], &valid.words()),
                invalid(1)
            );
            for (amount, period) in [
                (0, 0),
                (LEAST - 1, 1000),
                (LEAST, LEAST - 1),
                (100, usize::MAX),
                (usize::MAX, usize::MAX),
            ] {
                let answer = configure(Budget::new(amount, period));
                assert!(
                    matches!(answer, Err(RangeError { min: LEAST, .. })),
                    "{amount} in {period}: {answer:?}"
                );
            }
            assert_eq!(
                configure(Budget::new(1001, 1000)),
                Err(RangeError {
                    min: LEAST,
                    max: 1000
                })
            );
            let max = max_extra_refills(CONTEXT_BITS);
            for extra_refills in [max + 1, usize::MAX] {
                assert_eq!(
                    configure(Budget {
                        extra_refills,
                        ..valid
                    }),
                    Err(RangeError { min: 0, max })
                );
            }
            assert_eq!(
                configure(Budget {
                    extra_refills: max,
                    ..valid
                }),
                Ok(())
            );
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn the_longest_period_is_accepted_and_does_not_wrap() -> Result<()> {
    let context = Context::unconfigured(CONTEXT_BITS).await?;
    let Err(RangeError { max, .. }) = context.configure(0, Budget::new(LEAST, usize::MAX)) else {
        panic!("there is no limit");
    };
    for (amount, expected) in [(100, [0, 100]), (max - 1, [0, 1000]), (max, [0, 1000])] {
        let budget = Budget::new(amount, max);
        let (subject, _context) = Subject::bound(HIGH, budget, |own| own.spin()).await?;
        Clock::start(&[&subject]).await?.until(1000).await;
        subject.timeline.assert(&[expected]);
    }
    Ok(())
}

#[rel4::test]
async fn configure_within_needs_a_new_context_and_a_thread_that_shares() -> Result<()> {
    with_each_caller(async |caller| {
        let (new, used) = (
            Context::unconfigured(CONTEXT_BITS).await?,
            Context::new(0, Budget::FULL).await?,
        );
        let within = |context: &Context, thread: usize| {
            caller.invoke(
                context.cptr(),
                SchedContextConfigureWithin,
                &[thread],
                &Budget::FULL.words(),
            )
        };
        let (own, other) = (thread::tcb().cptr(), stopped_thread().await?);
        assert_eq!(within(&used, own), ILLEGAL);
        share(*other.tcb, EMPTY)?;
        assert_eq!(within(&new, other.tcb.cptr()), ILLEGAL);
        used.bind(*other.tcb)?;
        assert_eq!(within(&new, other.tcb.cptr()), ILLEGAL);
        assert_eq!(within(&new, own), Ok(()));
        assert_eq!(within(&new, own), ILLEGAL);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn sharing_needs_a_configured_context_or_a_thread_that_shares_one() -> Result<()> {
    with_each_caller(async |caller| {
        let (target, other) = (stopped_thread().await?, stopped_thread().await?);
        let context = Context::unconfigured(CONTEXT_BITS).await?;
        let share_with =
            |caps: &[usize]| caller.invoke(target.tcb.cptr(), TcbShareSchedContext, caps, &[]);
        assert_eq!(share_with(&[]), TRUNCATED);
        assert_eq!(share_with(&[target.faults.cptr()]), invalid(1));
        assert_eq!(share_with(&[context.cptr()]), ILLEGAL);
        context.configure(0, Budget::FULL)?;
        context.give_to(*other.tcb)?;
        assert_eq!(share_with(&[other.tcb.cptr()]), ILLEGAL);
        assert_eq!(
            caller.invoke(
                tcb(&caller.agent).cptr(),
                TcbShareSchedContext,
                &[EMPTY],
                &[]
            ),
            ILLEGAL
        );
        for source in [target.tcb.cptr(), context.cptr(), target.tcb.cptr(), EMPTY] {
            assert_eq!(share_with(&[source]), Ok(()));
        }
        assert_eq!(share_with(&[target.tcb.cptr()]), ILLEGAL);
        share(*other.tcb, thread::tcb().cptr())?;
        assert_eq!(context.take_from(*other.tcb), ILLEGAL, "sharing unbinds");
        Ok(())
    })
    .await
}

#[rel4::test]
async fn set_abi_needs_a_known_one_and_a_thread_that_is_stopped() -> Result<()> {
    with_each_caller(async |caller| {
        let target = stopped_thread().await?;
        let set = |words: &[usize]| caller.invoke(target.tcb.cptr(), TcbSetAbi, &[], words);
        assert_eq!(set(&[]), TRUNCATED);
        assert_eq!(set(&[2]), Err(RangeError { min: 0, max: 1 }));
        assert_eq!((set(&[ABI_MCS]), set(&[ABI_SMP])), (Ok(()), Ok(())));
        share(*target.tcb, EMPTY)?;
        target.tcb.tcb_resume_blocking()?;
        assert_eq!(set(&[ABI_MCS]), ILLEGAL);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_context_has_one_thread_and_one_notification() -> Result<()> {
    with_each_caller(async |caller| {
        let (first, second) = (
            Context::new(0, Budget::FULL).await?,
            Context::new(0, Budget::FULL).await?,
        );
        let threads = [stopped_thread().await?, stopped_thread().await?];
        let notifications = [allocate::<Notification>().await?, allocate().await?];
        let on = |context: &Context, label, caps: &[usize]| {
            caller.invoke(context.cptr(), label, caps, &[])
        };
        assert_eq!(
            on(&first, SchedContextBind, &[threads[0].tcb.cptr()]),
            ILLEGAL,
            "it shares"
        );
        assert_eq!(
            on(&first, SchedContextYieldTo, &[]),
            ILLEGAL,
            "it has no thread"
        );
        threads
            .iter()
            .try_for_each(|thread| share(*thread.tcb, EMPTY))?;
        for label in [SchedContextBind, SchedContextUnbindObject] {
            assert_eq!(on(&first, label, &[]), TRUNCATED);
            assert_eq!(on(&first, label, &[second.cptr()]), invalid(1));
        }
        for [one, other] in [
            threads.each_ref().map(|own| own.tcb.cptr()),
            notifications.each_ref().map(|own| own.cptr()),
        ] {
            assert_eq!(on(&first, SchedContextBind, &[one]), Ok(()));
            assert_eq!(on(&first, SchedContextBind, &[other]), ILLEGAL);
            assert_eq!(on(&second, SchedContextBind, &[one]), ILLEGAL);
            assert_eq!(on(&first, SchedContextUnbindObject, &[other]), ILLEGAL);
        }
        assert_eq!(
            on(&first, SchedContextYieldTo, &[]),
            ILLEGAL,
            "the thread is above the caller's limit"
        );
        assert_eq!(on(&first, SchedContextUnbind, &[]), Ok(()));
        assert_eq!(
            (second.bind(*threads[0].tcb), second.bind(*notifications[0])),
            (Ok(()), Ok(()))
        );
        assert_eq!(on(&first, TcbSuspend, &[]), ILLEGAL);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_blocked_thread_cannot_be_bound_to_a_context_without_budget() -> Result<()> {
    let (rig, endpoint) = (Rig::new(), allocate::<Endpoint>().await?);
    let (blocked, context) = (
        agent(&rig, HIGH).await?,
        Context::unconfigured(CONTEXT_BITS).await?,
    );
    blocked.syscall(
        rel4_sys::syscall::Syscall::Recv,
        endpoint.cptr(),
        &Message::default(),
    );
    assert_eq!(context.give_to(tcb(&blocked)), ILLEGAL);
    Ok(())
}

#[rel4::test]
async fn a_timeout_handler_is_an_endpoint_that_can_send_and_be_answered() -> Result<()> {
    with_each_caller(async |caller| {
        let target = stopped_thread().await?;
        let set =
            |caps: &[usize]| caller.invoke(target.tcb.cptr(), TcbSetTimeoutEndpoint, caps, &[]);
        assert_eq!(set(&[]), TRUNCATED);
        assert_eq!(set(&[target.tcb.cptr()]), invalid(1));
        for (rights, expected) in [
            (Rights::READ_WRITE, invalid(1)),
            (Rights::GRANT, invalid(1)),
            (Rights::WRITE | Rights::GRANT, Ok(())),
            (Rights::WRITE | Rights::GRANT_REPLY, Ok(())),
        ] {
            assert_eq!(
                set(&[Slot::copy(*target.faults, rights).await?.cptr()]),
                expected,
                "{rights:?}"
            );
        }
        assert_eq!(set(&[EMPTY]), Ok(()));
        set_abi(*target.tcb, Abi::Smp)?;
        assert_eq!(set(&[target.faults.cptr()]), ILLEGAL);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_context_has_a_least_size() -> Result<()> {
    with_each_caller(async |caller| {
        let (memory, slot) = (allocate_untyped(MIN_CONTEXT_BITS).await?, Slot::new()?);
        let kind = caller
            .agent
            .thread
            .abi()
            .object_number(ObjectType::SchedContext);
        let root = Env::get().cspace().cptr();
        let retype = |bits| {
            caller.invoke(
                memory.cptr(),
                UntypedRetype,
                &[root],
                &[kind, bits, 0, 0, slot.cptr(), 1],
            )
        };
        assert_eq!(
            retype(MIN_CONTEXT_BITS - 1),
            Err(rel4::KernelError::InvalidArgument { argument: 1 })
        );
        assert_eq!(retype(MIN_CONTEXT_BITS), Ok(()));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn set_sched_params_checks_its_context_and_its_handler() -> Result<()> {
    let (caller, target) = (
        Client::new(&Rig::new(), Budget::FULL).await?,
        stopped_thread().await?,
    );
    let (context, authority) = (Context::new(0, Budget::FULL).await?, thread::tcb().cptr());
    let on = |thread: usize, caps: &[usize]| {
        caller.invoke(
            Via::Trap,
            &Request::new(thread, TcbSetSchedParams, caps, &[0, HIGH.into()]),
        )
    };
    let set = |caps: &[usize]| on(target.tcb.cptr(), caps);
    share(*target.tcb, EMPTY)?;
    assert_eq!(set(&[authority, context.cptr()]), TRUNCATED);
    assert_eq!(set(&[authority, authority, EMPTY]), invalid(2));
    assert_eq!(set(&[authority, context.cptr(), authority]), invalid(3));
    assert_eq!(set(&[authority, caller.context.cptr(), EMPTY]), ILLEGAL);
    assert_eq!(on(tcb(&caller).cptr(), &[authority, EMPTY, EMPTY]), ILLEGAL);
    for _ in 0..2 {
        assert_eq!(set(&[authority, context.cptr(), EMPTY]), Ok(()));
    }
    assert_eq!(set(&[authority, EMPTY, EMPTY]), Ok(()));
    assert_eq!(context.take_from(*target.tcb), ILLEGAL);
    Ok(())
}
