//! Walks a stack: by call frame information, or else by reading each function's prologue.

mod calls;
mod instruction;
mod prologue;

use std::cell::{LazyCell, RefCell};
use std::collections::HashMap;
use std::iter;

use addr2line::gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EndianSlice, LittleEndian, Register, RegisterRule,
    UnwindContext, UnwindSection,
};

use crate::executable::{Executable, Function};
use calls::Calls;
use prologue::Prologue;

const PC: usize = 0;
const RA: usize = 1;
const SP: usize = 2;
const A0: usize = 10;

/// The program counter, then `x1` to `x31`.
pub type Registers = [u64; 32];

/// What a function has done to the stack so far.
#[derive(Debug, Default, PartialEq)]
struct Layout {
    /// The caller's stack pointer is this register plus `size`.
    base: usize,
    size: i64,
    /// Each saved register, and its place relative to the caller's stack pointer.
    saved: Vec<(usize, i64)>,
}

impl Layout {
    fn return_address(&self) -> Option<i64> {
        let saved = self.saved.iter().find(|&&(register, _)| register == RA);
        saved.map(|&(_, offset)| offset)
    }
}

/// The words of a stack by their address. Those that cannot lead to a caller may be missing.
pub type Stack = HashMap<u64, u64>;

/// Walks the stacks of one program.
pub struct Unwinder<'a> {
    file: &'a Executable,
    functions: Vec<Function<'a>>,
    /// By address and program counter. Finding one means a search of the whole table.
    layouts: RefCell<HashMap<(u64, u64), Layout>>,
}

impl<'a> Unwinder<'a> {
    pub fn new(file: &'a Executable) -> Self {
        Self {
            file,
            functions: file.functions(),
            layouts: RefCell::default(),
        }
    }

    /// An address within the current instruction of each frame, the innermost first.
    pub fn walk(&self, top: Registers, stack: &Stack) -> Vec<u64> {
        let calls = LazyCell::new(|| Calls::find(self.file, &self.functions, top[A0]));
        let mut frame = top;
        let mut address = frame[PC];
        let mut addresses = vec![address];
        // Nearly every frame takes a word of stack, which bounds the walk over a corrupt one.
        for _ in 0..=stack.len() {
            let Some(mut next) = self.caller(&frame, address, |at| stack.get(&at).copied()) else {
                break;
            };
            if next[PC] == 0 {
                let function = self.function_at(address);
                let chain = function.map(|function| calls.lost_callers(function, next[SP], stack));
                let Some(((outermost, sp), inner)) =
                    chain.as_ref().and_then(|all| all.split_last())
                else {
                    break;
                };
                addresses.extend(inner.iter().map(|(return_address, _)| return_address - 1));
                (next[PC], next[SP]) = (*outermost, *sp);
            }
            if !self.file.extent().contains(&next[PC]) {
                break;
            }
            frame = next;
            // The return address may belong to the next line, or the next function.
            address = frame[PC] - 1;
            addresses.push(address);
        }
        addresses
    }

    /// Like [`walk`](Self::walk), but quick: it reads only the words that it needs, and stops at a
    /// function that has not kept its return address. On a corrupt stack it may never end.
    pub fn callers(
        &self,
        top: Registers,
        mut word_at: impl FnMut(u64) -> Option<u64>,
    ) -> impl Iterator<Item = u64> {
        let extent = self.file.extent();
        let frames = iter::successors(Some((top, top[PC])), move |(frame, address)| {
            let next = self.caller(frame, *address, &mut word_at)?;
            (next[PC] != 0 && extent.contains(&next[PC])).then(|| (next, next[PC] - 1))
        });
        frames.map(|(_, address)| address)
    }

    fn function_at(&self, address: u64) -> Option<u64> {
        Function::at(&self.functions, address).map(|function| function.start)
    }

    /// The caller's registers, with a program counter of 0 if the function has not kept it. `address`
    /// is within the frame's current instruction.
    fn caller(
        &self,
        frame: &Registers,
        address: u64,
        mut word_at: impl FnMut(u64) -> Option<u64>,
    ) -> Option<Registers> {
        let mut layouts = self.layouts.borrow_mut();
        let layout = layouts.entry((address, frame[PC])).or_insert_with(|| {
            let prologue = || self.file.memory(self.function_at(address)?..frame[PC]);
            from_tables(self.file, address)
                .or_else(|| prologue().map(Prologue::read))
                // After a call through a wild pointer, the return address is still in its register.
                .unwrap_or(Layout {
                    base: SP,
                    ..Layout::default()
                })
        });
        let mut caller = *frame;
        caller[SP] = frame.get(layout.base)?.wrapping_add_signed(layout.size);
        for &(register, offset) in &layout.saved {
            caller[register] = word_at(caller[SP].wrapping_add_signed(offset)).unwrap_or(0);
        }
        // The call overwrote the caller's own return address: only a saved copy can give it back.
        caller[PC] = std::mem::take(&mut caller[RA]);
        (caller[SP] >= frame[SP]).then_some(caller)
    }
}

fn from_tables(file: &Executable, address: u64) -> Option<Layout> {
    let eh_frame = file.section(".eh_frame").and_then(|(start, bytes)| {
        let bases = BaseAddresses::default().set_eh_frame(start);
        from_table(&EhFrame::new(bytes, LittleEndian), &bases, address)
    });
    eh_frame.or_else(|| {
        let mut table = DebugFrame::new(file.section(".debug_frame")?.1, LittleEndian);
        table.set_address_size(8);
        from_table(&table, &BaseAddresses::default(), address)
    })
}

fn from_table<'a, Table: UnwindSection<EndianSlice<'a, LittleEndian>>>(
    table: &Table,
    bases: &BaseAddresses,
    address: u64,
) -> Option<Layout> {
    let mut context = UnwindContext::new();
    let row = table
        .unwind_info_for_address(bases, &mut context, address, Table::cie_from_offset)
        .ok()?;
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
        return None;
    };
    let saved = row.registers().filter_map(|rule| match *rule {
        (Register(number @ 1..32), RegisterRule::Offset(offset)) => Some((number.into(), offset)),
        _ => None,
    });
    Some(Layout {
        base: register.0.into(),
        size: offset,
        saved: saved.collect(),
    })
}
