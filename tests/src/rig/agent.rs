//! A bare thread that makes the syscalls which the test gives it.

use super::message::{Arrival, Message};
use super::ring::{self, Answer, Request, Ring};
use super::{Place, Rig};
use crate::bare::{self, Bare, Own};
use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4::Result;
use rel4::cap::{Capability, Notification, Rights};
use rel4::memory::{Owned, Slot, allocate};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::label::{Abi, Label};
use rel4_sys::mcs::McsSyscall;
use rel4_sys::message::{MessageInfo, REGISTER_WORDS};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};
use spin::Mutex;

/// The badge of [`Agent::signal`].
pub const WAKE_BADGE: usize = 1 << 9;

/// How an agent makes an invocation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    /// By `seL4_Call`.
    Trap,
    /// In its syscall buffer, with a Sleep call that returns at once.
    Ring,
    /// The same, with a Sleep call that waits.
    Sleep,
}

impl Via {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::Trap, Self::Ring, Self::Sleep];
}

/// What an agent runs, with the registers going in and coming out.
pub type Job = Arc<dyn Fn() -> Registers + Send + Sync>;

/// What the test and the thread share.
#[derive(Default)]
struct Mailbox {
    /// The test keeps a reference too, so the thread never frees it.
    job: Mutex<Option<Job>>,
    result: Mutex<Option<Registers>>,
    finished_at: AtomicUsize,
}

impl Mailbox {
    fn serve(&self, own: &Own, start: Notification) -> ! {
        static FINISHED: AtomicUsize = AtomicUsize::new(0);
        loop {
            own.wait(start);
            let job = self.job.lock().take();
            let result = job.map(|job| job());
            self.finished_at
                .store(FINISHED.fetch_add(1, Relaxed), Relaxed);
            *self.result.lock() = result;
        }
    }
}

/// A thread with a syscall buffer and a bound notification.
///
/// It shares the test's capabilities and memory, so its syscalls must leave the SDK's alone.
pub struct Agent {
    /// The thread.
    pub thread: Bare<'static>,
    /// Its syscall buffer.
    pub ring: Ring,
    /// Its bound notification.
    pub bound: Owned<Notification>,
    /// The rig that it belongs to.
    pub rig: Rc<Rig>,
    wake: Slot,
    start: Owned<Notification>,
    mailbox: Arc<Mailbox>,
    /// The job whose result has not been taken.
    job: RefCell<Option<Job>>,
    is_in_sleep: Cell<bool>,
    signals: Cell<usize>,
    tokens: RefCell<BTreeSet<usize>>,
}

impl Agent {
    /// One that waits for its first syscall.
    pub async fn new(rig: &Rc<Rig>, place: Place) -> Result<Rc<Self>> {
        Self::with_abi(rig, place, Abi::Smp).await
    }

    /// The same with an ABI, to which it translates the syscalls and labels that it is given.
    pub async fn with_abi(rig: &Rc<Rig>, place: Place, abi: Abi) -> Result<Rc<Self>> {
        rig.add_core(place.core).await?;
        let (start, bound) = (allocate::<Notification>().await?, allocate().await?);
        let mailbox = Arc::<Mailbox>::default();
        let (shared, started_by) = (mailbox.clone(), *start);
        let serve = move |own: &Own| shared.serve(own, started_by);
        let thread = Bare::with_abi(abi, place.core, place.priority, serve).await?;
        thread.tcb.tcb_bind_notification_blocking(*bound)?;
        let ring = Ring::new(*thread.tcb).await?;
        thread.tcb.tcb_resume_blocking()?;
        Ok(Rc::new(Self {
            wake: Slot::mint(*bound, Rights::WRITE, WAKE_BADGE).await?,
            thread,
            ring,
            bound,
            rig: rig.clone(),
            start,
            mailbox,
            job: RefCell::default(),
            is_in_sleep: Cell::new(false),
            signals: Cell::new(0),
            tokens: RefCell::default(),
        }))
    }

    /// Gives it a job, and does not settle. If it is in a Sleep call, that is ended first.
    pub fn begin(&self, job: Job) {
        if self.is_asleep() {
            self.signal();
            assert!(!self.is_asleep(), "a signal did not end the sleep");
            self.signals.update(|bits| bits & !WAKE_BADGE);
        }
        let earlier = self.job.replace(Some(job.clone()));
        assert!(earlier.is_none(), "the last result was not taken");
        *self.mailbox.job.lock() = Some(job);
        trap::signal(self.start.cptr());
    }

    fn begin_trap(&self, syscall: Syscall, registers: Registers) {
        let number = self.thread.abi().syscall_number(syscall);
        self.begin_number(number.expect("its ABI has the syscall"), registers, [0; 2]);
    }

    fn begin_number(&self, number: isize, registers: Registers, further: [usize; 2]) {
        // SAFETY: tests give an agent only syscalls on their own objects, and its IPC buffer is
        // accessed only as atomics.
        self.begin(Arc::new(move || unsafe {
            bare::trap_with(number, registers, further)
        }));
    }

    /// Gives it a syscall with a message, and does not settle.
    pub fn begin_syscall(&self, syscall: Syscall, cptr: usize, message: &Message) {
        self.begin_trap(syscall, message.registers(cptr, self.thread.ipc_buffer()));
    }

    /// Has it make a syscall with a message.
    pub fn syscall(&self, syscall: Syscall, cptr: usize, message: &Message) {
        self.begin_syscall(syscall, cptr, message);
        self.rig.settle();
    }

    /// Has it make a syscall of MCS, with the addresses for `a0`, `a6` and `t0`.
    pub fn mcs_syscall(&self, syscall: McsSyscall, [a0, a6, t0]: [usize; 3], message: &Message) {
        let registers = message.registers(a0, self.thread.ipc_buffer());
        self.begin_number(syscall as isize, registers, [a6, t0]);
        self.rig.settle();
    }

    /// Takes the result of its job, if that has ended.
    pub fn result(&self) -> Option<Registers> {
        let result = self.mailbox.result.try_lock()?.take()?;
        self.job.take();
        Some(result)
    }

    /// Takes what its syscall has received, if that has returned.
    pub fn arrival(&self) -> Option<Arrival> {
        let Registers { first, info, words } = self.result()?;
        Some(Arrival::read(first, info, &words, self.thread.ipc_buffer()))
    }

    /// Has it go on after the syscall in which it was suspended, and drops the result.
    pub fn skip_syscall(&self) -> Result<()> {
        const ECALL_BYTES: usize = 4;
        let mut registers = self.thread.tcb.tcb_read_registers_blocking(false)?;
        registers.pc += ECALL_BYTES;
        // SAFETY: the thread goes on as if the syscall had returned, with any values in its results.
        unsafe { (self.thread.tcb).tcb_write_registers_blocking(true, &registers) }?;
        self.rig.settle();
        assert!(self.result().is_some(), "it was in no syscall");
        Ok(())
    }

    /// Whether its last job ended before that of another agent.
    pub fn finished_before(&self, other: &Self) -> bool {
        self.mailbox.finished_at.load(Relaxed) < other.mailbox.finished_at.load(Relaxed)
    }

    /// Gives it a Sleep call that signals `peer`, and does not settle.
    pub fn begin_sleep(&self, peer: usize, flags: SleepFlags, deadline: u64) {
        let registers = Registers {
            first: peer,
            info: MessageInfo(flags.bits()),
            words: [deadline as usize, 0, 0, 0],
        };
        self.begin_trap(Syscall::Sleep, registers);
        self.is_in_sleep.set(true);
    }

    /// Has it make a Sleep call without a deadline.
    pub fn sleep(&self, flags: SleepFlags) {
        self.begin_sleep(0, flags, NO_DEADLINE);
        self.rig.settle();
    }

    /// Whether it is in a Sleep call.
    pub fn is_asleep(&self) -> bool {
        if self.is_in_sleep.get()
            && let Some(result) = self.result()
        {
            self.is_in_sleep.set(false);
            self.signals.update(|bits| bits | result.first);
        }
        self.is_in_sleep.get()
    }

    /// Signals its bound notification with [`WAKE_BADGE`].
    pub fn signal(&self) {
        trap::signal(self.wake.cptr());
        self.rig.settle();
    }

    /// Takes the badge bits that its Sleep calls have returned.
    pub fn woken_with(&self) -> usize {
        self.is_asleep();
        self.signals.take()
    }

    /// Gives it an invocation, and does not settle.
    pub fn begin_invocation(&self, via: Via, request: &Request) {
        let request = &request.in_abi(self.thread.abi());
        if via == Via::Trap {
            let message = Message {
                label: request.label,
                words: request.words[..request.length].into(),
                caps: request.caps[..request.cap_count].into(),
            };
            return self.begin_syscall(Syscall::Call, request.cptr, &message);
        }
        let mut flags = SleepFlags::RUN;
        flags.set(SleepFlags::WAIT, via == Via::Sleep);
        self.ring.submit(request);
        self.begin_sleep(0, flags, NO_DEADLINE);
    }

    /// Has it make an invocation.
    pub fn invoke(&self, via: Via, request: &Request) -> Answer {
        self.begin_invocation(via, request);
        self.rig.settle();
        if via != Via::Trap {
            return self.ring.answer().expect("the request was answered");
        }
        let reply = self.result().expect("the invocation has returned");
        ring::decode(reply.info, |index| match index {
            ..REGISTER_WORDS => reply.words[index],
            _ => self.thread.ipc_buffer().words[index].get(),
        })
    }

    /// The request that takes its syscall buffer away.
    pub fn remove_buffer(&self) -> Request {
        let thread = self.thread.tcb.cptr();
        Request::new(thread, Label::TcbSetSyscallBuffer, &[], &[0])
    }

    /// Takes the answers in its syscall buffer.
    pub fn answers(&self) -> Vec<Answer> {
        Vec::from_iter(core::iter::from_fn(|| self.ring.answer()))
    }

    /// Takes one token, and returns whether it was set.
    pub fn take_token(&self, token: usize) -> bool {
        let mut tokens = self.tokens.borrow_mut();
        self.ring.completions().take(|token| {
            assert!(tokens.insert(token), "token {token} was set twice");
        });
        tokens.remove(&token)
    }
}

impl Drop for Agent {
    /// Checks the kernel in the state that the test has left.
    fn drop(&mut self) {
        self.rig.check();
    }
}
