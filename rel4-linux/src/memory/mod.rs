//! A process's memory: its areas, the pages that they get on demand, and the server's access to them.

pub mod areas;
pub mod buffers;
pub mod fault;
pub mod user;

use crate::abi::*;
use crate::base::budget;
use crate::fs::cache::PAGE_BYTES;
use crate::fs::inode::Inode;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use areas::Area;
use core::cell::{Cell, RefCell};
use core::ops::Range;
use rel4::foreign::{PageRights, Space};

/// Nothing is mapped below this, so that a null pointer faults.
pub const LOWEST: usize = 0x1_0000;
pub const END: usize = Space::END;
/// Mappings go below this, and leave the stack room to grow.
pub const MAPPINGS_TOP: usize = END - (1 << 30);

pub struct Memory(RefCell<State>, Cell<bool>);

pub struct State {
    pub space: Space,
    /// By their first address.
    areas: BTreeMap<usize, Area>,
    /// There is no gap for a mapping between this and `MAPPINGS_TOP`, or only a small one.
    search_top: usize,
    /// The heap of `brk`.
    pub heap: Range<usize>,
    pub stack_limit: usize,
    /// Where the strings of the arguments and of the environment are.
    pub arguments: Range<usize>,
    pub environment: Range<usize>,
    /// Where a signal handler returns to.
    pub signal_return: usize,
    /// The pages that the last write fault has mapped.
    last_run: Range<usize>,
}

pub fn page_start(address: usize) -> usize {
    address & !(PAGE_SIZE - 1)
}

/// The whole pages from `address`, which must start one, that cover `length` bytes.
pub fn page_range(address: usize, length: usize) -> Result<Range<usize>> {
    ensure(address.is_multiple_of(PAGE_SIZE), EINVAL)?;
    let end =
        (length.checked_next_multiple_of(PAGE_SIZE)).and_then(|length| address.checked_add(length));
    Ok(address..end.filter(|&end| end <= END).ok_or(ENOMEM)?)
}

impl Memory {
    pub fn new(stack_limit: usize) -> Result<Self> {
        let state = State {
            space: budget::host().space()?,
            areas: BTreeMap::new(),
            search_top: MAPPINGS_TOP,
            heap: 0..0,
            stack_limit,
            arguments: 0..0,
            environment: 0..0,
            signal_return: 0,
            last_run: 0..0,
        };
        Ok(Self(RefCell::new(state), Cell::new(false)))
    }

    #[inline]
    pub fn with<R>(&self, body: impl FnOnce(&mut State) -> R) -> R {
        body(&mut self.0.borrow_mut())
    }

    /// Says that code has been mapped or written, which the cores must fetch anew.
    pub fn note_new_code(&self) {
        self.1.set(true);
    }

    #[inline]
    pub fn take_new_code(&self) -> bool {
        self.1.take()
    }

    /// A copy for a child. Both copy a private page when they first write it, and the child maps nothing
    /// before it touches it.
    pub fn fork(&self) -> Result<Self> {
        let mut own = self.0.borrow_mut();
        let own = &mut *own;
        let mut child = State {
            space: budget::host().space()?,
            areas: own.areas.clone(),
            heap: own.heap.clone(),
            arguments: own.arguments.clone(),
            environment: own.environment.clone(),
            last_run: 0..0,
            ..*own
        };
        child.areas.retain(|_, area| !area.is_left_out_of_fork);
        for (&start, area) in &child.areas {
            if area.has_own_pages && !area.is_wiped_by_fork {
                (own.space).restrict(start..area.end, PageRights::READ | PageRights::EXECUTE);
                own.space.for_each(start..area.end, |address, page| {
                    _ = child
                        .space
                        .insert(address, page.clone(), PageRights::empty());
                });
            }
        }
        budget::host().flush();
        Ok(Self(RefCell::new(child), Cell::new(false)))
    }

    /// Takes away the pages past a file's end, so that a touch gives SIGBUS.
    pub fn follow_truncation(&self, file: &Rc<Inode>) {
        let end = file.size.get().next_multiple_of(PAGE_BYTES);
        self.with(|state| {
            let past_end = |(&start, area): (&usize, &Area)| {
                let (_, offset) = area.file.as_ref().filter(|_| area.maps(file))?;
                Some(start.saturating_add(end.saturating_sub(*offset) as usize)..area.end)
            };
            for addresses in Vec::from_iter(state.areas.iter().filter_map(past_end)) {
                state.space.remove(addresses);
            }
        });
    }
}
