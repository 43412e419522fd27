//! A process's memory: its areas, the pages that they get on demand, and the server's access to them.

pub mod areas;
pub mod buffers;
pub mod fault;
pub mod pressure;
pub mod user;

use crate::abi::*;
use crate::base::budget;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use areas::Area;
use core::cell::{Cell, RefCell};
use core::ops::Range;
use rel4::foreign::{PageRights, Space};

/// Nothing is mapped below this, so that a null pointer faults.
pub const LOWEST: usize = 0x1_0000;
pub const END: usize = Space::END;
/// Mappings go below this, and leave the stack room to grow.
pub const MAPPINGS_TOP: usize = END - (1 << 30);

pub struct Memory {
    state: RefCell<State>,
    has_new_code: Cell<bool>,
}

pub struct State {
    pub space: Space,
    /// By their first address.
    areas: BTreeMap<usize, Area>,
    /// There is no gap for a mapping between this and `MAPPINGS_TOP`, or only a small one.
    search_top: usize,
    /// The heap of `brk`.
    pub heap: Range<usize>,
    pub stack_limit: usize,
    /// After an `mlock`, none of its pages is taken away.
    pub has_locked_pages: bool,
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
    fn with_state(state: State) -> Rc<Self> {
        let memory = Rc::new(Self {
            state: RefCell::new(state),
            has_new_code: Cell::new(false),
        });
        pressure::register(&memory);
        memory
    }

    pub fn new(stack_limit: usize) -> Result<Rc<Self>> {
        let state = State {
            space: budget::host().space()?,
            areas: BTreeMap::new(),
            search_top: MAPPINGS_TOP,
            heap: 0..0,
            stack_limit,
            has_locked_pages: false,
            arguments: 0..0,
            environment: 0..0,
            signal_return: 0,
            last_run: 0..0,
        };
        Ok(Self::with_state(state))
    }

    #[inline]
    pub fn with<R>(&self, body: impl FnOnce(&mut State) -> R) -> R {
        body(&mut self.state.borrow_mut())
    }

    /// Says that code has been mapped or written, which the cores must fetch anew.
    pub fn note_new_code(&self) {
        self.has_new_code.set(true);
    }

    #[inline]
    pub fn take_new_code(&self) -> bool {
        self.has_new_code.take()
    }

    /// A copy for a child. Both copy a private page when they first write it, and the child maps nothing
    /// before it touches it.
    pub fn fork(&self) -> Result<Rc<Self>> {
        let mut own = self.state.borrow_mut();
        let own = &mut *own;
        let mut child = State {
            space: budget::host().space()?,
            areas: own.areas.clone(),
            heap: own.heap.clone(),
            arguments: own.arguments.clone(),
            environment: own.environment.clone(),
            last_run: 0..0,
            has_locked_pages: false,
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
        Ok(Self::with_state(child))
    }
}

impl State {
    /// About how much of the server's heap it takes, with its page tables.
    pub fn heap_bytes(&self) -> usize {
        self.space.table_count() * 3 * PAGE_SIZE + self.areas.len() * 2 * size_of::<Area>()
    }
}
