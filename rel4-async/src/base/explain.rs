//! Names the thing and the cure for errors whose values have no room for either.
//!
//! Programs copy an [`Error`](crate::Error) and compare it with constants, such as `Denied` and
//! `NotFound("core")`. So what a message needs beyond that is kept here, or logged. Nothing here
//! allocates, since the error may be that memory has run out.

use super::identity;
use core::fmt::{Arguments, Write};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use spin::Once;

/// A message that does not fit loses its end.
type Text = heapless::String<256>;

/// Each holds a summary and then its details. They are never reused, so errors can point into them.
static DETAILS: [Once<Text>; 16] = [const { Once::new() }; _];
static DETAILS_TAKEN: AtomicUsize = AtomicUsize::new(0);

/// Logs why an operation was refused. The last few warnings are not repeated, for the sake of retry loops.
#[cold]
pub fn warn(message: Arguments) {
    static RECENT_HASHES: [AtomicU64; 8] = [const { AtomicU64::new(0) }; _];
    static WARNINGS: AtomicUsize = AtomicUsize::new(0);
    let mut text = Text::new();
    _ = text.write_fmt(message);
    let hash = (text.bytes()).fold(1_u64, |hash, byte| hash.wrapping_mul(131) ^ u64::from(byte));
    if RECENT_HASHES.iter().all(|own| own.load(Relaxed) != hash) {
        RECENT_HASHES[WARNINGS.fetch_add(1, Relaxed) % RECENT_HASHES.len()].store(hash, Relaxed);
        log::warn!(target: "rel4", "{}: {message}", identity::get());
    }
}

/// A string that is equal to `summary`, and for which [`details_of`] gives `details`. Once there
/// is no room for more, they are logged instead.
#[cold]
pub fn with_details(summary: &'static str, details: Arguments) -> &'static str {
    let mut text = Text::new();
    _ = write!(text, "{summary}{details}");
    let known = DETAILS
        .iter()
        .filter_map(Once::get)
        .find(|own| **own == text);
    // Each entry has one writer, so nobody waits in `call_once`.
    let add = || {
        Some(
            DETAILS
                .get(DETAILS_TAKEN.fetch_add(1, Relaxed))?
                .call_once(|| text),
        )
    };
    let kept = known
        .or_else(add)
        .and_then(|text| text.get(..summary.len()));
    kept.unwrap_or_else(|| {
        warn(details);
        summary
    })
}

/// What [`with_details`] was given for this very string. It goes by the address, not the text.
pub fn details_of(summary: &str) -> Option<&'static str> {
    let mut texts = DETAILS.iter().filter_map(Once::get);
    let text = texts.find(|text| text.as_ptr() == summary.as_ptr())?;
    text.get(summary.len()..)
}

#[cfg(test)]
mod tests {
    use crate::Error;
    use alloc::format;
    use alloc::string::ToString;
    use alloc::vec::Vec;

    #[test]
    fn each_error_keeps_its_own_details_and_still_equals_its_constant() {
        let missing = |core| Error::not_found("core", format_args!("there is no core {core}"));
        // Repeats take no more room.
        let errors = Vec::from_iter((0..100).map(|_| 0).chain(1..100).map(missing));
        assert!(
            errors
                .iter()
                .all(|error| matches!(error, Error::NotFound("core")))
        );
        assert_eq!(errors[0].to_string(), "there is no core 0");
        assert_eq!(errors[101].to_string(), "there is no core 2");
        assert_eq!(
            format!("{:?}", errors[100]),
            "NotFound(\"there is no core 1\")"
        );
        assert_eq!(errors[198].to_string(), "no such core");
        assert_eq!(Error::NotFound("core").to_string(), "no such core");
    }
}
