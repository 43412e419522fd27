//! The numbers of `rel4-sys` as C macros. cbindgen cannot read them, since Rust macros declare them.

use bitflags::Flags;
use rel4_sys::label::{Abi, Label};
use rel4_sys::object::{ObjectType, Rights, VmAttributes};
use rel4_sys::protocol::broker::SIGNAL_BADGES;

pub fn all() -> String {
    let objects = |abi: Abi| {
        let named = |&kind| (format!("{kind:?}"), abi.object_number(kind));
        macros("OBJECT", ObjectType::ALL.iter().map(named))
    };
    let rights = Rights::iter_defined_names().chain([("ALL", Rights::all())]);
    let rights = rights.map(|(name, rights)| (name.into(), rights.bits()));
    let attributes = VmAttributes::iter_defined_names();
    let attributes = attributes.map(|(name, attribute)| (name.into(), attribute.bits()));
    let is_common = |label| {
        let others = [Abi::SingleCore, Abi::Mcs].map(|abi| abi.number(label));
        others == [Abi::Smp.number(label); 2]
    };
    let labels = |abi: Abi, common: bool| {
        let chosen = (Label::ALL.iter()).filter(|&&label| is_common(label) == common);
        let named = |&label| Some((format!("{label:?}"), abi.number(label)?));
        macros("LABEL", chosen.filter_map(named))
    };
    format!(
        "
// Define REL4_MCS for a root task with the `mcs` ABI, or REL4_SINGLE_CORE for one with `single-core`.
// A child of an SDK program defines neither, on any kernel.

// The types of objects, for `rel4_prep_retype`.
#ifndef REL4_MCS
{}#else
{}#endif

// The bits of `seL4_CapRights`. Combine them with `|`.
{}
// `seL4_RISCV_VMAttributes`. With none set, a mapping is executable.
{}
// The labels of invocations, for `rel4_prep_invoke`. Those from 256 up are extensions.
{}
// Those that each ABI numbers in its own way.
#if defined(REL4_MCS)
{}#elif defined(REL4_SINGLE_CORE)
{}#else
{}#endif

// A signal that is meant for the ring has a badge of only these bits, and at least one of them.
#define REL4_SIGNAL_BADGES {SIGNAL_BADGES:#x}ul",
        objects(Abi::Smp),
        objects(Abi::Mcs),
        macros("RIGHTS", rights),
        macros("VM", attributes),
        labels(Abi::Smp, true),
        labels(Abi::Mcs, false),
        labels(Abi::SingleCore, false),
        labels(Abi::Smp, false),
    )
}

fn macros(group: &str, numbers: impl Iterator<Item = (String, usize)>) -> String {
    let line = |(name, number): (String, _)| {
        format!("#define REL4_{group}_{} {number}\n", upper_case(&name))
    };
    numbers.map(line).collect()
}

/// `CNodeSaveCaller` becomes `CNODE_SAVE_CALLER`.
fn upper_case(name: &str) -> String {
    let mut result = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && result.ends_with(char::is_lowercase) {
            result.push('_');
        }
        result.push(letter);
    }
    result.to_uppercase()
}
