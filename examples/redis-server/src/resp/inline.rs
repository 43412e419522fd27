//! Inline requests: a line of words, as typed into `nc`.

use alloc::vec::Vec;

/// Splits a line at its spaces, except within quotes. `None` if those are unbalanced.
pub fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Some(words);
        }
        let mut word = Vec::new();
        while let Some(&byte) = line.split_off_first() {
            match byte {
                b'"' | b'\'' => line = unquote(line, byte, &mut word)?,
                _ if byte.is_ascii_whitespace() => break,
                _ => word.push(byte),
            }
        }
        words.push(word);
    }
}

/// Adds the text before the closing quote to `word`, and returns what follows.
fn unquote<'a>(mut line: &'a [u8], quote: u8, word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    loop {
        let (byte, rest) = match (quote, line) {
            (_, []) => return None,
            (_, [byte, rest @ ..]) if *byte == quote => {
                let ends_word = rest.first().is_none_or(u8::is_ascii_whitespace);
                return ends_word.then_some(rest);
            }
            (b'"', [b'\\', b'x', high, low, rest @ ..])
                if let (Some(high), Some(low)) = (digit(high), digit(low)) =>
            {
                ((high << 4 | low) as u8, rest)
            }
            (b'"', [b'\\', letter, rest @ ..]) => (unescape(*letter), rest),
            (b'\'', [b'\\', byte @ b'\'', rest @ ..]) | (_, [byte, rest @ ..]) => (*byte, rest),
        };
        word.push(byte);
        line = rest;
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        other => other,
    }
}
