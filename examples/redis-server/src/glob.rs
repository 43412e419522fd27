//! The patterns of `KEYS`, `SCAN` and `CONFIG GET`: `*`, `?`, `[a-z]`, `[^a]`, and `\` before a plain byte.

use crate::{Error, Result};
use alloc::format;

/// A match can take the pattern's length times the text's, and other clients wait for it.
const MAX_PATTERN: usize = 256;

/// A pattern that is not too long.
#[derive(Clone, Copy)]
pub struct Pattern<'a>(&'a [u8]);

impl<'a> Pattern<'a> {
    /// Any bytes are a pattern, so it fails only for their length.
    pub fn new(pattern: &'a [u8]) -> Result<Self> {
        match pattern.len() {
            ..=MAX_PATTERN => Ok(Self(pattern)),
            _ => Err(Error::Other(format!(
                "a pattern has at most {MAX_PATTERN} bytes"
            ))),
        }
    }

    /// Whether the whole of `text` matches.
    pub fn matches(self, text: &[u8]) -> bool {
        matches(self.0, text)
    }
}

fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the latest star ever has to take more, so there is no recursion.
    let mut after_star = None;
    while let [byte, rest_of_text @ ..] = text {
        if let [b'*', rest @ ..] = pattern {
            (pattern, after_star) = (rest, Some((rest, text)));
        } else if let Some(rest) = match_one(pattern, *byte) {
            (pattern, text) = (rest, rest_of_text);
        } else if let Some((rest, [_, shorter @ ..])) = after_star {
            (pattern, text, after_star) = (rest, shorter, Some((rest, shorter)));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of the pattern, if its first item matches.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_in, rest) = is_in_class(class, byte);
            (!is_in, rest)
        }
        [b'[', class @ ..] => is_in_class(class, byte),
        [b'\\', plain, rest @ ..] | [plain, rest @ ..] => (*plain == byte, rest),
    };
    is_match.then_some(rest)
}

/// Also returns what follows the class.
fn is_in_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_in = false;
    loop {
        let (from, to, rest) = match class {
            [b']', rest @ ..] | rest @ [] => return (is_in, rest),
            [b'\\', plain, rest @ ..] => (plain, plain, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [plain, rest @ ..] => (plain, plain, rest),
        };
        is_in |= (*from..=*to).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn each_item_matches_what_it_stands_for() {
        for (pattern, yes, no) in [
            ("user:*", "user:", "user"),
            ("*a*b", "xaabab", "xaaba"),
            ("h?t", "hat", "ht"),
            ("[a-cx]1", "b1", "d1"),
            ("[^a]", "b", "a"),
            (r"\*[\]]", "*]", "a]"),
        ] {
            assert!(matches(pattern.as_bytes(), yes.as_bytes()), "{pattern}");
            assert!(!matches(pattern.as_bytes(), no.as_bytes()), "{pattern}");
        }
        assert!(!matches(&b"*a".repeat(200), &[b'a'; 199]));
    }
}
