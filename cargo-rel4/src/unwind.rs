//! Finds a frame's caller: by call frame information, or else by reading the function's prologue.

use addr2line::gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EndianSlice, LittleEndian, Register, RegisterRule,
    UnwindContext, UnwindSection,
};

use crate::executable::Executable;

pub const PC: usize = 0;
const RA: usize = 1;
pub const SP: usize = 2;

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

/// The caller's registers. `address` is within the frame's current instruction, and `function` is
/// where its function begins.
pub fn caller(
    file: &Executable,
    frame: &Registers,
    address: u64,
    function: Option<u64>,
    read_stack: impl Fn(u64) -> u64,
) -> Option<Registers> {
    let layout = from_tables(file, address)
        .or_else(|| Some(from_prologue(file.memory(function?..frame[PC])?)))
        // After a call through a wild pointer, the return address is still in its register.
        .unwrap_or(Layout {
            base: SP,
            ..Layout::default()
        });
    let mut caller = *frame;
    caller[SP] = frame.get(layout.base)?.wrapping_add_signed(layout.size);
    for (register, offset) in layout.saved {
        caller[register] = read_stack(caller[SP].wrapping_add_signed(offset));
    }
    // The call overwrote the caller's own return address: only a saved copy can give it back.
    caller[PC] = std::mem::take(&mut caller[RA]);
    (caller[PC] != 0 && caller[SP] >= frame[SP]).then_some(caller)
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

/// Follows `code`, a function from its start to the current instruction, in a straight line.
///
/// Whatever shrinks the frame belongs to an early return that was not taken, and is ignored.
fn from_prologue(mut code: &[u8]) -> Layout {
    let mut layout = Layout {
        base: SP,
        ..Layout::default()
    };
    // A large frame's size is built in a register first.
    let mut constants = [0; 32];
    while let Some((instruction, rest)) = Instruction::decode(code) {
        code = rest;
        match instruction {
            Instruction::Add { to: SP, value } => layout.size -= value.min(0),
            Instruction::Add { to, value } => constants[to] += value,
            Instruction::Load { to, value } => constants[to] = value,
            Instruction::SubtractFromSp { register } => layout.size += constants[register],
            Instruction::Save { register, offset } => {
                let is_preserved = matches!(register, RA | 8 | 9 | 18..=27);
                if is_preserved && layout.saved.iter().all(|&(saved, _)| saved != register) {
                    layout.saved.push((register, offset - layout.size));
                }
            }
            Instruction::Other => {}
        }
    }
    layout
}

/// The instructions that prologues are made of.
enum Instruction {
    Add {
        to: usize,
        value: i64,
    },
    Load {
        to: usize,
        value: i64,
    },
    SubtractFromSp {
        register: usize,
    },
    /// A store of a whole register, relative to the stack pointer.
    Save {
        register: usize,
        offset: i64,
    },
    Other,
}

impl Instruction {
    fn decode(code: &[u8]) -> Option<(Self, &[u8])> {
        if code.first()? & 3 == 3 {
            let (bytes, rest) = code.split_first_chunk()?;
            Some((Self::full(Bits(u32::from_le_bytes(*bytes))), rest))
        } else {
            let (bytes, rest) = code.split_first_chunk()?;
            Some((
                Self::compressed(Bits(u16::from_le_bytes(*bytes).into())),
                rest,
            ))
        }
    }

    fn full(bits: Bits) -> Self {
        let (to, first, second) = (bits.field(11, 7), bits.field(19, 15), bits.field(24, 20));
        match (bits.field(6, 0), bits.field(14, 12)) {
            // addi, addiw
            (0x13 | 0x1b, 0) if to == first => Self::Add {
                to,
                value: bits.signed(&[(31, 20)]),
            },
            // lui
            (0x37, _) => Self::Load {
                to,
                value: bits.signed(&[(31, 12)]) << 12,
            },
            // sub
            (0x33, 0) if (to, first, bits.field(31, 25)) == (SP, SP, 0x20) => {
                Self::SubtractFromSp { register: second }
            }
            // sd
            (0x23, 3) if first == SP => Self::Save {
                register: second,
                offset: bits.signed(&[(31, 25), (11, 7)]),
            },
            _ => Self::Other,
        }
    }

    fn compressed(bits: Bits) -> Self {
        let to = bits.field(11, 7);
        let value = bits.signed(&[(12, 12), (6, 2)]);
        match (bits.field(1, 0), bits.field(15, 13)) {
            // c.addi, c.addiw
            (1, 0 | 1) => Self::Add { to, value },
            // c.addi16sp
            (1, 3) if to == SP => {
                let value = bits.signed(&[(12, 12), (4, 3), (5, 5), (2, 2), (6, 6)]) << 4;
                Self::Add { to, value }
            }
            // c.lui
            (1, 3) => Self::Load {
                to,
                value: value << 12,
            },
            // c.sdsp
            (2, 7) => {
                let offset = bits.field(9, 7) << 6 | bits.field(12, 10) << 3;
                Self::Save {
                    register: bits.field(6, 2),
                    offset: offset as i64,
                }
            }
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy)]
struct Bits(u32);

impl Bits {
    fn field(self, high: u32, low: u32) -> usize {
        (self.0 << (31 - high) >> (31 - high + low)) as usize
    }

    /// Joins fields, the most significant first, into a signed number.
    fn signed(self, fields: &[(u32, u32)]) -> i64 {
        let sign = -(self.field(fields[0].0, fields[0].0) as i64);
        (fields.iter()).fold(sign, |value, &(high, low)| {
            value << (high - low + 1) | self.field(high, low) as i64
        })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::Workspace;

    /// The kernel serves as a large sample of optimised code that has both prologues and tables.
    #[test]
    fn prologues_agree_with_the_compilers_tables_at_every_call() {
        let workspace = Workspace::open(Path::new(env!("CARGO_MANIFEST_DIR"))).unwrap();
        let file = Executable::read(workspace.kernel().unwrap()).unwrap();
        let return_address = |layout: &Layout| {
            layout
                .saved
                .iter()
                .copied()
                .find(|&(register, _)| register == RA)
        };
        let mut calls = 0;
        for (name, symbol) in file
            .symbols()
            .filter(|(_, symbol)| symbol.st_symtype() == elf::abi::STT_FUNC)
        {
            let code = file
                .memory(symbol.st_value..symbol.st_value + symbol.st_size)
                .unwrap();
            let mut rest = code;
            while let Some((_, after)) = Instruction::decode(rest) {
                // `jal ra` or `jalr ra`
                let is_call = matches!(
                    u16::from_le_bytes([rest[0], rest[1]]) & 0xfff,
                    0x0ef | 0x0e7
                );
                rest = after;
                let done = &code[..code.len() - rest.len()];
                let tables =
                    is_call.then(|| from_tables(&file, symbol.st_value + done.len() as u64 - 1));
                if let Some(tables) = tables.flatten().filter(|tables| tables.base == SP) {
                    let prologue = from_prologue(done);
                    assert_eq!(prologue.size, tables.size, "{name}");
                    assert_eq!(return_address(&prologue), return_address(&tables), "{name}");
                    calls += 1;
                }
            }
        }
        assert!(calls > 100, "only {calls} calls have tables");
    }
}
