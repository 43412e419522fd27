//! The numbers of `rel4-sys` as C macros. cbindgen cannot read them, since Rust macros declare them.

use bitflags::Flags;
use rel4_sys::label::{Abi, Label};
use rel4_sys::object::{ObjectType, Rights, VmAttributes};
use rel4_sys::protocol::broker::SIGNAL_BADGES;

pub fn all() -> String {
    let objects = ObjectType::ALL.iter();
    let objects = objects.map(|&kind| (format!("{kind:?}"), kind as usize));
    let rights = Rights::iter_defined_names().chain([("ALL", Rights::all())]);
    let rights = rights.map(|(name, rights)| (name.into(), rights.bits()));
    let attributes = VmAttributes::iter_defined_names();
    let attributes = attributes.map(|(name, attribute)| (name.into(), attribute.bits()));
    let is_common = |label| Abi::Smp.number(label) == Abi::SingleCore.number(label);
    let labels = |abi: Abi, common: bool| {
        let chosen = (Label::ALL.iter()).filter(|&&label| is_common(label) == common);
        let named = |&label| Some((format!("{label:?}"), abi.number(label)?));
        macros("LABEL", chosen.filter_map(named))
    };
    format!(
        "
// The types of objects, for `rel4_prep_retype`.
{}
// The bits of `seL4_CapRights`. Combine them with `|`.
{}
// `seL4_RISCV_VMAttributes`. With none set, a mapping is executable.
{}
// The labels of invocations, for `rel4_prep_invoke`. Those from 256 up are extensions.
{}
// Define REL4_SINGLE_CORE for a kernel with the `single-core` ABI, which numbers these differently.
#ifndef REL4_SINGLE_CORE
{}#else
{}#endif

// A signal that is meant for the ring has a badge of only these bits, and at least one of them.
#define REL4_SIGNAL_BADGES {SIGNAL_BADGES:#x}ul",
        macros("OBJECT", objects),
        macros("RIGHTS", rights),
        macros("VM", attributes),
        labels(Abi::Smp, true),
        labels(Abi::Smp, false),
        labels(Abi::SingleCore, false),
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
