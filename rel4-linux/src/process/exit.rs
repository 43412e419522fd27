//! The end of a thread, and of its process with the last one.

use super::futex::Key;
use super::table::{self, table};
use super::task::Task;
use super::{INIT, Process, signals};
use crate::abi::*;
use crate::base::wait::ALL_EVENTS;
use alloc::rc::Rc;
use core::iter;

/// As on Linux, so that a list with a loop ends.
const MAX_ROBUST_LOCKS: usize = 2048;

impl Task {
    /// Marks a robust mutex that it holds as abandoned.
    fn abandon_lock(&self, address: usize) -> Result<()> {
        let is_own = |word: u32| word & FUTEX_TID_MASK == self.id.get();
        let abandon = |word| is_own(word).then_some(word & FUTEX_WAITERS | FUTEX_OWNER_DIED);
        let word = self.user.update_word(address, abandon)?;
        // With a word of 0 it may have ended between its unlock and the wake.
        if word == 0 || (is_own(word) && word & FUTEX_WAITERS != 0) {
            Key::new(self, address, false)?.wake(1, u32::MAX);
        }
        Ok(())
    }

    fn abandon_locks(&self, head: usize) -> Result<()> {
        let [mut next, offset, unlisted] = self.user.read::<[usize; 3]>(head)?;
        // The lowest bit marks a mutex with priority inheritance.
        let word = |entry: usize| (entry & !1).wrapping_add(offset);
        for _ in 0..MAX_ROBUST_LOCKS {
            if next == head {
                break;
            }
            let entry = next;
            next = self.user.read(entry & !1)?;
            self.abandon_lock(word(entry))?;
        }
        match unlisted {
            0 => Ok(()),
            _ => self.abandon_lock(word(unlisted)),
        }
    }

    /// Tells those that share its memory that it is leaving that, by an exit or an exec.
    pub async fn leave_memory(&self) {
        if let head @ 1.. = self.robust_list.take() {
            _ = self.user.with_pages(|| self.abandon_locks(head)).await;
        }
        if let address @ 1.. = self.clear_address.take()
            && (self
                .user
                .with_pages(|| self.user.update_word(address, |_| Some(0)))
                .await)
                .is_ok()
        {
            _ = Key::new(self, address, false).map(|key| key.wake(1, u32::MAX));
        }
        self.process.pages();
        self.vfork.take();
    }

    /// Takes it out of its process.
    pub fn remove(&self) {
        let process = &self.process;
        table().by_token.borrow_mut().remove(self.token);
        table().tasks.borrow_mut().remove(&self.id.get());
        (process.tasks.borrow_mut()).retain(|task| task.token != self.token);
        process.ended_time.update(|time| time + self.cpu_time());
        self.files.take();
        if process.has_ended() {
            process
                .status
                .update(|first| first.or(Some(process.leader_status.get())));
            process.finish();
        } else {
            process.pass_signals_on();
            process.changed.notify(ALL_EVENTS);
        }
    }
}

impl Process {
    fn finish(self: &Rc<Self>) {
        self.timers.take();
        self.program.take();
        self.terminal.take();
        self.pending.discard(u64::MAX);
        let parent_of = |process: &Rc<Self>| table::process(process.parent.get()).ok();
        let mut above = iter::successors(parent_of(self), parent_of);
        let heir = above.find(|process| process.adopts_orphans.get());
        for child in self.children.take() {
            child.parent.set(heir.as_ref().map_or(INIT, |heir| heir.id));
            child.exit_signal.set(SIGCHLD);
            heir.as_ref()
                .inspect(|heir| heir.children.borrow_mut().push(child.clone()));
            if child.has_ended() {
                child.report_end();
                continue;
            }
            if let signal @ 1.. = child.death_signal.get() {
                child.signal(signal);
            }
            // Nobody is left to continue it.
            if child.is_stopped.get()
                && child.group != self.group
                && table::is_orphaned(child.group.get())
            {
                signals::signal_group(child.group.get(), SIGHUP);
                signals::signal_group(child.group.get(), SIGCONT);
            }
        }
        self.report_end();
    }

    fn report_end(&self) {
        let status = self.status.get().expect("the process has ended");
        let Ok(parent) = table::process(self.parent.get()) else {
            self.on_exit.take().map(|waiter| waiter.send(status));
            return self.reap();
        };
        if let signal @ 1..=MAX_SIGNAL = self.exit_signal.get() {
            _ = parent.send(None, self.child_info(signal, status));
        }
        let action = parent.action(SIGCHLD);
        if action.handler == IGNORE_HANDLER || action.flags & u64::from(SA_NOCLDWAIT) != 0 {
            self.reap();
        }
        parent.changed.notify(ALL_EVENTS);
    }

    /// Forgets a process that has ended.
    pub fn reap(&self) {
        if let Ok(parent) = table::process(self.parent.get()) {
            parent
                .children
                .borrow_mut()
                .retain(|child| child.id != self.id);
        }
        table().processes.borrow_mut().remove(&self.id);
    }
}
