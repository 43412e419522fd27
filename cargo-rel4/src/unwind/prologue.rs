//! Reads a frame's layout from its function's code.

use super::instruction::{self, Instruction, ZERO};
use super::{Layout, RA, SP};

/// Follows a function from its start, in a straight line.
///
/// Whatever shrinks the frame belongs to an early return that was not taken, and is ignored.
pub struct Prologue {
    pub(super) layout: Layout,
    /// A large frame's size is built in a register first.
    constants: [i64; 32],
}

impl Prologue {
    pub fn new() -> Self {
        Self {
            layout: Layout {
                base: SP,
                ..Layout::default()
            },
            constants: [0; _],
        }
    }

    /// The layout at the end of `code`.
    pub(super) fn read(code: &[u8]) -> Layout {
        let mut prologue = Self::new();
        instruction::decode(code, 0).for_each(|(instruction, _)| prologue.follow(instruction));
        prologue.layout
    }

    pub fn follow(&mut self, instruction: Instruction) {
        let Self { layout, constants } = self;
        match instruction {
            Instruction::Add {
                to: SP,
                from: SP,
                value,
            } => layout.size -= value.min(0),
            Instruction::Add { to, from, value } if to == from => {
                constants[to] = constants[to].wrapping_add(value)
            }
            Instruction::Load { to, value }
            | Instruction::Add {
                to,
                from: ZERO,
                value,
            } => constants[to] = value,
            Instruction::ShiftLeft { register, bits } => constants[register] <<= bits,
            Instruction::SubtractFromSp { register } => layout.size += constants[register],
            Instruction::Save { register, offset } => {
                let is_preserved = matches!(register, RA | 8 | 9 | 18..=27);
                if is_preserved && layout.saved.iter().all(|&(saved, _)| saved != register) {
                    layout.saved.push((register, offset - layout.size));
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::unwind::from_tables;
    use crate::{Settings, Workspace};

    #[test]
    fn a_frames_size_can_be_built_by_a_shift() {
        // `li a2, 9`, `slli a2, a2, 10` and `sub sp, sp, a2`, with the first two compressed and not.
        for build in [&[0x4625_u16, 0x062a][..], &[0x0613, 0x0090, 0x1613, 0x00a6]] {
            let code = build
                .iter()
                .chain(&[0x0133, 0x40c1])
                .flat_map(|half| half.to_le_bytes());
            assert_eq!(Prologue::read(&Vec::from_iter(code)).size, 9 << 10);
        }
    }

    /// A program serves as a large sample of optimised code that has both prologues and tables. The
    /// kernel would not: its linker script drops `.eh_frame`, where rustup's target puts them.
    #[test]
    fn prologues_agree_with_the_compilers_tables_at_every_call() {
        let workspace = Workspace::open(Path::new(env!("CARGO_MANIFEST_DIR"))).unwrap();
        let program = workspace.find(Some("mem-allocator")).unwrap();
        let file = workspace
            .system(program, &Settings::default())
            .unwrap()
            .root;
        let mut calls = 0;
        for function in file.functions() {
            let mut prologue = Prologue::new();
            let code = file.memory(function.start..function.end).unwrap();
            for (instruction, end) in instruction::decode(code, function.start) {
                prologue.follow(instruction);
                if matches!(instruction, Instruction::Call { .. })
                    && let Some(tables) = from_tables(&file, end - 1)
                    && tables.base == SP
                {
                    let summary = |layout: &Layout| (layout.size, layout.return_address());
                    let name = function.symbol;
                    assert_eq!(summary(&prologue.layout), summary(&tables), "{name}");
                    calls += 1;
                }
            }
        }
        assert!(calls > 100, "only {calls} calls have tables");
    }
}
