//! Encodes a value straight into a message. postcard's own slice writer calls `memcpy` for each
//! number, which costs more than the rest of a short call.

use super::Message;
use postcard::ser_flavors::Flavor;
use serde::Serialize;
use zerocopy::IntoBytes;

const WORD: usize = size_of::<usize>();

struct Encoder<'a>(&'a mut Message);

impl Flavor for Encoder<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        let Message {
            length, payload, ..
        } = self.0;
        let word = payload.get_mut(*length / WORD);
        let word = word.ok_or(postcard::Error::SerializeBufferFull)?;
        // A word travels whole, and must not carry what an earlier message left in it.
        if length.is_multiple_of(WORD) {
            *word = 0;
        }
        word.as_mut_bytes()[*length % WORD] = byte;
        *length += 1;
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

impl Message {
    /// Replaces the content. If `value` does not fit, only a part of it is there.
    #[inline]
    pub(crate) fn encode(&mut self, value: &impl Serialize) -> postcard::Result<()> {
        self.length = 0;
        postcard::serialize_with_flavor(value, Encoder(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::string::String;
    use alloc::vec::Vec;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_writes_what_postcard_does_and_nothing_stale(value: (u64, String, Vec<u8>)) {
            let expected = postcard::to_allocvec(&value).unwrap();
            let mut message = Message::from_bytes(&[0xff; Message::MAX_BYTES]).unwrap();
            let fits = message.encode(&value).is_ok();
            prop_assert_eq!(fits, expected.len() <= Message::MAX_BYTES);
            if fits {
                prop_assert_eq!(message.bytes(), &expected);
                let tail = expected.len()..expected.len().next_multiple_of(WORD);
                prop_assert!(message.payload.as_bytes()[tail].iter().all(|&byte| byte == 0));
            }
        }
    }
}
