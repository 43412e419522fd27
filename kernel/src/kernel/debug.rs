//! The syscalls that print, inspect and count.

use super::Kernel;
use crate::machine::{console, power};
use crate::object::cap::Cap;
use crate::object::context::register::{A0, A1};
use crate::object::reference::Ref;
use crate::object::table::ROOT_ASID;
use crate::object::thread::{NAME_BYTES, Thread};
use core::fmt;
use rel4_sys::extension::{ALL_CORES, COUNTERS};
use rel4_sys::message::MessageInfo;
use rel4_sys::syscall::Syscall;

impl Kernel {
    /// False if the syscall is not one of these.
    #[inline(never)]
    pub(super) fn debug_syscall(&self, thread: Ref<Thread>, syscall: Syscall) -> bool {
        let (context, extensions) = (&thread.context, self.options().extensions);
        let argument = context.get(A0);
        let cap = || thread.lookup(argument).map_or(Cap::Null, |slot| slot.cap());
        match syscall {
            Syscall::DebugPutChar => console::put(argument as u8),
            Syscall::DebugDumpScheduler => self.dump_scheduler(),
            Syscall::DebugHalt if is_root_task(thread) => power::exit(0),
            Syscall::DebugCapIdentify => context.set(A0, cap().kind() as usize),
            Syscall::DebugNameThread => name_thread(thread, cap()),
            Syscall::DebugSnapshot | Syscall::DebugSendIpi => {}
            Syscall::ReadCounters if extensions => self.read_counters(thread, argument),
            Syscall::ConsoleWrite if extensions => {
                console::put_packed(thread.message(), context.info().label());
            }
            Syscall::CheckInvariants if extensions && self.options().check => {
                context.set(A0, self.check_invariants())
            }
            _ => return false,
        }
        true
    }

    /// A core that does not exist has counted nothing.
    fn read_counters(&self, thread: Ref<Thread>, wanted: usize) {
        let totals = (0..COUNTERS).map(|counter| {
            self.cores()
                .filter(|core| wanted == ALL_CORES || wanted == core.index().into())
                .fold(0, |total: usize, core| {
                    total.wrapping_add(core.counters[counter].get())
                })
        });
        let length = thread.store_message(totals);
        thread.context.set(A1, MessageInfo::new(0, 0, length).0);
    }

    fn dump_scheduler(&self) {
        /// Keeps the time under the lock bounded.
        const MOST_THREADS: usize = 16;
        for core in self.cores() {
            let running = core.current.get().map(|thread| (thread, "runs"));
            let ready = core.ready.iter().map(|thread| (thread, "is ready"));
            for (thread, state) in running.into_iter().chain(ready).take(MOST_THREADS) {
                let (name, priority, core) =
                    (thread.display(), thread.priority.get(), core.index());
                console::report(format_args!(
                    "{name} {state} on core {core} at priority {priority}"
                ));
            }
        }
    }
}

fn is_root_task(thread: Ref<Thread>) -> bool {
    let space = thread.vspace().cap().space();
    space.is_some_and(|space| space.asid == ROOT_ASID)
}

fn name_thread(caller: Ref<Thread>, named: Cap) {
    if let (Cap::Thread(named), Some(buffer)) = (named, caller.send_buffer.get()) {
        let mut name = [0; NAME_BYTES];
        for (bytes, word) in name.as_chunks_mut().0.iter_mut().zip(&buffer.words) {
            *bytes = word.get().to_le_bytes();
        }
        named.name.set(name);
    }
}

impl Ref<Thread> {
    /// The thread as the console names it.
    pub fn display(self) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let name = self.name.get();
            match name.split(|&byte| byte == 0).next() {
                Some(name @ [_, ..]) => write!(f, "thread \"{}\"", name.escape_ascii()),
                _ => write!(f, "thread {self:?}"),
            }
        })
    }
}
