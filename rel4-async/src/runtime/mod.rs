//! A thread's runtime: its kernel objects, and the sources that its loop drives.
#![allow(unsafe_code)]

mod attachment;

use crate::Result;
use crate::base::thread::Thread;
use crate::base::{context, facts};
use crate::cap::{Capability, Notification, Rights, Tcb, process};
use crate::channel::Channels;
use crate::ipc::{Mailbox, Registration};
use crate::memory::{self, Mapping, Owned, Typed};
use crate::operation::Operations;
use crate::reactor::{self, Reactor, ThreadWaker, vectors};
use crate::report::stall;
use crate::syscall::{Actions, Invocation, Queue};
use crate::trace::{self, Tracer};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use attachment::{File, Uintc};
use rel4_sys::extension::operation::COMPLETIONS_OFFSET;
use rel4_sys::extension::syscall_buffer::frames;
use rel4_sys::label::Label;
use uintr_rt::{Backend, Doorbell, Receiver};

/// There is no queue on stock seL4, and no mailbox for the broker itself. Each may use those before it.
type Sources = ((Option<(Queue, Operations)>, Option<Mailbox>), Channels);

/// More than a runtime allocates as it starts, apart from the main future and the queue's table.
const SMALL_BLOCKS: usize = 6 << 10;

/// The heap that a runtime needs to start. The new thread could not report that there is none.
struct StartHeap {
    actions: Option<Actions>,
    reserve: Vec<u8>,
    /// They count in the new thread's statistics, since it frees them.
    bytes: i64,
}

impl StartHeap {
    fn new(has_queue: bool, future_bytes: usize) -> Result<Self> {
        let count = &context().heap_bytes;
        let before = count.get();
        Ok(Self {
            actions: has_queue.then(Actions::new).transpose()?,
            // The allocator rounds a request up by as much as a sixteenth.
            reserve: memory::reserve_heap(SMALL_BLOCKS + future_bytes + future_bytes / 16)?,
            bytes: count.replace(before) - before,
        })
    }

    /// Makes room for the calling thread's first allocations.
    fn release(self) -> Option<Actions> {
        context().heap_bytes.update(|net| net + self.bytes);
        drop(self.reserve);
        self.actions
    }
}

/// The spawner makes these, so that it gets the errors.
pub struct Parts {
    registration: Option<Registration>,
    notification: Owned<Notification>,
    buffer: Option<Mapping>,
    uintc: Option<Uintc>,
    /// Until the runtime takes them.
    for_thread: Option<(ThreadWaker, StartHeap)>,
    backend: Backend,
}

impl Parts {
    /// Equips a thread that has not started, and makes it known to the broker if it is to `register`.
    /// It gets `Notify` if it cannot have `backend`. Its main future will have `future_bytes`.
    pub async fn new(
        thread: &Arc<Thread>,
        backend: Backend,
        register: bool,
        future_bytes: usize,
    ) -> Result<Self> {
        let tcb = process::tcb_of(thread);
        let notification = memory::allocate_for_sdk::<Notification>().await?;
        tcb.tcb_bind_notification(*notification).await?;
        let buffer = match facts::machine().extensions {
            true => Some(register_buffer(tcb).await?),
            false => None,
        };
        let is_offered = backend.exports_doorbell() && backend == facts::offered_backend();
        let (file, uintc) = match process::uintr_control().filter(|_| is_offered) {
            Some(control) if backend.uses_sender_table() => {
                (None, Uintc::attach(control, tcb).await?)
            }
            Some(control) => (File::attach(control, tcb).await?, None),
            None => (None, None),
        };
        let frame =
            (file.as_ref().map(|file| *file.frame)).or(uintc.as_ref().map(|own| *own.frame));
        let backend = frame.map_or(Backend::Notify, |_| backend);
        let badged = Typed::mint(*notification, Rights::WRITE, vectors::WAKE.bit()).await?;
        let local = Doorbell::new(badged.cptr(), vectors::WAKE);
        // SAFETY: the waker keeps the region, which holds only the doorbell that `attach` has mapped.
        let by_store = |file: &File| unsafe { local.import(backend, file.region.start()) };
        // A waker signals only a thread that sleeps, which a UINTC cannot wake.
        let doorbells = [local, file.as_ref().map_or(local, by_store)];
        let registration = match register {
            true => Some(Registration::new(*notification, frame, thread.core).await?),
            false => None,
        };
        Ok(Self {
            for_thread: Some((
                ThreadWaker::new(thread.clone(), doorbells, (badged, file)),
                StartHeap::new(buffer.is_some(), future_bytes)?,
            )),
            registration,
            notification,
            buffer,
            uintc,
            backend,
        })
    }

    /// Runs the runtime until the future of `main` is done.
    ///
    /// # Safety
    /// The calling thread is the one that the parts were made for.
    pub unsafe fn run<F: Future + 'static>(mut self, main: impl FnOnce() -> F) -> F::Output {
        // SAFETY: the caller's promise. `self` outlives the loop.
        reactor::run(|| unsafe { self.assemble() }, on_stall, main)
    }

    /// # Safety
    /// As for [`run`](Self::run). It is called once, and `self` outlives the result.
    unsafe fn assemble(&mut self) -> (Reactor, Sources) {
        let (waker, heap) = self.for_thread.take().expect("a thread has one runtime");
        let actions = heap.release();
        // SAFETY: `new` bound the notification, attached the backend and registered the buffer for
        // this thread. `self` keeps them until the loop has returned.
        let (reactor, queue) = unsafe {
            let queue = self.buffer.as_ref().zip(actions).map(|(buffer, actions)| {
                let (requests, answers) = Queue::LAYOUT.rings(buffer.address() as *mut u8);
                let completions = (buffer.address() + COMPLETIONS_OFFSET) as *const _;
                (
                    Queue::new(requests, answers, actions),
                    Operations::new(completions),
                )
            });
            let notification = self.notification.cptr();
            let mut receiver = Receiver::new(notification, facts::machine().extensions);
            if let Some(uintc) = &self.uintc {
                receiver = receiver.exporting(uintc.page.address());
            }
            (
                Reactor::new(receiver, notification, self.backend, waker),
                queue,
            )
        };
        if trace::is_on() {
            reactor.executor.observe(Box::<Tracer>::default());
        }
        let table = self.uintc.as_ref().map(|uintc| *uintc.table);
        let mailbox =
            (self.registration.take()).map(|registration| Mailbox::new(registration, table));
        (reactor, ((queue, mailbox), Channels::default()))
    }
}

fn on_stall(reactor: &Reactor, sources: &Sources) {
    if Mailbox::current().is_some_and(Mailbox::time_is_up) {
        stall::report(reactor, sources);
    }
}

pub async fn register_buffer(thread: Tcb) -> Result<Mapping> {
    let buffer = memory::map(Queue::LAYOUT.bytes()).await?;
    // SAFETY: the kernel gets copies of the frames, whose bytes are used only as the queue's rings.
    let register = unsafe {
        let words: [usize; 2 + frames(Queue::CAPACITY)] =
            core::array::from_fn(|index| match index {
                0 => Queue::CAPACITY,
                1 => vectors::ANSWERS.bit(),
                _ => buffer.frames().get(index - 2).cptr(),
            });
        Invocation::new(thread.cptr(), Label::TcbSetSyscallBuffer, [], words)
    };
    register.trap()?;
    Ok(buffer)
}
