//! The names that `mke2fs` and `tune2fs` have for the features that `rsext4` may refuse.

use alloc::vec::Vec;
use rsext4::superblock::Ext4Superblock;
use rsext4::{ErrorContext, Ext4Error, FeatureSet};

const INCOMPATIBLE: &[(u32, &str)] = &[
    (
        Ext4Superblock::EXT4_FEATURE_INCOMPAT_JOURNAL_DEV,
        "journal_dev",
    ),
    (Ext4Superblock::EXT4_FEATURE_INCOMPAT_META_BG, "meta_bg"),
    (Ext4Superblock::EXT4_FEATURE_INCOMPAT_MMP, "mmp"),
    (Ext4Superblock::EXT4_FEATURE_INCOMPAT_EA_INODE, "ea_inode"),
    (Ext4Superblock::EXT4_FEATURE_INCOMPAT_LARGEDIR, "large_dir"),
    (
        Ext4Superblock::EXT4_FEATURE_INCOMPAT_INLINE_DATA,
        "inline_data",
    ),
    (Ext4Superblock::EXT4_FEATURE_INCOMPAT_ENCRYPT, "encrypt"),
    // `rsext4` has no constant for this one.
    (0x2_0000, "casefold"),
];

const READ_ONLY_COMPATIBLE: &[(u32, &str)] = &[
    (Ext4Superblock::EXT4_FEATURE_RO_COMPAT_QUOTA, "quota"),
    (Ext4Superblock::EXT4_FEATURE_RO_COMPAT_BIGALLOC, "bigalloc"),
    (Ext4Superblock::EXT4_FEATURE_RO_COMPAT_READONLY, "read-only"),
    (Ext4Superblock::EXT4_FEATURE_RO_COMPAT_PROJECT, "project"),
    (Ext4Superblock::EXT4_FEATURE_RO_COMPAT_VERITY, "verity"),
    (
        Ext4Superblock::EXT4_FEATURE_RO_COMPAT_ORPHAN_PRESENT,
        "orphan_present",
    ),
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
