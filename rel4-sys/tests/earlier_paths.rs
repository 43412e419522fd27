//! Items that have moved are still found where programs of earlier releases look for them.

#![cfg(not(rel4_loom))]

use rel4_sys::{boot_info, bundle, extension, image, report, ring, syscall_buffer, tool};

#[test]
fn the_earlier_paths_name_the_same_items() {
    let _: tool::bundle::Locator = bundle::Locator::EMPTY;
    let _: tool::report::Report = report::Report::Passed;
    let _: extension::ring::Corrupt = ring::Corrupt;
    let _: extension::syscall_buffer::Layout = syscall_buffer::Layout::new(64);
    assert_eq!(boot_info::CHUNK_EXTENSIONS, 0x7265_6c34);
    assert_eq!([0, 2].map(image::exit_command), [0x5555, 0x2_3333]);
}

#[test]
fn a_match_on_the_backend_in_a_bundle_stays_exhaustive() {
    let number = |uintr| match uintr {
        bundle::Uintr::Auto | bundle::Uintr::Aia | bundle::Uintr::Notify => uintr as u8,
    };
    assert_eq!(number(bundle::Uintr::Notify), 2);
}
