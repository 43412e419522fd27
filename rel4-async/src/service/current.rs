//! The call whose handler this thread is polling.
#![allow(unsafe_code)]

use crate::base::{LocalKey, Scoped};
use crate::channel::{Channel, Request};
use crate::sync::Permits;
use alloc::rc::Rc;
use core::cell::{Cell, OnceCell};
use core::future::pending;
use futures_util::future::Either;

pub enum Current<'a> {
    /// The cell gets the memory of arguments that were too short to be admitted with a charge.
    Remote(&'a Request, &'a Cell<usize>),
    /// The handler makes the permits if it waits for the call to be dropped, which closes them.
    Local(&'a OnceCell<Rc<Permits>>),
}

#[inline(always)]
fn key<'a>() -> Scoped<Current<'a>> {
    // SAFETY: the key is used only here, and nothing that is borrowed is stored through it.
    unsafe { Scoped::new(LocalKey::Handler) }
}

impl Current<'_> {
    #[inline(always)]
    pub fn enter<R>(&self, poll: impl FnOnce() -> R) -> R {
        key().enter(self, poll)
    }
}

/// The channel that the result will go through.
pub fn channel() -> Option<Rc<Channel>> {
    let channel = |current: Option<&Current>| match current? {
        Current::Remote(request, _) => Some(request.channel().clone()),
        Current::Local(_) => None,
    };
    // SAFETY: the result borrows nothing.
    unsafe { key().with(channel) }
}

/// Tells the server how much memory the handler's decoded arguments take.
pub fn note_arguments(bytes: usize) {
    let note = |current: Option<&Current>| {
        if let Some(Current::Remote(_, arguments)) = current {
            arguments.set(bytes);
        }
    };
    // SAFETY: only a number is stored.
    unsafe { key().with(note) }
}

/// Waits until the client drops the call that is being handled, for instance at a time-out, or until
/// its connection closes. The handler can then end early, and its result is discarded.
///
/// Call it in the handler. The future can be moved to another task of the thread. Outside of a
/// handler it never completes.
///
/// ```
/// use futures_util::future::select;
/// use rel4::time::{Duration, sleep};
///
/// async fn handler() {
///     let work = core::pin::pin!(sleep(Duration::from_secs(60)));
///     select(work, core::pin::pin!(rel4::service::cancelled())).await;
/// }
/// ```
pub fn cancelled() -> impl Future<Output = ()> + 'static {
    let capture = |current: Option<&Current>| {
        Some(match current? {
            Current::Remote(request, _) => Either::Left(request.cancelled()),
            Current::Local(cell) => {
                Either::Right(cell.get_or_init(|| Rc::new(Permits::new(0))).clone())
            }
        })
    };
    // SAFETY: the result borrows nothing.
    let captured = unsafe { key().with(capture) };
    async {
        match captured {
            Some(Either::Left(cancelled)) => cancelled.await,
            Some(Either::Right(permits)) => _ = permits.take(&"a call to be cancelled").await,
            None => pending().await,
        }
    }
}
