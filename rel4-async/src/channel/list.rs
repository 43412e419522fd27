//! A first-in, first-out list whose links are in its members, so that joining it costs a few stores.
#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::cell::Cell;
use core::marker::PhantomPinned;
use core::mem::MaybeUninit;
use core::pin::Pin;
use core::ptr::NonNull;

/// A member's part of the list. It is valid only while the member is in one.
pub struct Links {
    previous: Cell<MaybeUninit<NonNull<Links>>>,
    next: Cell<MaybeUninit<NonNull<Links>>>,
    _pinned: PhantomPinned,
}

impl Links {
    #[inline(always)]
    pub const fn new() -> Self {
        Self {
            previous: Cell::new(MaybeUninit::uninit()),
            next: Cell::new(MaybeUninit::uninit()),
            _pinned: PhantomPinned,
        }
    }

    /// # Safety
    /// It is in a list, which still exists.
    #[inline(always)]
    pub unsafe fn leave(&self) {
        // SAFETY: a member's links are set, to other members or to the list's own.
        unsafe {
            connect(
                self.previous.get().assume_init(),
                self.next.get().assume_init(),
            )
        };
    }
}

/// # Safety
/// Both are alive.
#[inline(always)]
unsafe fn connect(first: NonNull<Links>, second: NonNull<Links>) {
    // SAFETY: the caller's promise.
    unsafe {
        first.as_ref().next.set(MaybeUninit::new(second));
        second.as_ref().previous.set(MaybeUninit::new(first));
    }
}

/// It is a circle through links of its own, so a member can leave without knowing the list.
pub struct List(Pin<Box<Links>>);

impl List {
    pub fn new() -> Self {
        let list = Self(Box::pin(Links::new()));
        // SAFETY: the list's own links are alive.
        unsafe { connect(list.ends(), list.ends()) };
        list
    }

    #[inline(always)]
    fn ends(&self) -> NonNull<Links> {
        NonNull::from_ref(&self.0)
    }

    /// # Safety
    /// The member is in no list. It stays in place until it is popped or has left.
    #[inline(always)]
    pub unsafe fn push(&self, member: NonNull<Links>) {
        // SAFETY: the list's own links are always set, and they and the members are alive.
        unsafe {
            connect(self.0.previous.get().assume_init(), member);
            connect(member, self.ends());
        }
    }

    /// Takes out the oldest member, and returns the pointer that it was pushed with.
    #[inline(always)]
    pub fn pop(&self) -> Option<NonNull<Links>> {
        // SAFETY: the list's own links are always set, and its members are alive.
        unsafe {
            let first =
                Some(self.0.next.get().assume_init()).filter(|&first| first != self.ends())?;
            first.as_ref().leave();
            Some(first)
        }
    }
}
