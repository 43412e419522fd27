//! Random and damaged input to the decoders: each refuses it, or gives what the input says.

#![cfg(not(rel4_loom))]

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rel4_sys::boot_info::{ChunkHeader, find_chunk};
use rel4_sys::error::KernelError;
use rel4_sys::fault::Fault;
use rel4_sys::message::{MAX_CAPS, MAX_WORDS, MessageInfo};
use rel4_sys::tool::bundle::{Bundle, Contents, Program};
use rel4_sys::tool::report::Report;

/// A name, arguments, and child programs.
type Parts = (String, Vec<String>, Vec<(String, Vec<u8>)>);

fn parts() -> impl Strategy<Value = Parts> {
    let text = || vec(any::<char>(), 0..6).prop_map(String::from_iter);
    let program = (text(), vec(any::<u8>(), 0..50));
    (text(), vec(text(), 0..4), vec(program, 0..3))
}

fn pack((name, arguments, programs): &Parts) -> Vec<u8> {
    let mut bytes = Vec::new();
    let contents = Contents {
        name,
        arguments: &Vec::from_iter(arguments.iter().map(String::as_str)),
        programs: &Vec::from_iter(programs.iter().map(|(name, elf)| Program { name, elf })),
        ..Contents::default()
    };
    contents.write(|piece| bytes.extend(piece));
    bytes
}

fn unpack(bundle: Bundle) -> Parts {
    let programs = bundle.programs();
    let programs = programs.map(|program| (program.name.into(), program.elf.into()));
    let arguments = bundle.arguments().map(String::from);
    (
        bundle.name().into(),
        arguments.collect(),
        programs.collect(),
    )
}

fn report_line() -> impl Strategy<Value = String> {
    let keyword = select(&["test", "started", "skipped", "crash", "stack", "end", ""][..]);
    let field = prop_oneof![
        30 => any::<u64>().prop_map(|number| format!("{number:x}")),
        1 => Just("1".repeat(17)),
    ];
    let word = select(&["", "true", "false", "panics", "returns", "é"][..]).prop_map(String::from);
    let fields = prop_oneof![vec(field, 0..40), vec(word, 0..5)];
    (keyword, fields).prop_map(|(keyword, fields)| format!("{keyword} {}", fields.join(" ")))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_fault_survives_encoding(label in 0..6usize, words in prop::array::uniform11(0..8usize)) {
        if let Some(fault) = Fault::decode(label, words) {
            let (label, words) = fault.encode();
            prop_assert_eq!(Fault::decode(label, words), Some(fault));
        }
    }

    #[test]
    fn any_bundle_reads_back(parts in parts()) {
        let bytes = pack(&parts);
        prop_assert_eq!(Bundle::parse(&bytes).map(unpack), Some(parts));
    }

    #[test]
    fn a_damaged_bundle_is_refused_or_has_every_entry_it_counts(
        parts in parts(),
        damage in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        const ARGUMENT_COUNT: usize = 8;
        let mut bytes = pack(&parts);
        for (place, byte) in damage {
            let place = place.index(bytes.len().min(200));
            bytes[place] = byte;
        }
        if let Some((_, arguments, _)) = Bundle::parse(&bytes).map(unpack) {
            prop_assert_eq!(&(arguments.len() as u32).to_le_bytes(), &bytes[ARGUMENT_COUNT..][..4]);
        }
    }

    #[test]
    fn a_report_that_parses_prints_as_itself(line in report_line()) {
        let (mut words, mut more_words) = ([0; _], [0; _]);
        if let Some(report) = Report::parse(&line, &mut words) {
            let printed = report.to_string();
            prop_assert_eq!(Report::parse(&printed[1..printed.len() - 1], &mut more_words), Some(report));
        }
    }

    #[test]
    fn a_chunk_is_found_only_behind_its_own_header(
        words in vec(prop_oneof![0..3usize, (0..6usize).prop_map(|words| 8 * words), any::<usize>()], 0..12),
        id in 0..3usize,
    ) {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        if let Some(content) = find_chunk(&bytes, id) {
            let header = (content.as_ptr().addr() - bytes.as_ptr().addr()) / 8 - 2;
            prop_assert_eq!(&words[header..][..2], [id, size_of::<ChunkHeader>() + content.len()]);
        }
    }

    #[test]
    fn an_error_that_decodes_survives_encoding(
        label in 0..12usize,
        words in prop::array::uniform(prop_oneof![0..6usize, any::<usize>()]),
    ) {
        if let Some(error) = KernelError::decode(label, words) {
            let (same_label, words, length) = error.encode();
            prop_assert_eq!((same_label, KernelError::decode(label, words)), (label, Some(error)));
            prop_assert!(words[length..].iter().all(|&word| word == 0));
        }
    }

    #[test]
    fn no_message_info_counts_more_than_a_message_holds(word: usize) {
        let info = MessageInfo(word);
        prop_assert!(info.length() <= MAX_WORDS && info.caps() <= MAX_CAPS);
    }
}
