//! RESP2, the protocol between Redis and its clients.

mod inline;
mod parser;
mod reply;
pub mod request;

pub use parser::{MAX_REQUEST, MAX_VALUE, Parser};
pub use reply::{Encoder, Reply};

use alloc::string::String;

/// Reads a decimal number. Like Redis, it takes no `+`, no leading zero and no `-0`.
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => {
            str::from_utf8(text).ok()?.parse().ok()
        }
        _ => None,
    }
}

/// The start of an argument, for an error's text.
pub fn excerpt(argument: &[u8]) -> String {
    String::from_utf8_lossy(&argument[..argument.len().min(128)]).into()
}

/// Whether an argument is this name or option, in any case.
pub fn is(argument: &[u8], word: &str) -> bool {
    argument.eq_ignore_ascii_case(word.as_bytes())
}
