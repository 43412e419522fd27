//! Shortens a backtrace to the frames that tell where the program was.

use std::collections::HashSet;
use std::path::Path;

use crate::symbols::Frame;

/// A shorter run of repeated frames is easier to read in full.
const FEWEST_REPEATS: usize = 3;

/// The SDK's crates, and those that it runs tasks with.
const RUNTIME_CRATES: &[&str] = &[
    "futures-core",
    "futures-util",
    "rel4-async",
    "rel4-executor",
    "rel4-sys",
    "uintr-rt",
];

impl Frame {
    /// Whether it is in Rust's own libraries or in the SDK's runtime.
    fn is_runtime(&self) -> bool {
        let Some((file, _)) = &self.place else {
            let first = self.name.trim_start_matches('<').split("::").next();
            let first = first.unwrap_or_default().replace('_', "-");
            return RUNTIME_CRATES.contains(&&*first)
                || ["core", "alloc", "rel4", "--rustc"].contains(&&*first);
        };
        let Some((package, _)) = file.rsplit_once("/src/") else {
            return false;
        };
        let (parent, folder) = package.rsplit_once('/').unwrap_or(("", package));
        let unversioned = folder.trim_end_matches(|c: char| c.is_ascii_digit() || "-.".contains(c));
        match unversioned {
            "core" | "alloc" => parent.ends_with("library"),
            // The folder of `rel4-executor` in a checkout of the SDK.
            "executor" => Path::new(parent).join(crate::SDK_PACKAGE).is_dir(),
            name => RUNTIME_CRATES.contains(&name),
        }
    }
}

/// What to do with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Show,
    /// It is part of a recursion whose frames are all shown above.
    Repeat,
    Runtime,
}

/// The treatment of each of `frames`, which begin with the innermost.
pub fn fold(frames: &[&Frame], keep_runtime: bool) -> Vec<Treatment> {
    let mut seen = HashSet::new();
    let is_repeat = Vec::from_iter(frames.iter().map(|frame| !seen.insert(frame)));
    seen.retain(|frame| frame.is_runtime());
    let is_runtime = Vec::from_iter(frames.iter().map(|frame| seen.contains(frame)));
    // A thread of the SDK has nothing else to show.
    let first_own = (is_runtime.iter().position(|own| !own)).filter(|_| !keep_runtime);

    let mut treatments = Vec::new();
    for run in is_repeat.chunk_by(PartialEq::eq) {
        let indices = treatments.len()..treatments.len() + run.len();
        let has_own = is_runtime[indices.clone()].contains(&false);
        treatments.extend(indices.map(|index| match first_own {
            _ if run[0] && run.len() >= FEWEST_REPEATS && (has_own || first_own.is_none()) => {
                Treatment::Repeat
            }
            // The call that the program made last, such as `unwrap`, is often the cause.
            Some(first) if is_runtime[index] && index + 1 != first => Treatment::Runtime,
            _ => Treatment::Show,
        }));
    }
    treatments
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a function, and a capital one is the runtime's.
    fn folded(calls: &str, keep_runtime: bool) -> String {
        let frames = Vec::from_iter(calls.chars().map(|name| {
            let package = if name.is_uppercase() {
                "rel4-async"
            } else {
                "app"
            };
            Frame {
                name: name.into(),
                place: Some((format!("/{package}/src/lib.rs"), 1)),
            }
        }));
        let treatments = fold(&Vec::from_iter(&frames), keep_runtime);
        let letter = |(name, treatment)| match treatment {
            Treatment::Show => name,
            Treatment::Repeat => '=',
            Treatment::Runtime => '.',
        };
        calls.chars().zip(treatments).map(letter).collect()
    }

    #[test]
    fn folds_recursion_of_any_shape() {
        assert_eq!(folded("aaaaam", false), "a====m");
        assert_eq!(folded("abcabcabcm", false), "abc======m");
        assert_eq!(folded("abaabbbacabbam", false), "ab======c====m");
        assert_eq!(folded("aPQaPQaPQmR", false), "a..======m.");
        assert_eq!(folded("aabm", false), "aabm");
    }

    #[test]
    fn folds_the_runtime_but_for_the_programs_last_call() {
        assert_eq!(folded("PQUabRSmT", false), "..Uab..m.");
        assert_eq!(folded("PQUabRSmT", true), "PQUabRSmT");
        assert_eq!(folded("PQR", false), "PQR");
    }

    #[test]
    fn a_users_crate_is_not_taken_for_the_runtime() {
        for (file, is_runtime) in [
            ("/rustc/5980/library/core/src/option.rs", true),
            ("/registry/src/index/futures-util-0.3.31/src/lib.rs", true),
            ("/project/core/src/lib.rs", false),
            ("/project/executor/src/lib.rs", false),
            ("/rel4-async/examples/app/src/main.rs", false),
        ] {
            let (name, place) = ("poll".into(), Some((file.into(), 1)));
            assert_eq!(Frame { name, place }.is_runtime(), is_runtime, "{file}");
        }
    }
}
