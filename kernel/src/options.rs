//! The kernel's command line.

use core::fmt;
use core::ops::RangeInclusive;

const CNODE_BITS: RangeInclusive<u8> = 12..=20;

/// What the command line can change. It is aligned so that one load reads it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(align(8))]
pub struct Options {
    pub extensions: bool,
    pub fastpath: bool,
    pub tick: bool,
    /// Whether user space may have the kernel check its invariants.
    pub check: bool,
    /// The size of the root CNode.
    pub cnode_bits: u8,
}

/// An option of the kernel with a value that it does not take.
#[derive(Debug, PartialEq)]
pub struct BadOption<'a>(&'a str);

impl fmt::Display for BadOption<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (min, max) = CNODE_BITS.into_inner();
        write!(
            f,
            "bad boot option `{}`: extensions, fastpath, tick and check take on or off, \
             and cnode-bits takes {min} to {max}",
            self.0
        )
    }
}

/// A word that is no option of this kernel. Bytes that are not UTF-8 print as `\xff`.
pub struct Ignored<'a>(&'a [u8]);

impl fmt::Display for Ignored<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chunks = self.0.utf8_chunks();
        chunks
            .try_for_each(|chunk| write!(f, "{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
    }
}

impl Options {
    pub const DEFAULT: Self = Self {
        extensions: true,
        fastpath: true,
        tick: true,
        check: false,
        cnode_bits: 13,
    };

    /// A boot loader may add words for other kernels. Each of those goes to `ignore`.
    pub fn parse<'a>(
        line: &'a [u8],
        mut ignore: impl FnMut(Ignored<'a>),
    ) -> Result<Self, BadOption<'a>> {
        let mut options = Self::DEFAULT;
        for bytes in words(line) {
            let Ok(word) = str::from_utf8(bytes) else {
                ignore(Ignored(bytes));
                continue;
            };
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let switch = || match value {
                "on" => Ok(true),
                "off" => Ok(false),
                _ => Err(BadOption(word)),
            };
            match name {
                "extensions" => options.extensions = switch()?,
                "fastpath" => options.fastpath = switch()?,
                "tick" => options.tick = switch()?,
                "check" => options.check = switch()?,
                "cnode-bits" => {
                    let bits = value.parse().ok().filter(|bits| CNODE_BITS.contains(bits));
                    options.cnode_bits = bits.ok_or(BadOption(word))?;
                }
                _ => ignore(Ignored(bytes)),
            }
        }
        Ok(options)
    }
}

/// As for Linux, a space between double quotes does not end a word.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let words = line.split(move |&byte| {
        is_quoted ^= byte == b'"';
        !is_quoted && byte.is_ascii_whitespace()
    });
    words.filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, BadOption<'_>> {
        Options::parse(line.as_bytes(), |word| panic!("`{word}` was ignored"))
    }

    #[test]
    fn options_change_only_what_they_name() {
        assert_eq!(parse(""), Ok(Options::DEFAULT));
        let expected = Options {
            tick: false,
            check: true,
            cnode_bits: 20,
            ..Options::DEFAULT
        };
        assert_eq!(parse(" tick=off  cnode-bits=20 check=on"), Ok(expected));
    }

    #[test]
    fn a_bad_value_is_named() {
        for word in ["tick", "tick=0", "cnode-bits=11", "cnode-bits=300"] {
            let line = format!("fastpath=off {word}");
            assert_eq!(parse(&line), Err(BadOption(word)));
        }
    }

    #[test]
    fn words_for_other_kernels_are_ignored() {
        let mut ignored = Vec::new();
        let line = r#"quiet console=ttyS0 init="sh tick=1" check=on"#;
        let options = Options::parse(line.as_bytes(), |word| ignored.push(word.to_string()));
        assert_eq!(options, parse("check=on"));
        assert_eq!(ignored, ["quiet", "console=ttyS0", r#"init="sh tick=1""#]);
    }

    #[test]
    fn a_word_that_is_not_utf8_is_ignored_alone() {
        let mut ignored = Vec::new();
        let line = b"tick=off name=caf\xe9 check=on";
        let options = Options::parse(line, |word| ignored.push(word.to_string()));
        assert_eq!(options, parse("tick=off check=on"));
        assert_eq!(ignored, [r"name=caf\xe9"]);
    }
}
