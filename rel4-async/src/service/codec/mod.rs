//! postcard's format, with what a server needs around it: limits on nesting and on the size in
//! memory, one copy for a `Vec<u8>`, and handles.
//!
//! postcard reads and writes the numbers and strings. This module walks through what contains them.

mod decode;
mod encode;

pub use decode::{Decoded, decode};
pub use encode::{Append, Fill, encode};

use crate::Error;

/// The most levels of lists, maps, tuples, structs, enums and options within each other.
const MAX_DEPTH: usize = 256;
/// A decoded value's lists, maps and boxes may take this many times the service's `max_bytes`.
const EXPANSION: usize = 32;

const TOO_DEEP: Error = Error::InvalidInput("a value is nested more than 256 levels deep");
const TOO_DEEP_FOR_STACK: Error =
    Error::InvalidInput("a value is nested too deep for the stack of the thread that receives it");
const TOO_MANY_ITEMS: Error = Error::InvalidInput(
    "the lists, maps and boxes of a value would take over 32 times the service's `max_bytes` in memory",
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Result;
    use alloc::boxed::Box;
    use alloc::collections::BTreeMap;
    use alloc::string::String;
    use alloc::vec::Vec;
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Serialize};

    const MAX_BYTES: usize = 64 << 10;

    fn write(value: &impl Serialize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        encode(value, Append(&mut bytes), MAX_BYTES, None).map(|_| bytes)
    }

    fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
        decode(bytes, MAX_BYTES, None).map(|decoded| decoded.value)
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Wrapper(Option<i128>);

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Tree {
        Empty,
        Bytes(Vec<u8>),
        Pair(char, f32),
        Named { wrapper: Wrapper, text: String },
        List(Vec<Tree>),
        Map(BTreeMap<u16, Tree>),
        Next(Box<Tree>),
    }

    fn trees() -> impl Strategy<Value = Tree> {
        let leaves = prop_oneof![
            Just(Tree::Empty),
            vec(any::<u8>(), 0..600).prop_map(Tree::Bytes),
            (any::<char>(), -9f32..9.0).prop_map(|(letter, number)| Tree::Pair(letter, number)),
            any::<(Option<i128>, String)>().prop_map(|(number, text)| Tree::Named {
                wrapper: Wrapper(number),
                text
            }),
        ];
        leaves.prop_recursive(4, 32, 4, |inner| {
            prop_oneof![
                vec(inner.clone(), 0..4).prop_map(Tree::List),
                btree_map(any::<u16>(), inner, 0..4).prop_map(Tree::Map)
            ]
        })
    }

    proptest! {
        #[test]
        fn the_format_is_postcards(tree in trees()) {
            let bytes = postcard::to_allocvec(&tree).unwrap();
            prop_assert_eq!(write(&tree), Ok(bytes.clone()));
            prop_assert_eq!(read(&bytes), Ok(tree));
        }

        #[test]
        fn numbers_of_any_length_read_as_they_do_for_postcard(
            mut bytes in vec(0x80..=0xffu8, 0..11),
            last in prop_oneof![0..0x20u8, any::<u8>()],
        ) {
            bytes.push(last);
            prop_assert_eq!(read::<u32>(&bytes).ok(), postcard::from_bytes(&bytes).ok());
            prop_assert_eq!(read::<u64>(&bytes).ok(), postcard::from_bytes(&bytes).ok());
            if let Ok(number) = read::<u64>(&bytes) {
                prop_assert_eq!(write(&number), Ok(postcard::to_allocvec(&number).unwrap()));
            }
        }

        #[test]
        fn random_bytes_read_as_they_do_for_postcard(bytes in vec(prop_oneof![6 => 0..7u8, 1 => any::<u8>()], 0..60)) {
            // By their bytes, since a float may not equal itself.
            let [ours, theirs] = [read::<Tree>(&bytes).ok(), postcard::from_bytes(&bytes).ok()].map(|tree| tree.map(|tree| write(&tree)));
            prop_assert_eq!(ours, theirs);
        }
    }

    #[test]
    fn both_ends_allow_the_same_depth() {
        let chain = |depth| (0..depth).fold(Tree::Empty, |tree, _| Tree::Next(Box::new(tree)));
        let bytes = |depth| postcard::to_allocvec(&chain(depth)).unwrap();
        assert_eq!(write(&chain(MAX_DEPTH)), Ok(bytes(MAX_DEPTH)));
        assert_eq!(read(&bytes(MAX_DEPTH)), Ok(chain(MAX_DEPTH)));
        assert_eq!(write(&chain(MAX_DEPTH + 1)), Err(TOO_DEEP));
        assert_eq!(read::<Tree>(&bytes(MAX_DEPTH + 1)), Err(TOO_DEEP));
    }

    #[test]
    fn a_short_message_cannot_stand_for_a_huge_value() {
        let count = |count: usize| postcard::to_allocvec(&count).unwrap();
        assert_eq!(
            read::<Vec<()>>(&count(MAX_BYTES)).map(|list| list.len()),
            Ok(MAX_BYTES)
        );
        assert_eq!(read::<Vec<()>>(&count(usize::MAX)), Err(TOO_MANY_ITEMS));
        assert_eq!(
            read::<BTreeMap<(), ()>>(&count(usize::MAX)),
            Err(TOO_MANY_ITEMS)
        );
        assert_eq!(write(&[(); usize::MAX].as_slice()), Err(TOO_MANY_ITEMS));
        let nested = postcard::to_allocvec(&[[(); MAX_BYTES].as_slice(); 2].as_slice()).unwrap();
        assert_eq!(read::<Vec<Vec<()>>>(&nested), Err(TOO_MANY_ITEMS));
        let nones = postcard::to_allocvec(&[None::<u8>; 10_000].as_slice()).unwrap();
        assert_eq!(read::<Vec<Option<[u64; 32]>>>(&nones), Err(TOO_MANY_ITEMS));
        let empty = postcard::to_allocvec(&[""; MAX_BYTES - 3].as_slice()).unwrap();
        assert!(read::<Vec<String>>(&empty).is_ok());
    }
}
