//! Random numbers, good for keys, in every process and thread.
//!
//! The root reads a seed from virtio-rng as it starts, and each parent draws a new seed for each child.
//! The `getrandom` crate gets its bytes from here too.

mod generator;
#[cfg(target_os = "none")]
mod getrandom;

use crate::sync::Lock;
use crate::{Error, Result};
use generator::Generator;

pub(crate) use generator::{SEED_BYTES, Seed};

/// Longer requests get a generator of their own, so that they hold the lock no longer than others.
const MOST_UNDER_LOCK: usize = 128;

static GENERATOR: Lock<Option<Generator>> = Lock::new(None);

/// Fills `bytes` with random ones. It does not wait, and is no syscall.
///
/// # Errors
/// `NotFound("source of random numbers")` if the machine has no virtio-rng device that works.
pub fn fill(bytes: &mut [u8]) -> Result<()> {
    #[cfg(not(target_os = "none"))]
    seed_from_host();
    let no_source = || {
        let message = format_args!(
            "there are no random numbers: the machine has no working virtio-rng device"
        );
        Error::not_found("source of random numbers", message)
    };
    if bytes.len() <= MOST_UNDER_LOCK {
        return try_fill(bytes).ok_or_else(no_source);
    }
    let split = GENERATOR.with(|generator| generator.as_mut().map(Generator::split));
    split.ok_or_else(no_source)?.fill(bytes);
    Ok(())
}

/// For a few bytes. It leaves them as they are if there is no source.
pub(crate) fn try_fill(bytes: &mut [u8]) -> Option<()> {
    GENERATOR.with(|generator| generator.as_mut().map(|generator| generator.fill(bytes)))
}

/// Starts this process's generator, and erases `seed`.
pub(crate) fn set_seed(seed: &mut Seed) {
    GENERATOR.with(|generator| *generator = Some(Generator::take(seed)));
}

#[cfg(not(target_os = "none"))]
fn seed_from_host() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let mut seed = Seed::default();
        if getrandom::getrandom(&mut seed).is_ok() {
            set_seed(&mut seed);
        }
    });
}
