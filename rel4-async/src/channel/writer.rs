//! Writes bytes straight into a message, and counts those that do not fit. postcard's own slice
//! writer calls `memcpy` for each number, which costs more than the rest of a short call.

use super::Message;
use postcard::ser_flavors::Flavor;
use zerocopy::IntoBytes;

const WORD: usize = size_of::<usize>();

/// If there are more bytes than fit, the message is left empty.
pub struct Writer<'a> {
    message: &'a mut Message,
    length: usize,
    /// The length and the offset of the longest string that did not fit.
    longest: (usize, usize),
}

/// The size of what was written.
#[derive(Clone, Copy)]
pub struct Written {
    pub length: usize,
    /// With so many bytes before it, its longest string is aligned, which halves the cost of a copy.
    pub padding: usize,
}

impl Written {
    pub fn padded(self) -> usize {
        self.padding + self.length
    }
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub fn new(message: &'a mut Message) -> Self {
        Self {
            message,
            length: 0,
            longest: (0, 0),
        }
    }
}

impl Flavor for Writer<'_> {
    type Output = Written;

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        if let Some(word) = self.message.payload.get_mut(self.length / WORD) {
            // A word travels whole, and must not carry what an earlier message left in it.
            if self.length.is_multiple_of(WORD) {
                *word = 0;
            }
            word.as_mut_bytes()[self.length % WORD] = byte;
        }
        self.length += 1;
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        if self.length + bytes.len() > Message::MAX_BYTES {
            self.longest = self.longest.max((bytes.len(), self.length));
            self.length += bytes.len();
            return Ok(());
        }
        bytes.iter().try_for_each(|&byte| self.try_push(byte))
    }

    #[inline(always)]
    fn finalize(self) -> postcard::Result<Written> {
        let fits = self.length <= Message::MAX_BYTES;
        self.message.length = if fits { self.length } else { 0 };
        Ok(Written {
            length: self.length,
            padding: self.longest.1.wrapping_neg() % WORD,
        })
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
            let written = postcard::serialize_with_flavor(&value, Writer::new(&mut message));
            prop_assert_eq!(written.unwrap().length, expected.len());
            if expected.len() <= Message::MAX_BYTES {
                prop_assert_eq!(message.bytes(), &expected);
                let tail = expected.len()..expected.len().next_multiple_of(WORD);
                prop_assert!(message.payload.as_bytes()[tail].iter().all(|&byte| byte == 0));
            } else {
                prop_assert!(message.bytes().is_empty());
            }
        }
    }
}
