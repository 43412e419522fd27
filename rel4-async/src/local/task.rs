//! Task-locals. A scope moves its value into a thread-local for each poll, so the executor knows
//! nothing of them.

use super::{AccessError, expect, thread};
use crate::base::OnDrop;
use core::cell::RefCell;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::{fmt, mem};

/// Declares statics that have a value within a future, like `tokio::task_local!`.
///
/// ```no_run
/// rel4::task_local! {
///     static REQUEST: u64;
/// }
///
/// # async fn example() {
/// REQUEST.scope(7, async { assert_eq!(REQUEST.get(), 7) }).await;
/// # }
/// ```
#[macro_export]
macro_rules! task_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::task::LocalKey<$type> = $crate::task::LocalKey::__new();
    )*};
}

/// A static from [`task_local!`](crate::task_local), like `tokio::task::LocalKey`.
/// A task that is spawned within a scope does not inherit its value.
pub struct LocalKey<T: 'static>(thread::LocalKey<RefCell<Option<T>>>);

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn __new() -> Self {
        Self(thread::LocalKey::__new(RefCell::default))
    }

    /// Runs `future` with `value` as this key's. Its destructor sees the value too.
    ///
    /// # Panics
    /// If it is polled inside this key's [`with`](Self::with).
    pub fn scope<F: Future>(&'static self, value: T, future: F) -> TaskLocalFuture<T, F> {
        TaskLocalFuture {
            key: self,
            value: Some(value),
            future: Some(future),
        }
    }

    /// Calls `body` with `value` as this key's. It panics as [`scope`](Self::scope) does.
    #[track_caller]
    pub fn sync_scope<F: FnOnce() -> R, R>(&'static self, value: T, body: F) -> R {
        expect(self.enter(&mut Some(value), body))
    }

    /// Calls `body` with the value of the innermost scope.
    ///
    /// # Panics
    /// Outside a scope.
    #[track_caller]
    pub fn with<F: FnOnce(&T) -> R, R>(&'static self, body: F) -> R {
        expect(self.try_with(body))
    }

    /// Like [`with`](Self::with), but with an error in place of the panic.
    pub fn try_with<F: FnOnce(&T) -> R, R>(&'static self, body: F) -> Result<R, AccessError> {
        let output = self.0.try_with(|cell| cell.borrow().as_ref().map(body))?;
        output.ok_or(AccessError("this task-local is used outside its `scope`"))
    }

    /// A clone of the value. It panics as [`with`](Self::with) does.
    #[track_caller]
    pub fn get(&'static self) -> T
    where
        T: Clone,
    {
        self.with(T::clone)
    }

    /// Like [`get`](Self::get), but with an error in place of the panic.
    pub fn try_get(&'static self) -> Result<T, AccessError>
    where
        T: Clone,
    {
        self.try_with(T::clone)
    }

    fn enter<R>(
        &'static self,
        value: &mut Option<T>,
        body: impl FnOnce() -> R,
    ) -> Result<R, AccessError> {
        self.0.try_with(|cell| {
            let lent = |_| AccessError("a task-local's scope is entered inside its `with`");
            mem::swap(value, &mut *cell.try_borrow_mut().map_err(lent)?);
            let _leave = OnDrop(|| mem::swap(value, &mut *cell.borrow_mut()));
            Ok(body())
        })?
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pin_project_lite::pin_project! {
    /// The future of [`LocalKey::scope`].
    #[must_use = "futures do nothing unless awaited"]
    pub struct TaskLocalFuture<T: 'static, F> {
        key: &'static LocalKey<T>,
        value: Option<T>,
        #[pin]
        future: Option<F>,
    }

    impl<T: 'static, F> PinnedDrop for TaskLocalFuture<T, F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            // If the scope cannot be entered, the future is dropped outside it.
            _ = this.key.enter(this.value, || this.future.set(None));
        }
    }
}

impl<T: 'static, F: Future> Future for TaskLocalFuture<T, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let future = this.future.as_pin_mut().expect("it has not been dropped");
        expect(this.key.enter(this.value, || future.poll(task)))
    }
}
