//! The names that `mke2fs` and `tune2fs` have for the features that `rsext4` may refuse.

use alloc::vec::Vec;
use rsext4::{ErrorContext, Ext4Error, FeatureSet};

const INCOMPATIBLE: &[(u32, &str)] = &[
    (0x8, "journal_dev"),
    (0x10, "meta_bg"),
    (0x100, "mmp"),
    (0x400, "ea_inode"),
    (0x4000, "large_dir"),
    (0x8000, "inline_data"),
    (0x1_0000, "encrypt"),
    (0x2_0000, "casefold"),
];

const READ_ONLY_COMPATIBLE: &[(u32, &str)] = &[
    (0x100, "quota"),
    (0x200, "bigalloc"),
    (0x1000, "read-only"),
    (0x2000, "project"),
    (0x8000, "verity"),
    (0x1_0000, "orphan_present"),
];

/// The features that caused `error`, as far as their names are known.
pub fn refused(error: &Ext4Error) -> Vec<&'static str> {
    let Some(ErrorContext::Feature { set, bits }) = error.context() else {
        return Vec::new();
    };
    let names = match set {
        FeatureSet::Incompatible => INCOMPATIBLE,
        FeatureSet::ReadOnlyCompatible => READ_ONLY_COMPATIBLE,
    };
    let names = names.iter().filter(|(bit, _)| bits & bit != 0);
    names.map(|&(_, name)| name).collect()
}
