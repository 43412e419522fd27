//! What belongs to the calling thread.
#![allow(unsafe_code)]

use super::error::Error;
use super::task::{Budget, Rel4};
use super::thread::Thread;
use super::thread_locals::ThreadLocals;
use super::{OnDrop, arch};
use alloc::sync::Arc;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr;
use rel4_executor::Executor;
use rel4_sys::message::IpcBuffer;

pub struct Context {
    pub ipc_buffer: *mut IpcBuffer,
    /// `None` on the process's first thread, which starts before there is a heap.
    pub thread: Option<&'static Arc<Thread>>,
    pub(super) executor: Cell<Option<&'static Executor<Rel4>>>,
    locals: [Cell<*const ()>; LocalKey::COUNT],
    pub(super) budget: Budget,
    /// Inside [`blocking`](crate::blocking).
    pub blocking: Cell<bool>,
    /// Inside a wake that must not be deferred.
    pub wakes_at_once: Cell<bool>,
    /// The locks that this thread holds or waits for.
    pub locks: Cell<usize>,
    pub allocations: Cell<u64>,
    pub heap_bytes: Cell<i64>,
    /// Why the heap last refused this thread, and the count of allocations then.
    pub heap_failure: Cell<Option<(u64, Error)>>,
    pub thread_locals: ThreadLocals,
}

impl Context {
    pub(super) fn new(ipc_buffer: usize, thread: Option<&'static Arc<Thread>>) -> Self {
        Self {
            ipc_buffer: ptr::with_exposed_provenance_mut(ipc_buffer),
            thread,
            executor: Cell::new(None),
            locals: [const { Cell::new(ptr::null()) }; _],
            budget: Budget::default(),
            blocking: Cell::new(false),
            wakes_at_once: Cell::new(false),
            locks: Cell::new(0),
            allocations: Cell::new(0),
            heap_bytes: Cell::new(0),
            heap_failure: Cell::new(None),
            thread_locals: ThreadLocals::default(),
        }
    }

    /// Gives the calling thread its context, for the rest of its life.
    ///
    /// # Safety
    /// `ipc_buffer` is the address of the calling thread's IPC buffer, and `body` never returns.
    pub unsafe fn enter<F: FnOnce()>(
        ipc_buffer: usize,
        thread: Option<&'static Arc<Thread>>,
        body: F,
    ) -> ! {
        let context = Self::new(ipc_buffer, thread);
        // SAFETY: this frame is never left, since `body` does not return.
        unsafe { arch::set_context_pointer(&context) };
        // Opaque, so that no read of the pointer in the body is moved above the write.
        core::hint::black_box::<fn(F)>(|body| body())(body);
        unreachable!("the thread with context {:p} returned", &context)
    }

    /// Makes `executor` the thread's.
    ///
    /// # Safety
    /// As for [`Local::set`].
    pub unsafe fn set_executor(&self, executor: &Executor<Rel4>) {
        // SAFETY: the caller takes the reference back before it dangles.
        self.executor
            .set(Some(unsafe { &*ptr::from_ref(executor) }));
    }

    /// Leaves the thread without a runtime.
    pub fn forget_runtime(&self) {
        self.executor.set(None);
        self.locals.iter().for_each(|local| local.set(ptr::null()));
    }
}

#[inline(always)]
pub fn context() -> &'static Context {
    // SAFETY: every thread starts in `Context::enter`, whose frame outlives all that it runs. A
    // context is not `Sync`, so the reference cannot leave the thread.
    unsafe { &*arch::context_pointer() }
}

/// The parts of a runtime. The layers that define them keep them here, where their types are unknown.
#[derive(Clone, Copy)]
pub enum LocalKey {
    Reactor,
    Queue,
    ActiveQueue,
    Operations,
    Channels,
    Mailbox,
    Handler,
    Handle,
}

impl LocalKey {
    const COUNT: usize = Self::Handle as usize + 1;
}

/// A thread-local reference to a part of the thread's runtime.
pub struct Local<T>(LocalKey, PhantomData<fn() -> T>);

impl<T: 'static> Local<T> {
    /// # Safety
    /// Each key is used with one type only, and that type is not `Sync`.
    pub const unsafe fn new(key: LocalKey) -> Self {
        Self(key, PhantomData)
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: only `set` has written the pointer, whose caller keeps the value alive.
        unsafe { context().locals[self.0 as usize].get().cast::<T>().as_ref() }
    }

    /// # Safety
    /// Before `value` moves or is dropped, [`Context::forget_runtime`] is called, and the thread's
    /// tasks and thread-locals are dropped. The references from `get` live only there and on the stack.
    #[inline(always)]
    pub unsafe fn set(&self, value: Option<&T>) {
        let pointer = value.map_or(ptr::null(), ptr::from_ref);
        context().locals[self.0 as usize].set(pointer.cast());
    }
}

/// A thread-local reference that lasts for one function call.
pub struct Scoped<T>(LocalKey, PhantomData<fn() -> T>);

impl<T> Scoped<T> {
    /// # Safety
    /// Each key is used with one type only, apart from its lifetimes. No borrow is stored in a value
    /// that [`with`](Self::with) has found.
    pub const unsafe fn new(key: LocalKey) -> Self {
        Self(key, PhantomData)
    }

    /// Runs `body`, during which [`with`](Self::with) finds `value`.
    #[inline(always)]
    pub fn enter<R>(&self, value: &T, body: impl FnOnce() -> R) -> R {
        let cell = &context().locals[self.0 as usize];
        let outer = cell.replace(ptr::from_ref(value).cast());
        let _restore = OnDrop(move || cell.set(outer));
        body()
    }

    /// The value of the innermost [`enter`](Self::enter) that this call is inside of.
    ///
    /// # Safety
    /// `body` keeps nothing that the value borrows.
    pub unsafe fn with<R>(&self, body: impl FnOnce(Option<&T>) -> R) -> R {
        // SAFETY: only `enter` writes the pointer, and takes it back before its borrow ends. That
        // call is further up this thread's stack, so it outlasts `body`.
        body(unsafe { context().locals[self.0 as usize].get().cast::<T>().as_ref() })
    }
}
