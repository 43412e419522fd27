//! A parsed request, as it travels from the front end to the store.
//!
//! It is the number of its arguments, and then each one's length and bytes. The numbers are
//! little-endian `u32`s. A *batch* is requests back to back.

use crate::{Error, Result, heap};
use alloc::vec::Vec;

/// Adds a count or a length.
pub(crate) fn push_number(request: &mut Vec<u8>, number: usize) {
    request.extend((number as u32).to_le_bytes());
}

fn take_number(batch: &mut &[u8]) -> Option<usize> {
    let number = batch.split_off(..size_of::<u32>())?.try_into().ok()?;
    Some(u32::from_le_bytes(number) as usize)
}

fn take_argument<'a>(batch: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number(batch)?;
    batch.split_off(..length)
}

/// Takes the first request off a batch, and returns its arguments. The first is the command's name.
pub fn take<'a>(batch: &mut &'a [u8]) -> Result<Vec<&'a [u8]>> {
    let count = take_number(batch).unwrap_or(0);
    let mut rest = (0..count).map_while(|_| take_argument(batch));
    let arguments = heap::collect(&mut rest);
    // Also without memory for them, the batch must go on at the next request.
    rest.for_each(drop);
    match arguments? {
        arguments if count > 0 && arguments.len() == count => Ok(arguments),
        _ => {
            *batch = &[];
            Err(Error::other("the front end sent a malformed request"))
        }
    }
}
