//! Finds the callers that have left no return address.
//!
//! Without unwind tables, a function that never returns does not save its return address, and every
//! panic passes through a few. Their frames' sizes are still in the code. So this tries each chain of
//! calls that leads to such a function, and takes the one that the stack and the panic's `Location`
//! bear out.

use std::collections::HashMap;
use std::iter;

use super::Stack;
use super::instruction::{self, Instruction};
use super::prologue::Prologue;
use crate::executable::{Executable, Function};

/// The most frames in a row that are lost, or that pass a `Location` on.
const DEPTH: usize = 6;
/// The most chains to try, which bounds the search among functions that call each other.
const MAX_CHAINS: usize = 1 << 18;

/// A frame: the address after its call, and its stack pointer.
type Frame = (u64, u64);

struct Call {
    /// The start of the function that makes it.
    function: u64,
    /// `None` for a call through a pointer.
    target: Option<u64>,
    frame_size: i64,
    /// Where the function has saved its own return address.
    return_address: Option<i64>,
    location: Location,
}

/// How near a call is to code that takes the address of the panic's `Location`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Location {
    Elsewhere,
    InFunction,
    Passed,
}

/// What the stack says about the function at the outer end of a chain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Caller {
    Unknown,
    /// It would return to a call through a pointer, or of a function that may have jumped to it.
    Possible,
    /// It would return to a call of itself.
    Certain,
}

/// Every call in a program.
#[derive(Default)]
pub struct Calls {
    by_end: HashMap<u64, Call>,
    ends_by_target: HashMap<u64, Vec<u64>>,
}

impl Calls {
    pub fn find(file: &Executable, functions: &[Function], location: u64) -> Self {
        let mut calls = Self::default();
        for function in functions {
            let code = file.memory(function.start..function.end);
            calls.add(function.start, code.unwrap_or_default(), location);
        }
        calls
    }

    fn add(&mut self, function: u64, code: &[u8], location: u64) {
        let (mut prologue, mut uppers) = (Prologue::new(), [None; 32]);
        let (mut calls, mut passing) = (Vec::new(), Vec::new());
        for (instruction, end) in instruction::decode(code, function) {
            prologue.follow(instruction);
            match instruction {
                Instruction::LoadUpper { to, address } => uppers[to] = Some(address),
                Instruction::Add { from, value, .. }
                    if uppers[from] == Some(location.wrapping_sub(value as u64)) =>
                {
                    passing.push(next_call(function, code, end));
                }
                Instruction::Call { register, offset } => {
                    let base = register.map_or(Some(0), |register| uppers[register]);
                    let call = Call {
                        function,
                        target: base.map(|base| base.wrapping_add_signed(offset)),
                        frame_size: prologue.layout.size,
                        return_address: prologue.layout.return_address(),
                        location: Location::Elsewhere,
                    };
                    calls.push((end, call));
                    uppers = [None; _];
                }
                _ => {}
            }
        }
        for (end, mut call) in calls {
            if passing.contains(&Some(end)) {
                call.location = Location::Passed;
            } else if !passing.is_empty() {
                call.location = Location::InFunction;
            }
            // Functions with the same code share it under several symbols.
            let target = call.target;
            if let (None, Some(target)) = (self.by_end.insert(end, call), target) {
                self.ends_by_target.entry(target).or_default().push(end);
            }
        }
    }

    /// The frames that called `function` with the stack pointer at `sp`, the innermost first, up to
    /// one that has kept its return address. There are none unless something bears them out.
    pub fn lost_callers(&self, function: u64, sp: u64, stack: &Stack) -> Vec<Frame> {
        let extend = |chain: &[Frame], function, sp| {
            let ends = self.ends_by_target.get(&function).into_iter().flatten();
            Vec::from_iter(ends.map(|&end| [chain, &[(end, sp)]].concat()))
        };
        let mut chains = extend(&[], function, sp);
        // The least evidence that will not do: a stale word often looks like a possible caller.
        let mut best = ((Location::Elsewhere, Caller::Possible), Vec::new());
        for index in 0..MAX_CHAINS {
            let Some(chain) = chains.get(index).cloned() else {
                break;
            };
            let (end, sp) = chain[chain.len() - 1];
            let call = &self.by_end[&end];
            if call.return_address.is_none() && chain.len() < DEPTH {
                let sp = sp.wrapping_add_signed(call.frame_size);
                chains.extend(extend(&chain, call.function, sp));
            }
            if let Some(evidence) = self.evidence(&chain, stack).filter(|own| *own > best.0) {
                best = (evidence, chain);
            }
        }
        best.1
    }

    /// `None` if the stack contradicts the chain.
    fn evidence(&self, chain: &[Frame], stack: &Stack) -> Option<(Location, Caller)> {
        let last = *chain.last()?;
        let call = &self.by_end[&last.0];
        let caller = match (call.return_address, self.caller(last, stack)) {
            (None, _) => Caller::Unknown,
            (_, None) => return None,
            (_, Some((end, _))) if self.by_end[&end].target == Some(call.function) => {
                Caller::Certain
            }
            _ => Caller::Possible,
        };
        let lost = chain.iter().map(|(end, _)| self.by_end[end].location);
        // A `#[track_caller]` function gets the location from further up.
        let above = iter::successors(Some(last), |&frame| {
            let function = self.by_end[&frame.0].function;
            let is_its_call = |(end, _): &Frame| self.by_end[end].target == Some(function);
            self.caller(frame, stack).filter(is_its_call)
        });
        let above = above.take(DEPTH).map(|(end, _)| self.by_end[&end].location);
        let location = lost.chain(above.filter(|own| *own == Location::Passed));
        Some((location.max()?, caller))
    }

    /// The frame above, if this one's saved return address follows a call.
    fn caller(&self, (end, sp): Frame, stack: &Stack) -> Option<Frame> {
        let call = &self.by_end[&end];
        let sp = sp.wrapping_add_signed(call.frame_size);
        let end = *stack.get(&sp.wrapping_add_signed(call.return_address?))?;
        self.by_end.contains_key(&end).then_some((end, sp))
    }
}

/// The end of the first call from `address` on, where no branch is taken but every jump is.
fn next_call(function: u64, code: &[u8], mut address: u64) -> Option<u64> {
    for _ in 0..64 {
        let rest = code.get(address.checked_sub(function)? as usize..)?;
        address = match instruction::decode(rest, address).next()? {
            (Instruction::Call { .. }, end) => return Some(end),
            (Instruction::Jump { target }, _) => target,
            (_, end) => end,
        };
    }
    None
}
