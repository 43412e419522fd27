//! The configurations in which the suite boots a binary.

use anyhow::{Result, ensure};
use rel4_sys::label::Abi;

use super::Extent;
use crate::settings::{Board, Overrides};
use crate::workspace::Binary;

/// Each one names the cores and the backend, so that its flags select it alone.
type Configuration = &'static [(&'static str, &'static str)];

/// For every guest test and example.
const BASIC: &[Configuration] = &[
    &[("cores", "1"), ("uintr", "aia")],
    &[("cores", "1"), ("uintr", "notify")],
    &[("cores", "4"), ("uintr", "aia")],
    &[("cores", "4"), ("uintr", "notify")],
];

/// Between them they have both numbers of cores and both backends.
const QUICK: &[Configuration] = &[BASIC[1], BASIC[2]];

/// For the guest tests, unless the user has chosen any of these settings.
#[rustfmt::skip]
const EXTRA: &[Configuration] = &[
    &[("cores", "1"), ("uintr", "auto"), ("stock-abi", "true"), ("machine", "plic")],
    &[("cores", "4"), ("uintr", "auto"), ("stock-abi", "true")],
    &[("cores", "4"), ("uintr", "auto"), ("machine", "plic")],
    &[("cores", "4"), ("uintr", "aia"), ("debug", "true")],
    &[("cores", "4"), ("uintr", "aia"), ("abi", "mcs")],
];

/// The distinct configurations of `binary` that its manifest allows, each with `chosen` applied.
pub fn configurations(
    binary: Binary,
    chosen: &Overrides,
    extent: Extent,
) -> Result<Vec<Overrides>> {
    let mut all = whole_matrix(binary, chosen)?;
    if extent == Extent::Quick {
        let quick = allowed(binary, QUICK.iter(), chosen)?;
        // A binary that `only` keeps out of both still runs once.
        all.truncate(1);
        return Ok(if quick.is_empty() { all } else { quick });
    }
    Ok(all)
}

fn whole_matrix(binary: Binary, chosen: &Overrides) -> Result<Vec<Overrides>> {
    let mut varied = BASIC.iter().chain(EXTRA).copied().flatten();
    let is_narrowed = varied.any(|(name, _)| chosen.sets(name));
    let has_extra = binary.is_test() && !is_narrowed;
    let candidates = BASIC.iter().chain(if has_extra { EXTRA } else { &[] });
    let allowed = allowed(binary, candidates, chosen)?;
    ensure!(
        !allowed.is_empty() || !chosen.flags().is_empty(),
        "`only` allows `{}` none of the suite's configurations",
        binary.name()
    );
    Ok(allowed)
}

fn allowed(
    binary: Binary,
    candidates: impl Iterator<Item = &'static Configuration>,
    chosen: &Overrides,
) -> Result<Vec<Overrides>> {
    let metadata = binary.metadata()?;
    let settings_of = |overrides: &Overrides| metadata.overrides.then(overrides).settings();
    let has_uintc = settings_of(chosen).board == Board::Uintc;
    let mut allowed = Vec::<Overrides>::new();
    for configuration in candidates {
        let mut overrides = Overrides::default();
        for &(name, text) in *configuration {
            // On that machine its own backend takes the place of `aia`.
            let is_replaced = has_uintc && (name, text) == ("uintr", "aia");
            overrides.push(name, if is_replaced { "uintc" } else { text })?;
        }
        let overrides = overrides.then(chosen);
        let with_manifest = metadata.overrides.then(&overrides);
        let settings = with_manifest.settings();
        // Under MCS the SDK needs the extensions. A user who asks for both gets that as an error.
        let conflicts = settings.stock_abi && settings.abi == Abi::Mcs;
        let is_wanted = !conflicts || (chosen.sets("stock-abi") && chosen.sets("abi"));
        let is_new = (allowed.iter()).all(|other| settings_of(other) != settings);
        if is_wanted && is_new && metadata.allows(&with_manifest) {
            allowed.push(overrides);
        }
    }
    Ok(allowed)
}
