//! The invocations of a scheduling context and of SchedControl.

use super::{
    DONE, Failure, ILLEGAL, Invocation, Outcome, Reply, invalid_cap, require, require_range,
};
use crate::arch::cpu;
use crate::ipc::donation;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::sched_context::SchedContext;
use crate::object::thread::{Role, Thread};
use crate::scheduler::{accounting, binding, units};
use crate::smp::Smp;
use rel4_sys::label::Label;
use rel4_sys::mcs::{ContextFlags, MAX_NESTING, MIN_BUDGET_MICROSECONDS, max_extra_refills};

pub fn invoke(
    k: &Kernel,
    call: &Invocation<'_>,
    label: Label,
    context: Ref<SchedContext>,
) -> Outcome {
    let is_callers = context.thread.get() == Some(call.caller);
    match label {
        Label::SchedContextBind => bind(k, call, context)?,
        Label::SchedContextUnbind => {
            require(!is_callers, ILLEGAL)?;
            donation::unbind_all(k, context);
        }
        Label::SchedContextUnbindObject => match call.caps::<1>()?[0].cap() {
            Cap::Thread(thread) => {
                require(context.thread.get() == Some(thread) && !is_callers, ILLEGAL)?;
                binding::unbind(k, context);
            }
            Cap::Notification { notification, .. } => {
                require(context.notification.get() == Some(notification), ILLEGAL)?;
                donation::unbind_notification(context);
            }
            _ => return Err(invalid_cap(1)),
        },
        Label::SchedContextConsumed => {
            return Ok(Reply::Word(accounting::take_consumed(k, context)));
        }
        Label::SchedContextYieldTo => {
            let thread = context.thread.get().ok_or(ILLEGAL)?;
            require(
                !is_callers && thread.priority <= call.caller.max_priority,
                ILLEGAL,
            )?;
            // For a request from a syscall buffer, no caller waits for the other thread's turn to end.
            let yielder = call.is_trap.then_some(call.caller);
            if !binding::yield_to(k, context, yielder) {
                return Ok(Reply::Word(accounting::take_consumed(k, context)));
            }
        }
        Label::SchedContextConfigureWithin => configure_within(k, call, context)?,
        Label::SchedContextCharge => {
            let [nanoseconds] = call.words()?;
            context.add_overhead(units::ticks_in_nanoseconds(nanoseconds as u64));
        }
        _ => return Err(ILLEGAL),
    }
    DONE
}

fn bind(k: &Kernel, call: &Invocation<'_>, context: Ref<SchedContext>) -> Result<(), Failure> {
    match call.caps::<1>()?[0].cap() {
        Cap::Thread(thread) => {
            require(
                may_bind(context, thread) && context.thread.get().is_none(),
                ILLEGAL,
            )?;
            binding::bind(k, context, thread);
        }
        Cap::Notification { notification, .. } => {
            let are_free =
                context.notification.get().is_none() && notification.context.get().is_none();
            require(are_free, ILLEGAL)?;
            context.notification.set(Some(notification));
            notification.context.set(Some(context));
        }
        _ => return Err(invalid_cap(1)),
    }
    Ok(())
}

/// Whether the two are free or bound to each other. As in seL4, a blocked thread needs budget to wake with.
pub fn may_bind(context: Ref<SchedContext>, thread: Ref<Thread>) -> bool {
    let are_free = context.thread.get().is_none() && thread.mcs.sched_context.get().is_none();
    (are_free || context.thread.get() == Some(thread))
        && (!thread.is_blocked() || binding::is_released(context))
}

/// `SchedControl_ConfigureFlags`.
pub fn configure(k: &Kernel, call: &Invocation<'_>, core: u8) -> Outcome {
    let [target] = call.caps()?;
    Settings::decode(call, target.cap())?.apply(k, core);
    DONE
}

fn configure_within(
    k: &Kernel,
    call: &Invocation<'_>,
    context: Ref<SchedContext>,
) -> Result<(), Failure> {
    call.caps::<1>()?;
    let settings = Settings::decode(call, call.slot.cap())?;
    let source = call.thread_argument()?.slot(Role::SharedContext);
    let outer = source.cap().sched_context().ok_or(ILLEGAL)?;
    // No context lies within one that has not been configured, so there can be no cycle.
    require(
        !context.is_configured() && outer.depth() + 1 < MAX_NESTING,
        ILLEGAL,
    )?;
    context.nest_in(outer, source);
    settings.apply(k, outer.core.get());
    Ok(())
}

/// What configuring a context sets. The times are in ticks.
pub struct Settings {
    pub target: Cap,
    pub budget: u64,
    pub period: u64,
    pub extra_refills: usize,
    pub badge: usize,
    pub flags: ContextFlags,
}

impl Settings {
    fn decode(call: &Invocation<'_>, target: Cap) -> Result<Self, Failure> {
        let [budget, period, extra_refills, badge, flags] = call.words()?;
        let (least, most) = (
            MIN_BUDGET_MICROSECONDS as usize,
            units::max_period() as usize,
        );
        require_range(budget, least, most)?;
        require_range(period, least, most)?;
        require_range(budget, least, period)?;
        let Cap::SchedContext { bits, .. } = target else {
            return Err(invalid_cap(1));
        };
        require_range(extra_refills, 0, max_extra_refills(bits.into()))?;
        Ok(Self {
            target,
            budget: units::ticks(budget as u64),
            period: units::ticks(period as u64),
            extra_refills,
            badge,
            flags: ContextFlags::from_bits_truncate(flags),
        })
    }

    pub fn apply(self, k: &Kernel, core: u8) {
        let (Some(context), Some(refills)) = (
            self.target.sched_context(),
            self.target.new_refills(self.extra_refills),
        ) else {
            unreachable!("the target is a scheduling context");
        };
        accounting::stop(k, context);
        let (now, has_moved) = (cpu::now(), context.core.replace(core) != core);
        let is_in_use = context
            .thread
            .get()
            .is_some_and(|thread| thread.is_runnable());
        if self.budget == self.period && context.depth() == 0 {
            refills.set(self.budget, 0, 0, self.budget);
        } else if is_in_use && context.is_configured() && !has_moved {
            // A running thread gets no more in this period than it had left.
            let (due, left) = (context.refills().due().max(now), context.refills().left());
            refills.set(
                self.budget,
                self.period,
                due,
                left.max(units::least_budget()),
            );
        } else {
            refills.set(self.budget, self.period, now, self.budget);
        }
        context.badge.set(self.badge);
        context
            .is_sporadic
            .set(self.flags.contains(ContextFlags::SPORADIC));
        let signals = self.flags.contains(ContextFlags::SIGNAL_OVERRUN) && k.options().extensions;
        context.signals_overrun.set(signals);
        binding::update_thread(k, context);
    }
}
