//! Pointers to kernel objects.
//!
//! **Why a [`Ref`] does not dangle.** An object's memory is reused only by a retype, and only once
//! no capability to the object is left. Deleting the last one removes every other `Ref` to it from
//! the kernel's state. A `Ref` in a local variable may outlast that deletion, but not the
//! invocation, and an invocation that deletes anything retypes nothing.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Deref;

/// Where the kernel sees physical address 0: the top 32 GiB of the address space.
pub const WINDOW: usize = WINDOW_SIZE.wrapping_neg();
/// How much physical memory the kernel sees.
pub const WINDOW_SIZE: usize = 1 << 35;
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
    /// Points at a kernel object, a part of one, or a static.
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

    /// The object.
    #[inline]
    pub fn get(self) -> &'static T {
        // SAFETY: see the module's documentation. Objects are never borrowed mutably.
        unsafe { &*core::ptr::with_exposed_provenance(self.address()) }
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
        self.address().wrapping_sub(WINDOW)
    }
}

impl<T: 'static> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.get()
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
