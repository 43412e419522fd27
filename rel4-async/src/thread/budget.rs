//! Budgets of processor time, which need the kernel with MCS.
//!
//! Every thread shares a scheduling context. That of a process's first thread is the process's time,
//! and each budget is a context within that one.
#![allow(unsafe_code)]

use crate::base::{explain, facts};
use crate::cap::{Capability, INITIAL_TCB, Notification, SchedContext, Tcb};
use crate::memory::{self, Owned};
use crate::syscall::Invocation;
use crate::{Error, KernelError, Result};
use core::time::Duration;
use rel4_sys::label::Label;
use rel4_sys::mcs::{ContextFlags, MAX_NESTING, MIN_BUDGET_MICROSECONDS, max_extra_refills};

/// Room for all the refills that the kernel keeps. With fewer, a thread that often blocks loses time.
const CONTEXT_BITS: usize = 11;

const NEEDS_MCS: Error = Error::InvalidInput(
    "a budget needs the kernel with MCS: set `abi = \"mcs\"` in [package.metadata.rel4], or pass `--abi mcs`",
);
const TOO_SHORT: &str = "a budget is at least 20 µs";
const ABOVE_PERIOD: &str = "a budget is at most its period";
const TOO_DEEP: Error = Error::InvalidInput("at most 7 budgets lie one within the other");
const _: () = assert!(
    MIN_BUDGET_MICROSECONDS == 20 && MAX_NESTING == 1 + 7,
    "the messages and the documentation say so"
);

/// At most `time` in any `period`.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub time: Duration,
    pub period: Duration,
}

impl Budget {
    /// Makes its scheduling context, within this process's. That signals `overrun` whenever it runs out.
    pub async fn context(self, overrun: Option<Notification>) -> Result<Owned<SchedContext>> {
        self.check()?;
        let context = memory::allocate_sched_context(CONTEXT_BITS).await?;
        let [time, period] = [self.time, self.period]
            .map(|duration| usize::try_from(duration.as_micros()).unwrap_or(usize::MAX));
        let flags = overrun.map_or(ContextFlags::empty(), |_| ContextFlags::SIGNAL_OVERRUN);
        let (refills, badge) = (max_extra_refills(CONTEXT_BITS), 1);
        let words = [time, period, refills, badge, flags.bits()];
        let label = Label::SchedContextConfigureWithin;
        invoke(*context, label, INITIAL_TCB, words).map_err(explain_refusal)?;
        if let Some(notification) = overrun {
            invoke(*context, Label::SchedContextBind, notification, [])?;
        }
        Ok(context)
    }

    fn check(self) -> Result<()> {
        if !facts::has_mcs() {
            Err(NEEDS_MCS)
        } else if self.time < Duration::from_micros(MIN_BUDGET_MICROSECONDS) {
            Err(self.refusal(TOO_SHORT))
        } else if self.time > self.period {
            Err(self.refusal(ABOVE_PERIOD))
        } else {
            Ok(())
        }
    }

    fn refusal(self, rule: &'static str) -> Error {
        let Self { time, period } = self;
        let details = format_args!("{rule}, and this one is {time:?} in {period:?}");
        Error::InvalidInput(explain::with_details(rule, details))
    }
}

/// The two limits that only the kernel can check.
fn explain_refusal(error: Error) -> Error {
    match error {
        Error::Kernel(KernelError::RangeError { max, .. }) => {
            let longest = Duration::from_micros(max as u64);
            Error::InvalidInput(explain::with_details(
                "a budget's period is too long",
                format_args!("a budget's period is too long: the kernel allows {longest:?}"),
            ))
        }
        Error::Kernel(KernelError::IllegalOperation) => TOO_DEEP,
        _ => error,
    }
}

/// Has a thread that the SDK owns run on `context`, or else on this process's time.
///
/// A new thread starts on the time of the one that made it, which may end first.
pub fn set_time(thread: Tcb, context: Option<&Owned<SchedContext>>) -> Result<()> {
    match context {
        Some(context) => invoke(thread, Label::TcbShareSchedContext, **context, []),
        None if facts::has_mcs() => invoke(thread, Label::TcbShareSchedContext, INITIAL_TCB, []),
        None => Ok(()),
    }
}

/// Takes `time` out of a budget, and not out of those around it. It does nothing if the context is gone.
pub fn charge(context: SchedContext, time: Duration) {
    let words = [time.as_nanos() as usize];
    // SAFETY: it changes only when threads run.
    _ = unsafe { Invocation::new(context.cptr(), Label::SchedContextCharge, [], words) }.trap();
}

fn invoke<const WORDS: usize>(
    object: impl Capability,
    label: Label,
    cap: impl Capability,
    words: [usize; WORDS],
) -> Result<()> {
    // SAFETY: the labels above change only when threads run.
    let invocation = unsafe { Invocation::new(object.cptr(), label, [cap.cptr()], words) };
    invocation.trap().map(drop)
}
