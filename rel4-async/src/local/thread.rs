//! Thread-locals.

use super::{AccessError, expect};
use crate::base::context;
use crate::base::thread_locals::Value;
use alloc::rc::Rc;
use core::any::Any;
use core::cell::{Cell, RefCell};
use core::fmt;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const UNNUMBERED: usize = usize::MAX;

/// Declares statics of which each thread has its own value, like `std::thread_local!`.
///
/// ```
/// use core::cell::Cell;
///
/// rel4::thread_local! {
///     static CALLS: Cell<u32> = const { Cell::new(0) };
/// }
///
/// CALLS.set(CALLS.get() + 1);
/// ```
#[macro_export]
macro_rules! thread_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::thread::LocalKey<$type> =
            $crate::thread::LocalKey::__new(|| $value);
    )*};
}

/// A static from [`thread_local!`](crate::thread_local), like `std::thread::LocalKey`.
///
/// A thread makes its value at the first use, on the heap. When the thread ends it drops its tasks,
/// and then its values, newest first. [`exit`](crate::process::exit) drops none.
pub struct LocalKey<T: 'static> {
    /// The same on every thread, from the first use on any.
    number: AtomicUsize,
    initialize: fn() -> T,
}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn __new(initialize: fn() -> T) -> Self {
        Self {
            number: AtomicUsize::new(UNNUMBERED),
            initialize,
        }
    }

    /// Calls `body` with this thread's value.
    ///
    /// # Panics
    /// If the value has been dropped, or is being dropped.
    #[track_caller]
    pub fn with<F: FnOnce(&T) -> R, R>(&'static self, body: F) -> R {
        expect(self.try_with(body))
    }

    /// Like [`with`](Self::with), but with an error in place of the panic.
    pub fn try_with<F: FnOnce(&T) -> R, R>(&'static self, body: F) -> Result<R, AccessError> {
        Ok(body(&*self.value(self.initialize)?))
    }

    #[inline]
    fn value(&self, initialize: impl FnOnce() -> T) -> Result<Rc<T>, AccessError> {
        // A key without a number has no value on any thread.
        match context().thread_locals.get(self.number.load(Relaxed)) {
            Value::Live(value) => Ok(downcast(value)),
            _ => self.first_value(initialize),
        }
    }

    #[cold]
    fn first_value(&self, initialize: impl FnOnce() -> T) -> Result<Rc<T>, AccessError> {
        let (locals, number) = (&context().thread_locals, self.number());
        match locals.get(number) {
            Value::Live(value) => Ok(downcast(value)),
            Value::Unused => {
                let value = Rc::new(initialize());
                locals.insert(number, value.clone());
                Ok(value)
            }
            Value::Destroyed => Err(AccessError(
                "the thread is ending, and has dropped this thread-local",
            )),
        }
    }

    fn number(&self) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        if self.number.load(Relaxed) == UNNUMBERED {
            let fresh = NEXT.fetch_add(1, Relaxed);
            _ = (self.number).compare_exchange(UNNUMBERED, fresh, Relaxed, Relaxed);
        }
        self.number.load(Relaxed)
    }

    /// Makes `new` the first value without running the initialiser, or else passes it to `update`.
    #[track_caller]
    fn store(&self, new: T, update: impl FnOnce(&T, T)) {
        let mut new = Some(new);
        let value = expect(self.value(|| new.take().expect("it is called once")));
        if let Some(new) = new {
            update(&value, new);
        }
    }
}

#[inline]
fn downcast<T: 'static>(value: Rc<dyn Any>) -> Rc<T> {
    value.downcast().expect("each key has its own number")
}

/// These panic as [`with`](Self::with) does.
impl<T: 'static> LocalKey<Cell<T>> {
    /// Sets the value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.store(Cell::new(value), |cell, new| cell.set(new.into_inner()));
    }

    /// A copy of the value.
    #[track_caller]
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Returns the value, and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets the value, and returns the old one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

/// These panic as [`with`](Self::with) does, and as the cell does for a borrow that conflicts.
impl<T: 'static> LocalKey<RefCell<T>> {
    /// Calls `body` with the value.
    #[track_caller]
    pub fn with_borrow<F: FnOnce(&T) -> R, R>(&'static self, body: F) -> R {
        self.with(|cell| body(&cell.borrow()))
    }

    /// Calls `body` with the value, which it may change.
    #[track_caller]
    pub fn with_borrow_mut<F: FnOnce(&mut T) -> R, R>(&'static self, body: F) -> R {
        self.with(|cell| body(&mut cell.borrow_mut()))
    }

    /// Sets the value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.store(RefCell::new(value), |cell, new| {
            drop(cell.replace(new.into_inner()));
        });
    }

    /// Returns the value, and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }

    /// Sets the value, and returns the old one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}
