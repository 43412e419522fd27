//! The `FDT_NOP` tokens that a boot loader leaves where it has deleted a node or a property. The
//! `fdt` crate panics at some of them, and takes others for the end of a node.

use super::CELL;

const BEGIN_NODE: usize = 1;
const END_NODE: usize = 2;
const PROPERTY: usize = 3;
const NOP: usize = 4;
const END: usize = 9;

/// Where the header has the offset of the structure block, and its size.
const BLOCK_OFFSET: usize = 8;
const BLOCK_SIZE: usize = 36;

/// Removes the NOPs from a flattened tree, in place. Its total size stays. A tree that has none, or
/// that is malformed, is not written to.
pub fn remove_nops(tree: &mut [u8]) {
    let _ = try_remove_nops(tree);
}

fn try_remove_nops(tree: &mut [u8]) -> Option<()> {
    let (offset, size) = (cell(tree, BLOCK_OFFSET)?, cell(tree, BLOCK_SIZE)?);
    let block = tree.get_mut(offset..)?.get_mut(..size)?;
    let (mut end, mut has_nops) = (0, false);
    while cell(block, end)? != END {
        has_nops |= cell(block, end)? == NOP;
        end = after_token(block, end)?;
    }
    if has_nops {
        let (mut read, mut written) = (0, 0);
        while read <= end {
            let next = after_token(block, read)?;
            if cell(block, read)? != NOP {
                block.copy_within(read..next, written);
                written += next - read;
            }
            read = next;
        }
        tree[BLOCK_SIZE..][..CELL].copy_from_slice(&(written as u32).to_be_bytes());
    }
    Some(())
}

/// Where the token that starts at `start` ends, with its name or value.
fn after_token(block: &[u8], start: usize) -> Option<usize> {
    let rest = start + CELL;
    let length = match cell(block, start)? {
        BEGIN_NODE => block[rest..].iter().position(|&byte| byte == 0)? + 1,
        PROPERTY => 2 * CELL + cell(block, rest)?,
        END_NODE | NOP | END => 0,
        _ => return None,
    };
    Some(rest + length.next_multiple_of(CELL))
}

fn cell(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use proptest::prelude::*;
    use std::vec::Vec;

    const HEADER_CELLS: usize = 10;
    /// A root with a child `a`. A property's value looks like a NOP, and must stay.
    const TOKENS: [&[usize]; 6] = [
        &[BEGIN_NODE, 0],
        &[PROPERTY, 4, 0, NOP],
        &[BEGIN_NODE, 0x6100_0000],
        &[END_NODE],
        &[END_NODE],
        &[END],
    ];

    fn tree(block: &[usize]) -> Vec<u8> {
        let mut header = [0; HEADER_CELLS];
        header[BLOCK_OFFSET / CELL] = HEADER_CELLS * CELL;
        header[BLOCK_SIZE / CELL] = block.len() * CELL;
        let cells = header.iter().chain(block);
        Vec::from_iter(cells.flat_map(|&cell| (cell as u32).to_be_bytes()))
    }

    proptest! {
        #[test]
        fn nops_before_any_token_go_and_nothing_else_does(counts in prop::array::uniform6(0..3usize)) {
            let with_nops = (TOKENS.iter().zip(counts))
                .flat_map(|(token, count)| [NOP].repeat(count).into_iter().chain(token.to_vec()));
            let mut bytes = tree(&Vec::from_iter(with_nops));
            remove_nops(&mut bytes);
            prop_assert!(bytes.starts_with(&tree(&TOKENS.concat())));
        }

        #[test]
        fn a_block_without_an_end_is_left_alone(block in prop::collection::vec(0..END, 0..12)) {
            let mut bytes = tree(&block);
            remove_nops(&mut bytes);
            prop_assert_eq!(bytes, tree(&block));
        }
    }
}
