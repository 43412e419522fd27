//! Sending signals, and their default actions.
//!
//! A signal that ends or stops its process, or that is ignored, takes effect as it is sent. So a thread
//! is interrupted only for a handler, or for a signal that was blocked before.

use super::task::Task;
use super::{Process, table};
use crate::abi::*;
use crate::base::clock::NANOS_PER_TICK;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use alloc::rc::Rc;

const STOPS: u64 =
    signal_bit(SIGSTOP) | signal_bit(SIGTSTP) | signal_bit(SIGTTIN) | signal_bit(SIGTTOU);
const HARMLESS: u64 =
    signal_bit(SIGCHLD) | signal_bit(SIGCONT) | signal_bit(SIGURG) | signal_bit(SIGWINCH);
/// The status with which `wait` reports a continuation.
pub const CONTINUED: i32 = 0xffff;

rel4::thread_local! {
    /// Notified when any signal is left pending.
    pub static SIGNALLED: WaitQueue = WaitQueue::default();
    static DEFAULT_ACTIONS: Rc<[SigAction; MAX_SIGNAL as usize]> = Rc::new([SigAction::default(); _]);
}

pub fn default_actions() -> Rc<[SigAction; MAX_SIGNAL as usize]> {
    DEFAULT_ACTIONS.with(Rc::clone)
}

impl Process {
    #[inline]
    pub fn action(&self, signal: u32) -> SigAction {
        self.actions.borrow()[signal as usize - 1]
    }

    pub fn set_action(&self, signal: u32, action: SigAction) {
        Rc::make_mut(&mut self.actions.borrow_mut())[signal as usize - 1] = action;
        if self.ignores(signal) {
            self.discard(signal_bit(signal));
        }
    }

    /// Gives each signal that is not ignored its default action.
    pub fn reset_handlers(&self) {
        let ignored = |signal| self.action(signal).handler == IGNORE_HANDLER;
        let kept = alloc::vec::Vec::from_iter((1..=MAX_SIGNAL).filter(|&signal| ignored(signal)));
        self.actions.replace(default_actions());
        let ignore = SigAction {
            handler: IGNORE_HANDLER,
            ..SigAction::default()
        };
        kept.into_iter().for_each(|signal| {
            Rc::make_mut(&mut self.actions.borrow_mut())[signal as usize - 1] = ignore
        });
    }

    pub fn ignores(&self, signal: u32) -> bool {
        match self.action(signal).handler {
            DEFAULT_HANDLER => HARMLESS & signal_bit(signal) != 0,
            handler => handler == IGNORE_HANDLER,
        }
    }

    fn discard(&self, set: u64) {
        self.pending.discard(set);
        (self.tasks.borrow().iter()).for_each(|task| task.pending.discard(set));
    }

    fn wake_all(&self) {
        self.tasks.borrow().iter().for_each(|task| task.wake());
    }

    /// Has all its threads end. The first status holds.
    pub fn end_with(&self, status: i32) {
        self.status.update(|first| first.or(Some(status)));
        (self.tasks.borrow().iter()).for_each(|task| task.is_killed.set(true));
        self.wake_all();
    }

    /// Carries out the action of a signal, unless that is a handler. Returns whether it did.
    pub fn act_without_handler(&self, signal: u32) -> bool {
        if self.ignores(signal) {
            return true;
        }
        if self.action(signal).handler != DEFAULT_HANDLER {
            return false;
        }
        if STOPS & signal_bit(signal) == 0 {
            self.end_with(signal as i32);
        } else if (signal == SIGSTOP || !table::is_orphaned(self.group.get()))
            && !self.is_stopped.replace(true)
        {
            self.wake_all();
            self.report_change((signal as i32) << 8 | 0x7f);
        }
        true
    }

    /// Sends a signal to one of its threads, or else to any.
    pub fn send(&self, target: Option<&Task>, info: SigInfo) -> Result<()> {
        let bit = signal_bit(info.signal);
        if self.status.get().is_some() && info.signal != SIGKILL {
            return Ok(());
        }
        if info.signal == SIGCONT {
            self.discard(STOPS);
            if self.is_stopped.take() {
                self.wake_all();
                self.report_change(CONTINUED);
            }
        } else if STOPS & bit != 0 {
            self.discard(signal_bit(SIGCONT));
        }
        let tasks = self.tasks.borrow();
        let takes_it = |task: &&Task| {
            (task.mask.get() | task.awaited.get()) & bit == 0 && !task.is_killed.get()
        };
        let receiver = match target {
            Some(task) => Some(task).filter(takes_it),
            None => tasks.iter().map(|task| &**task).find(takes_it),
        };
        // A stopped process dies of nothing but SIGKILL until it is continued.
        let must_wait =
            self.is_stopped.get() && info.signal != SIGKILL && !self.ignores(info.signal);
        let acts_now = info.signal == SIGKILL || (receiver.is_some() && !must_wait);
        if acts_now && self.act_without_handler(info.signal) {
            return Ok(());
        }
        let pending = target.map_or(&self.pending, |task| &task.pending);
        pending.add(info, self.limit(RLIMIT_SIGPENDING))?;
        receiver.inspect(|task| task.wake());
        SIGNALLED.with(|queue| queue.notify(ALL_EVENTS));
        Ok(())
    }

    /// Sends a signal that no process has caused.
    pub fn signal(&self, signal: u32) {
        _ = self.send(None, SigInfo::from_kernel(signal));
    }

    /// Enforces `RLIMIT_CPU`. It is called once a second.
    pub fn check_time_limit(&self) {
        let (limit, seconds) = (
            self.limits.borrow().0[RLIMIT_CPU as usize],
            self.cpu_time() / NANOS_PER_SECOND,
        );
        if seconds >= limit.current {
            self.signal(if seconds >= limit.maximum {
                SIGKILL
            } else {
                SIGXCPU
            });
        }
    }

    /// What its parent is told of a change with this status.
    pub fn child_info(&self, signal: u32, status: i32) -> SigInfo {
        let (code, value) = match status {
            CONTINUED => (CLD_CONTINUED, SIGCONT as i32),
            _ if status & 0x7f == 0x7f => (CLD_STOPPED, status >> 8),
            _ if status & 0x7f == 0 => (CLD_EXITED, status >> 8),
            _ => (CLD_KILLED, status & 0x7f),
        };
        let sender = (self.id, self.credentials().user.real);
        let mut info = SigInfo::with_pair(signal, code as i32, sender, value as u64);
        info.fields[2] = self.cpu_time() / NANOS_PER_TICK;
        info
    }

    fn report_change(&self, status: i32) {
        self.report.set(Some(status));
        if let Ok(parent) = table::process(self.parent.get()) {
            if parent.action(SIGCHLD).flags & u64::from(SA_NOCLDSTOP) == 0 {
                _ = parent.send(None, self.child_info(SIGCHLD, status));
            }
            parent.changed.notify(ALL_EVENTS);
        }
    }

    /// Has another thread take the signals that one has blocked, or left by its end.
    pub fn pass_signals_on(&self) {
        if self.pending.set() != 0 {
            let tasks = self.tasks.borrow();
            (tasks.iter().filter(|task| task.deliverable() != 0)).for_each(|task| task.wake());
        }
    }
}

pub fn signal_group(group: u32, signal: u32) {
    (table::group(group).iter()).for_each(|process| process.signal(signal));
}

impl Task {
    pub fn set_mask(&self, mask: u64) {
        let added = mask & !self.mask.replace(mask & !UNBLOCKABLE);
        if added & self.process.pending.set() != 0 {
            self.process.pass_signals_on();
        }
    }

    /// Sets the mask until the syscall returns, or until the handler that interrupts it does.
    pub fn set_mask_for_wait(&self, mask: u64) {
        self.saved_mask
            .update(|saved| saved.or(Some(self.mask.get())));
        self.set_mask(mask);
    }

    #[inline]
    pub fn take_signal(&self, wanted: u64) -> Option<SigInfo> {
        let queues = [&self.pending, &self.process.pending];
        queues
            .into_iter()
            .find(|pending| pending.set() & wanted != 0)?
            .take(wanted)
    }

    /// Sends it a signal that it has caused itself, as with a write to a closed pipe.
    pub fn raise(&self, signal: u32) {
        _ = (self.process).send(Some(self), self.sent_info(signal, SI_USER as i32));
    }

    /// What a signal from it tells its receiver.
    pub fn sent_info(&self, signal: u32, code: i32) -> SigInfo {
        SigInfo::with_pair(
            signal,
            code,
            (self.process.id, self.credentials().user.real),
            0,
        )
    }

    /// Sends it the signal of a fault, which it can neither block nor ignore.
    pub fn force(&self, signal: u32, code: u32, address: usize) {
        let bit = signal_bit(signal);
        if self.mask.get() & bit != 0 || self.process.ignores(signal) {
            self.process.set_action(signal, SigAction::default());
            self.mask.update(|mask| mask & !bit);
        }
        _ = (self.process).send(
            Some(self),
            SigInfo::new(signal, code as i32, address as u64, 0),
        );
    }
}
