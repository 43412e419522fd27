//! An invocation on a program's handles, which are checked and pinned just before it is submitted.

use super::{Invocation, drain, reclaim};
use crate::base::slots::{self, Filling, Handle, Key, Pinned};
use crate::{Error, Result};
use rel4_sys::boot_info::slot;
use rel4_sys::error::KernelError;
use rel4_sys::label::Label;
use rel4_sys::object::{CapKind, MAX_UNTYPED_BITS, ObjectType, RETYPE_FAN_OUT};
use rel4_sys::trap;

/// The most handles in one invocation.
const MAX_KEYS: usize = 4;

/// What a request keeps from changing until it is answered.
pub struct Pins {
    _used: [Pinned; MAX_KEYS],
    _filling: Filling,
}

impl From<Pinned> for Pins {
    fn from(pinned: Pinned) -> Self {
        let mut used = <[Pinned; MAX_KEYS]>::default();
        used[0] = pinned;
        Self {
            _used: used,
            _filling: Filling::default(),
        }
    }
}

/// A step between the checks of an invocation's handles and its submission.
pub trait Prepare: Copy {
    /// Whether `prepare` may return slots to be filled.
    const FILLS: bool = false;

    /// Gets the invocation's capability, its extra ones and its words.
    #[inline(always)]
    fn prepare(self, _cptr: usize, _caps: &[usize], _words: &[usize]) -> Result<Filling> {
        Ok(Filling::default())
    }
}

impl Prepare for () {}

#[derive(Clone, Copy)]
pub struct Checked<const CAPS: usize, const WORDS: usize, const KEYS: usize, P> {
    pub invocation: Invocation<CAPS, WORDS>,
    /// At least one.
    pub keys: [Key; KEYS],
    pub step: P,
}

impl<const CAPS: usize, const WORDS: usize, const KEYS: usize, P: Prepare>
    Checked<CAPS, WORDS, KEYS, P>
{
    /// Carries it out now, after whatever is queued. Returns the first word of the reply.
    #[inline(always)]
    pub fn trap(&self) -> Result<usize> {
        drain();
        self.invoke()
    }

    #[inline(always)]
    pub(super) fn invoke(&self) -> Result<usize> {
        if self.has_one_key() {
            let _pinned = self.pin_first()?;
            return Ok(self.invocation.invoke()?);
        }
        self.invoke_with_all_pins()
    }

    #[inline(never)]
    fn invoke_with_all_pins(self) -> Result<usize> {
        let _pins = self.pin_all()?;
        Ok(self.invocation.invoke()?)
    }

    /// Whether [`pin_first`](Self::pin_first) will do, which is the common case and the fast one.
    #[inline(always)]
    pub(super) fn has_one_key(&self) -> bool {
        !P::FILLS && self.keys[1..].iter().all(|key| key.is_none())
    }

    #[inline(always)]
    pub(super) fn pin_first(&self) -> Result<Pinned> {
        let pinned = self.keys[0].pin()?;
        self.prepare()?;
        Ok(pinned)
    }

    pub(super) fn pin_all(&self) -> Result<Pins> {
        const { assert!(KEYS <= MAX_KEYS) };
        let mut used = <[Pinned; MAX_KEYS]>::default();
        for (pinned, key) in used.iter_mut().zip(self.keys) {
            *pinned = key.pin()?;
        }
        Ok(Pins {
            _filling: self.prepare()?,
            _used: used,
        })
    }

    #[inline(always)]
    fn prepare(&self) -> Result<Filling> {
        let Invocation {
            cptr, caps, words, ..
        } = &self.invocation;
        self.step.prepare(*cptr, caps, words)
    }
}

/// The step before an invocation that fills one slot. If that is a slot of this process's CSpace, it
/// must be empty, and its typed handles become stale.
#[derive(Clone, Copy)]
pub struct Fill(pub Handle);

impl Fill {
    pub fn begin(self) -> Result<Filling> {
        let mut filling = Filling::default();
        add_empty(&mut filling, self.0)?;
        Ok(filling)
    }
}

impl Prepare for Fill {
    const FILLS: bool = true;

    fn prepare(self, _: usize, _: &[usize], _: &[usize]) -> Result<Filling> {
        self.begin()
    }
}

/// The same before a retype, which names its slots by their numbers in `cnode`.
#[derive(Clone, Copy)]
pub struct FillRange {
    pub cnode: Handle,
    pub first: usize,
    pub count: usize,
}

impl Prepare for FillRange {
    const FILLS: bool = true;

    fn prepare(self, untyped: usize, _: &[usize], _: &[usize]) -> Result<Filling> {
        let mut filling = Filling::default();
        // The kernel refuses a larger count.
        if self.count <= RETYPE_FAN_OUT && may_be_own_cspace(self.cnode, untyped) {
            for slot in self.first..self.first.saturating_add(self.count) {
                let key = Key::of_program_path(slot).ok_or_else(|| not_owned(slot))?;
                add_empty(&mut filling, Handle::new(slot, key))?;
            }
        }
        Ok(filling)
    }
}

/// A CNode capability that the program did not make may be a copy of its own. No syscall says so, but
/// a copy would have the same fixed slots filled, and a retype's error tells which those are.
#[allow(unsafe_code)]
fn may_be_own_cspace(cnode: Handle, untyped: usize) -> bool {
    let agrees = |slot| {
        let words = [
            ObjectType::Untyped as usize,
            MAX_UNTYPED_BITS,
            0,
            0,
            slot,
            1,
        ];
        // SAFETY: the caller has pinned both handles, and no program has an untyped of this size.
        let probe =
            unsafe { Invocation::new(untyped, Label::UntypedRetype, [cnode.cptr()], words) };
        match probe.trap() {
            Err(Error::Kernel(KernelError::DeleteFirst)) => kind_of(slot) != CapKind::Null,
            Err(Error::Kernel(KernelError::NotEnoughMemory { .. })) => {
                kind_of(slot) == CapKind::Null
            }
            _ => false,
        }
    };
    cnode.cptr() == slot::CNODE
        || (!cnode.key().is_original() && (slot::TCB..slot::FIRST_DYNAMIC).all(agrees))
}

fn add_empty(filling: &mut Filling, slot: Handle) -> Result<()> {
    if filling.add(slot.key())? {
        // This thread's own queued requests must not count as other users.
        reclaim();
        if kind_of(slot.cptr()) != CapKind::Null {
            return Err(KernelError::DeleteFirst.into());
        }
        slots::retire_unused_handles(slot.cptr())?;
    }
    Ok(())
}

fn not_owned(slot: usize) -> Error {
    match kind_of(slot) {
        CapKind::Null => {
            Error::InvalidInput("a retype into this CSpace needs a `Slot` for each object")
        }
        _ => KernelError::DeleteFirst.into(),
    }
}

/// The kind of capability in a slot, after whatever is queued.
pub fn kind_of(cptr: usize) -> CapKind {
    drain();
    CapKind::from_raw(trap::identify(cptr)).unwrap_or(CapKind::Null)
}
