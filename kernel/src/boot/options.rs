//! The kernel's command line.

use core::fmt;
use core::ops::RangeInclusive;

const CNODE_BITS: RangeInclusive<u8> = 12..=20;

/// What the command line can change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    pub extensions: bool,
    pub fastpath: bool,
    pub tick: bool,
    /// Whether user space may have the kernel check its invariants.
    pub check: bool,
    /// The size of the root CNode.
    pub cnode_bits: u8,
}

/// A word of the command line that is no option.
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

impl Options {
    pub const DEFAULT: Self = Self {
        extensions: true,
        fastpath: true,
        tick: true,
        check: false,
        cnode_bits: 13,
    };

    pub fn parse(line: &str) -> Result<Self, BadOption<'_>> {
        let mut options = Self::DEFAULT;
        for word in line.split_ascii_whitespace() {
            options.apply(word).ok_or(BadOption(word))?;
        }
        Ok(options)
    }

    fn apply(&mut self, word: &str) -> Option<()> {
        let (name, value) = word.split_once('=')?;
        let switch = match value {
            "on" => Some(true),
            "off" => Some(false),
            _ => None,
        };
        match name {
            "extensions" => self.extensions = switch?,
            "fastpath" => self.fastpath = switch?,
            "tick" => self.tick = switch?,
            "check" => self.check = switch?,
            "cnode-bits" => {
                self.cnode_bits = value
                    .parse()
                    .ok()
                    .filter(|bits| CNODE_BITS.contains(bits))?
            }
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_change_only_what_they_name() {
        assert_eq!(Options::parse(""), Ok(Options::DEFAULT));
        let expected = Options {
            tick: false,
            check: true,
            cnode_bits: 20,
            ..Options::DEFAULT
        };
        assert_eq!(
            Options::parse(" tick=off  cnode-bits=20 check=on"),
            Ok(expected)
        );
    }

    #[test]
    fn a_bad_word_is_named() {
        for word in [
            "tick",
            "tick=0",
            "cnode-bits=11",
            "cnode-bits=300",
            "tock=off",
        ] {
            let line = format!("fastpath=off {word}");
            assert_eq!(Options::parse(&line), Err(BadOption(word)));
        }
    }
}
