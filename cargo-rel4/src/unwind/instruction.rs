//! Decodes the RV64GC instructions that make frames, calls and addresses.

use std::iter;

use super::{RA, SP};

/// The register that always holds 0.
pub const ZERO: usize = 0;

#[derive(Clone, Copy)]
pub enum Instruction {
    Add {
        to: usize,
        from: usize,
        value: i64,
    },
    Load {
        to: usize,
        value: i64,
    },
    /// The upper part of an address, which an `Add` or a `Call` completes.
    LoadUpper {
        to: usize,
        address: u64,
    },
    /// Of a register in place.
    ShiftLeft {
        register: usize,
        bits: u32,
    },
    SubtractFromSp {
        register: usize,
    },
    /// A store of a whole register, relative to the stack pointer.
    Save {
        register: usize,
        offset: i64,
    },
    /// The target is `offset`, plus the register if there is one.
    Call {
        register: Option<usize>,
        offset: i64,
    },
    Jump {
        target: u64,
    },
    Other,
}

/// Each instruction of `code`, which lies at `address`, with the address of its end.
pub fn decode(mut code: &[u8], mut address: u64) -> impl Iterator<Item = (Instruction, u64)> {
    iter::from_fn(move || {
        let (instruction, length) = if code.first()? & 3 == 3 {
            let bits = Bits(u32::from_le_bytes(*code.first_chunk()?));
            (Instruction::full(bits, address), 4)
        } else {
            let bits = Bits(u16::from_le_bytes(*code.first_chunk()?).into());
            (Instruction::compressed(bits, address), 2)
        };
        (code, address) = (&code[length..], address + length as u64);
        Some((instruction, address))
    })
}

impl Instruction {
    fn full(bits: Bits, address: u64) -> Self {
        let (to, from, second) = (bits.field(11, 7), bits.field(19, 15), bits.field(24, 20));
        let (lower, upper) = (bits.signed(&[(31, 20)]), bits.signed(&[(31, 12)]) << 12);
        match (bits.field(6, 0), bits.field(14, 12)) {
            // addi, addiw
            (0x13 | 0x1b, 0) => Self::Add {
                to,
                from,
                value: lower,
            },
            // slli
            (0x13, 1) if to == from && bits.field(31, 26) == 0 => Self::ShiftLeft {
                register: to,
                bits: bits.field(25, 20) as u32,
            },
            // lui
            (0x37, _) => Self::Load { to, value: upper },
            // auipc
            (0x17, _) => Self::LoadUpper {
                to,
                address: address.wrapping_add_signed(upper),
            },
            // sub
            (0x33, 0) if (to, from, bits.field(31, 25)) == (SP, SP, 0x20) => {
                Self::SubtractFromSp { register: second }
            }
            // sd
            (0x23, 3) if from == SP => Self::Save {
                register: second,
                offset: bits.signed(&[(31, 25), (11, 7)]),
            },
            // jalr
            (0x67, 0) if to == RA => Self::Call {
                register: Some(from),
                offset: lower,
            },
            // jal
            (0x6f, _) => {
                let distance = bits.signed(&[(31, 31), (19, 12), (20, 20), (30, 21)]) << 1;
                let target = address.wrapping_add_signed(distance);
                match to {
                    RA => Self::Call {
                        register: None,
                        offset: target as i64,
                    },
                    _ => Self::Jump { target },
                }
            }
            _ => Self::Other,
        }
    }

    fn compressed(bits: Bits, address: u64) -> Self {
        let to = bits.field(11, 7);
        let value = bits.signed(&[(12, 12), (6, 2)]);
        match (bits.field(1, 0), bits.field(15, 13)) {
            // c.addi, c.addiw
            (1, 0 | 1) => Self::Add {
                to,
                from: to,
                value,
            },
            // c.li
            (1, 2) => Self::Add {
                to,
                from: ZERO,
                value,
            },
            // c.slli
            (2, 0) => Self::ShiftLeft {
                register: to,
                bits: (value & 63) as u32,
            },
            // c.addi16sp
            (1, 3) if to == SP => {
                let value = bits.signed(&[(12, 12), (4, 3), (5, 5), (2, 2), (6, 6)]) << 4;
                Self::Add {
                    to,
                    from: to,
                    value,
                }
            }
            // c.lui
            (1, 3) => Self::Load {
                to,
                value: value << 12,
            },
            // c.j
            (1, 5) => {
                let places = [
                    (12, 12),
                    (8, 8),
                    (10, 9),
                    (6, 6),
                    (7, 7),
                    (2, 2),
                    (11, 11),
                    (5, 3),
                ];
                Self::Jump {
                    target: address.wrapping_add_signed(bits.signed(&places) << 1),
                }
            }
            // c.jalr
            (2, 4) if to != 0 && (bits.field(12, 12), bits.field(6, 2)) == (1, 0) => Self::Call {
                register: Some(to),
                offset: 0,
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
