//! An invocation on a program's handles, which are checked and pinned just before it is submitted.

use super::{Invocation, drain, reclaim};
use crate::base::slots::{self, Filling, Handle, Key, Pinned};
use crate::{Error, Result};
use rel4_sys::boot_info::slot;
use rel4_sys::error::KernelError;
use rel4_sys::object::{CapKind, RETYPE_FAN_OUT};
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

/// The slots that an invocation puts capabilities in. Their typed handles become stale.
#[derive(Clone, Copy)]
pub enum Fill {
    /// A slot of this process's CSpace, which must be empty. Nothing, if the handle is unchecked.
    Slot(Handle),
    /// The slots of `cnode` that a retype fills.
    Range {
        cnode: Handle,
        first: usize,
        count: usize,
    },
}

impl Prepare for Fill {
    const FILLS: bool = true;

    fn prepare(self, _: usize, _: &[usize], _: &[usize]) -> Result<Filling> {
        self.begin()
    }
}

impl Fill {
    pub fn begin(self) -> Result<Filling> {
        let mut filling = Filling::default();
        match self {
            Self::Slot(slot) => add_empty(&mut filling, slot)?,
            // The kernel refuses it.
            Self::Range { count, .. } if count > RETYPE_FAN_OUT => {}
            Self::Range {
                cnode,
                first,
                count,
            } => {
                for slot in (first..).take(count.min(usize::MAX - first)) {
                    match Key::of_path(slot).map(|key| Handle::new(slot, key)) {
                        Some(slot) if cnode.cptr() == slot::CNODE => add_empty(&mut filling, slot)?,
                        None if cnode.cptr() == slot::CNODE => return Err(not_owned(slot)),
                        // Any other CNode that the program did not make may be a copy of its own.
                        Some(own) if !cnode.key().is_original() && !own.key().is_original() => {
                            retire_handles_if_empty(own)?;
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(filling)
    }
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

fn retire_handles_if_empty(slot: Handle) -> Result<()> {
    let mut filling = Filling::default();
    if filling.add(slot.key())? && kind_of(slot.cptr()) == CapKind::Null {
        reclaim();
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
