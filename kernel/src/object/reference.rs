//! Pointers to kernel objects.
//!
//! **Why a [`Ref`] does not dangle.** An object's memory is reused only by a retype, and only once
//! no capability to the object is left. Deleting the last one removes every other `Ref` to it from
//! the kernel's state. A `Ref` in a local variable may outlast that deletion, but not the
//! invocation, and an invocation that deletes anything retypes nothing.
#![allow(unsafe_code)]

use crate::arch::paging;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Deref;

const ALIGN_BITS: usize = 4;

/// An address in the window, divided by 16, is a negative 32-bit number. That is what lets a
/// capability fit in two words. Host tests have no window, and keep the whole address.
#[cfg(target_os = "none")]
type Packed = i32;
#[cfg(not(target_os = "none"))]
type Packed = isize;

/// A pointer to a kernel object, equal to another if they point at the same one.
pub struct Ref<T>(core::num::NonZero<Packed>, PhantomData<*const T>);

/// A field that may point at an object.
pub type Link<T> = Cell<Option<Ref<T>>>;

impl<T> Ref<T> {
    /// Points at a static.
    #[inline]
    pub fn to(object: &'static T) -> Self {
        // SAFETY: a reference is valid, and all the kernel's memory is in the window.
        unsafe { Self::at(core::ptr::from_ref(object).expose_provenance()) }
    }

    /// Points at the object at this virtual address.
    ///
    /// # Safety
    /// A valid `T` lies there, in the window, for as long as the module's documentation says.
    #[inline]
    pub unsafe fn at(address: usize) -> Self {
        const { assert!(align_of::<T>() >= 1 << ALIGN_BITS) };
        let packed = (address.cast_signed() >> ALIGN_BITS) as Packed;
        // SAFETY: an address in the window packs to a negative number.
        let packed = unsafe { core::num::NonZero::new_unchecked(packed) };
        Self(packed, PhantomData)
    }

    /// Points at a part of the object.
    #[inline(always)]
    pub fn part<U>(self, select: impl FnOnce(&T) -> &U) -> Ref<U> {
        // SAFETY: `select` must work for any lifetime, so what it returns lasts as long as the
        // object does. All the kernel's memory is in the window.
        unsafe { Ref::at(core::ptr::from_ref(select(&self)).expose_provenance()) }
    }

    /// Like [`part`](Self::part), with no need to unpack the pointer.
    ///
    /// # Safety
    /// The object has a field of type `U` at `OFFSET`.
    #[inline(always)]
    pub unsafe fn field<U, const OFFSET: usize>(self) -> Ref<U> {
        // SAFETY: the field lies in the object.
        unsafe { self.moved((OFFSET >> ALIGN_BITS) as Packed) }
    }

    /// Points at the object that this is a field of.
    ///
    /// # Safety
    /// This is the field at `OFFSET` of a `U`.
    #[inline(always)]
    pub unsafe fn whole<U, const OFFSET: usize>(self) -> Ref<U> {
        // SAFETY: the caller's promise puts a `U` there.
        unsafe { self.moved(-((OFFSET >> ALIGN_BITS) as Packed)) }
    }

    /// # Safety
    /// A `U` that is a part of the same object lies `distance` units of 16 bytes further on.
    #[inline(always)]
    unsafe fn moved<U>(self, distance: Packed) -> Ref<U> {
        const { assert!(align_of::<U>() >= 1 << ALIGN_BITS) };
        // SAFETY: no object lies at address 0.
        let packed = unsafe { core::num::NonZero::new_unchecked(self.0.get() + distance) };
        Ref(packed, PhantomData)
    }

    /// The object's virtual address.
    #[inline]
    #[cfg_attr(not(target_os = "none"), allow(clippy::unnecessary_cast))]
    pub fn address(self) -> usize {
        ((self.0.get() as isize) << ALIGN_BITS).cast_unsigned()
    }

    /// The object's physical address.
    #[inline]
    pub fn physical(self) -> usize {
        paging::physical(self.address())
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the object outlives this `Ref`, as the module's documentation argues, and the
        // borrow ends with the `Ref`. Objects are never borrowed mutably.
        unsafe { &*core::ptr::with_exposed_provenance(self.address()) }
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ref<T> {}

impl<T> PartialEq for Ref<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> core::fmt::Debug for Ref<T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{:#x}", self.physical())
    }
}

/// A new object for a test.
#[cfg(test)]
pub fn leak<T: Default + 'static>() -> Ref<T> {
    Ref::to(Box::leak(Box::default()))
}
