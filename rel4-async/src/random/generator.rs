//! ChaCha20 with key erasure: each request replaces the key, so the state tells nothing of earlier output.

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use zeroize::{Zeroize, Zeroizing};

pub const SEED_BYTES: usize = 32;

pub type Seed = [u8; SEED_BYTES];

pub struct Generator(Zeroizing<Seed>);

impl Generator {
    /// Erases `seed`.
    pub fn take(seed: &mut Seed) -> Self {
        let generator = Self(Zeroizing::new(*seed));
        seed.zeroize();
        generator
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        let mut stream = ChaCha20Rng::from_seed(*self.0);
        stream.fill_bytes(&mut *self.0);
        stream.fill_bytes(bytes);
    }

    /// An independent generator.
    pub fn split(&mut self) -> Self {
        let mut seed = Seed::default();
        self.fill(&mut seed);
        Self::take(&mut seed)
    }
}

#[cfg(all(test, not(target_os = "none")))]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_replaced_by_bytes_that_are_never_given_out() {
        let (mut seed, mut stream) = ([7; SEED_BYTES], [0; 100]);
        ChaCha20Rng::from_seed(seed).fill_bytes(&mut stream);
        let (mut generator, mut bytes) = (Generator::take(&mut seed), [0; 100 - SEED_BYTES]);
        generator.fill(&mut bytes);
        assert_eq!(seed, [0; SEED_BYTES]);
        assert_eq!((&generator.0[..], &bytes[..]), stream.split_at(SEED_BYTES));
    }
}
