//! A thread whose syscalls and faults go to a task.

use super::receiver::{Answer, Event, Receiver, Sender, State};
use super::space::Space;
use crate::Result;
use crate::base::copy::copy_often_aligned;
use crate::cap::{Capability, Endpoint, INITIAL_TCB, OWN_CNODE, Rights, Spaces, Tcb};
use crate::memory::{self, Owned, Slot, Typed};
use crate::sync::WakerCell;
use crate::syscall::{Invocation, blocking, direct};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::mem::ManuallyDrop;
use core::task::{Context, Poll};
use rel4_sys::extension::foreign::{CONTEXT_START, CONTEXT_WORDS};
use rel4_sys::label::Label;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most threads that are kept for later ones.
const MAX_SPARE: usize = 16;

/// All of a thread's registers.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Registers {
    /// The pc, and `x1` to `x31`.
    pub integer: [usize; 32],
    /// `f0` to `f31`.
    pub float: [u64; 32],
    /// `fcsr`.
    pub float_status: usize,
}

const _: () = assert!(size_of::<Registers>() == CONTEXT_WORDS * size_of::<usize>());

/// Where ReadContext and WriteContext have the registers.
///
/// # Safety
/// As for [`direct::ipc_buffer`].
unsafe fn context_words() -> *mut u8 {
    // SAFETY: the caller's promise is the same.
    unsafe { direct::ipc_buffer() }.words[CONTEXT_START..]
        .as_mut_ptr()
        .cast()
}

/// A thread's kernel objects.
struct Objects {
    tcb: Owned<Tcb>,
    faults: Typed<Endpoint>,
    badge: usize,
    sender: Rc<Sender>,
    core: Cell<usize>,
}

/// Makes threads, and keeps some that have ended.
pub struct Threads {
    pub receiver: Receiver,
    core: usize,
    priority: u8,
    spare: RefCell<Vec<Objects>>,
}

impl Threads {
    pub fn new(receiver: Receiver, core: usize, priority: u8) -> Self {
        Self {
            receiver,
            core,
            priority,
            spare: RefCell::default(),
        }
    }

    pub fn take(&'static self, token: usize, space: &Space) -> Result<Thread> {
        let spare = self.spare.borrow_mut().pop();
        let objects = spare.map_or_else(|| self.make(), Ok)?;
        objects.sender.token.set(token);
        let thread = Thread {
            objects: ManuallyDrop::new(objects),
            threads: self,
            space: Cell::new(None),
        };
        thread.set_core(self.core)?;
        thread.set_space(space);
        Ok(thread)
    }

    fn make(&self) -> Result<Objects> {
        let tcb = blocking(memory::allocate::<Tcb>())?;
        // SAFETY: the thread is new, and only loses the ability to use capabilities.
        unsafe { Invocation::new(tcb.cptr(), Label::TcbSetForeign, [], []) }.trap()?;
        tcb.tcb_set_priority_blocking(INITIAL_TCB, self.priority)?;
        crate::thread::set_time(*tcb, None)?;
        let sender = Rc::new(Sender {
            token: Cell::new(0),
            state: Cell::new(State::Stopped),
            event: Cell::new(None),
            words: Cell::default(),
            task: WakerCell::new(),
            reply_slot: Slot::private()?,
        });
        let (endpoint, senders) = (*self.receiver.endpoint, &self.receiver.senders);
        let badge = senders.borrow().vacant_key();
        let rights = Rights::WRITE | Rights::GRANT_REPLY;
        let faults = blocking(Typed::mint(endpoint, rights, badge))?;
        senders.borrow_mut().insert(sender.clone());
        Ok(Objects {
            tcb,
            faults,
            badge,
            sender,
            core: Cell::new(self.core),
        })
    }
}

/// A foreign thread, from [`Host::thread`](super::Host::thread). Dropping it ends it.
///
/// It *runs*, or *waits*: at first, after an [`Event`] and after [`stop`](Self::stop).
pub struct Thread {
    objects: ManuallyDrop<Objects>,
    threads: &'static Threads,
    space: Cell<Option<Rc<()>>>,
}

impl Thread {
    /// Gives its next event. The thread then waits.
    #[inline]
    pub fn poll_event(&self, task: &mut Context) -> Poll<Event> {
        let sender = &self.objects.sender;
        if let Some(event) = sender.event.take() {
            return Poll::Ready(event);
        }
        sender.task.register(task.waker(), &"a foreign thread");
        Poll::Pending
    }

    /// Lets it go on after its syscall, with `result` in `a0`.
    ///
    /// # Panics
    /// If it does not wait after an event.
    #[inline]
    pub fn finish_syscall(&self, result: usize) {
        let sender = &self.objects.sender;
        (self.threads.receiver).answer(sender, Answer::of_syscall(sender.words.get(), result));
    }

    /// Lets it go on with its registers as they are, so that it repeats the instruction of an event.
    #[inline]
    pub fn resume(&self) {
        let sender = &self.objects.sender;
        match sender.state.get() {
            State::Running => {}
            State::Stopped => {
                sender.state.set(State::Running);
                self.invoke(Label::TcbResume, []);
            }
            _ => self.threads.receiver.answer(sender, Answer::REPEAT),
        }
    }

    /// Makes it wait. An event that has not been taken happens again when it goes on.
    pub fn stop(&self) {
        let (receiver, sender) = (&self.threads.receiver, &self.objects.sender);
        if sender.state.get() != State::Stopped {
            receiver.send_answer();
            self.invoke(Label::TcbSuspend, []);
            receiver.cancel(sender);
        }
    }

    /// Copies the registers of a thread that waits. After a syscall, the pc is at the `ecall`.
    pub fn read_registers(&self, registers: &mut Registers) {
        self.invoke(Label::TcbReadContext, []);
        // SAFETY: the IPC buffer has that many words there, and is used only for this copy.
        unsafe {
            copy_often_aligned(
                context_words(),
                registers.as_mut_bytes().as_mut_ptr(),
                size_of::<Registers>(),
            )
        }
    }

    /// The stack pointer of a thread that waits in a syscall. This takes no kernel entry.
    pub fn stack_pointer(&self) -> usize {
        self.objects.sender.words.get()[1]
    }

    /// Lets a thread that waits go on with these registers.
    pub fn resume_with(&self, registers: &Registers) {
        let state = &self.objects.sender.state;
        let is_stopped = state.get() == State::Stopped;
        // Now, since the trap would do it after the words are in the IPC buffer.
        crate::syscall::drain();
        // SAFETY: the IPC buffer has room there, and is used only for this copy.
        unsafe {
            copy_often_aligned(
                registers.as_bytes().as_ptr(),
                context_words(),
                size_of::<Registers>(),
            )
        };
        self.invoke(Label::TcbWriteContext, [is_stopped.into()]);
        match is_stopped {
            true => state.set(State::Running),
            false => self.resume(),
        }
    }

    /// Like [`resume_with`](Self::resume_with), for a thread whose last event was a syscall, if only the pc,
    /// `ra`, `sp` and `a0` to `a2` differ from its own. That is enough for a call, and saves a kernel entry.
    pub fn resume_in_call(&self, registers: &Registers) {
        let sender = &self.objects.sender;
        if sender.state.get() == State::Stopped {
            return self.resume_with(registers);
        }
        let words = [0, 2, 1, 10, 11, 12].map(|number| registers.integer[number]);
        self.threads.receiver.answer(sender, Answer::of_call(words));
    }

    /// Moves a thread that waits to another address space. Once that is dropped, each instruction faults.
    pub fn set_space(&self, space: &Space) {
        let spaces = Spaces {
            fault_endpoint: self.objects.faults.cptr(),
            cspace: OWN_CNODE,
            cspace_guard: 0,
            vspace: space.root(),
        };
        // SAFETY: the SDK does not run the thread. It is foreign, so it cannot use the CSpace.
        let set = unsafe { self.objects.tcb.tcb_set_space_blocking(spaces) };
        set.expect("the spaces are valid");
        self.space.set(Some(space.user()));
    }

    /// The core that it runs on. At first that is the host's.
    pub fn core(&self) -> usize {
        self.objects.core.get()
    }

    /// Moves it to another core. Its events still go to the host's.
    pub fn set_core(&self, core: usize) -> Result<()> {
        if core != self.core() {
            self.objects.tcb.tcb_set_affinity_blocking(core)?;
            self.objects.core.set(core);
        }
        Ok(())
    }

    /// Makes its core fetch the code that has been written so far. It is queued like a change to a space.
    pub fn sync_instructions(&self) {
        // SAFETY: a fence changes no state.
        unsafe { Invocation::new(self.objects.tcb.cptr(), Label::TcbSyncInstructions, [], []) }
            .queue();
    }

    #[inline(always)]
    fn invoke<const WORDS: usize>(&self, label: Label, words: [usize; WORDS]) {
        // SAFETY: the thread runs only in a `Space`, whose pages this process never borrows.
        let invocation = unsafe { Invocation::new(self.objects.tcb.cptr(), label, [], words) };
        invocation.trap().expect("the thread exists");
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.stop();
        // SAFETY: the field is not used again.
        let objects = unsafe { ManuallyDrop::take(&mut self.objects) };
        objects.sender.task.take();
        let mut spare = self.threads.spare.borrow_mut();
        if spare.len() < MAX_SPARE {
            return spare.push(objects);
        }
        (self.threads.receiver.senders.borrow_mut()).remove(objects.badge);
    }
}
