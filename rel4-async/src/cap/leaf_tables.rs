//! The last-level page tables that the SDK has made for this process, one for each *span* of 2 MiB.
//!
//! A span holds either small frames under such a table, or one large frame in its place. The program
//! does not say which it wants when it asks for tables. So the first `page_map` in a span decides: a
//! large frame takes the place of the table that nothing has used.

use super::{Capability, OWN_VSPACE, ObjectType, PageTable};
use crate::base::slots::{Filling, Key};
use crate::sync::Lock;
use crate::syscall::{Invocation, Prepare};
use crate::{Error, KernelError, Result};
use alloc::collections::BTreeMap;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use rel4_sys::label::Label;
use rel4_sys::{PAGE_SIZE, USER_TOP};

/// The addresses that one last-level table covers.
pub const SPAN: usize = 1 << ObjectType::MegaPage.size_bits(0);
/// The SDK keeps its heap, stacks and other mappings from this address up.
pub const SDK_BASE: usize = 0x8_0000_0000;

const SPANS: usize = SDK_BASE / SPAN;

#[derive(Clone, Copy)]
enum Leaf {
    Used,
    Unused(PageTable),
    /// A large frame has had its place.
    Removed(PageTable),
}

static LEAVES: Lock<BTreeMap<usize, Leaf>> = Lock::new(BTreeMap::new());
/// For each span, whether it is `Unused`. Each `page_map` reads this, without the lock.
static IS_UNUSED: [AtomicU8; SPANS] = [const { AtomicU8::new(0) }; _];

fn set(leaves: &mut BTreeMap<usize, Leaf>, span: usize, leaf: Leaf) {
    if let Some(flag) = IS_UNUSED.get(span / SPAN) {
        flag.store(matches!(leaf, Leaf::Unused(_)).into(), Relaxed);
    }
    leaves.insert(span, leaf);
}

/// Sees to it that `span` has its tables. `make` maps those that are missing for good, and returns
/// the last. Unless `for_small_frames`, a large frame may still take the span.
pub fn ensure(
    span: usize,
    for_small_frames: bool,
    make: impl FnOnce() -> Result<Option<PageTable>>,
) -> Result<()> {
    LEAVES.with(|leaves| {
        let table = match leaves.get(&span) {
            Some(Leaf::Used) => return Ok(()),
            Some(&Leaf::Unused(table)) => Some(table),
            Some(&Leaf::Removed(table)) => {
                // SAFETY: the table is the SDK's for good, and the span lies below `SDK_BASE`.
                match unsafe { table.page_table_map_blocking(OWN_VSPACE, span) } {
                    Err(Error::Kernel(KernelError::DeleteFirst)) => None,
                    mapped => mapped.map(|()| Some(table))?,
                }
            }
            None => make()?,
        };
        match table {
            Some(table) if !for_small_frames && span < SDK_BASE => {
                set(leaves, span, Leaf::Unused(table));
            }
            // What was in place already may be the program's large frame or table, which can go.
            None if span < SDK_BASE => {}
            _ => set(leaves, span, Leaf::Used),
        }
        Ok(())
    })
}

/// The step before each `page_map`.
#[derive(Clone, Copy)]
pub struct BeforePageMap;

impl Prepare for BeforePageMap {
    #[inline(always)]
    fn prepare(self, frame: usize, caps: &[usize], words: &[usize]) -> Result<Filling> {
        // The remainder saves a comparison, and `decide` finds nothing for a higher address.
        if IS_UNUSED[words[0] / SPAN % SPANS].load(Relaxed) != 0 {
            decide(frame, caps[0], words[0]);
        }
        Ok(Filling::default())
    }
}

#[cold]
fn decide(frame: usize, vspace: usize, address: usize) {
    // An address space that the program has made is not this one.
    if Key::of_path(vspace).is_some_and(Key::is_original) {
        return;
    }
    let span = address / SPAN * SPAN;
    LEAVES.with(|leaves| {
        let Some(&Leaf::Unused(table)) = leaves.get(&span) else {
            return;
        };
        // Another capability may name this address space too, so it counts as a use.
        let is_large = vspace == OWN_VSPACE.cptr() && is_large(frame);
        // The kernel will refuse it.
        if !address.is_multiple_of(if is_large { SPAN } else { PAGE_SIZE }) {
            return;
        }
        // SAFETY: nothing has been mapped under an unused table.
        let removed = is_large && unsafe { table.page_table_unmap_blocking() }.is_ok();
        let leaf = if removed {
            Leaf::Removed(table)
        } else {
            Leaf::Used
        };
        set(leaves, span, leaf);
    });
}

/// Asks for a mapping that the kernel always refuses. A small frame fits below the top, and is
/// refused only for its alignment.
fn is_large(frame: usize) -> bool {
    let words = [USER_TOP - 2 * PAGE_SIZE + 1, 0, 0];
    // SAFETY: the caller has pinned the frame, and nothing is mapped at an odd address.
    let probe = unsafe { Invocation::new(frame, Label::PageMap, [OWN_VSPACE.cptr()], words) };
    matches!(
        probe.trap(),
        Err(Error::Kernel(KernelError::InvalidArgument { .. }))
    )
}
