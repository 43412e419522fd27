//! A hart's instruction set, in either of the two forms that a device tree can have.

use super::node::text;
use fdt::node::FdtNode;

#[derive(Clone, Copy)]
pub enum Isa<'a> {
    /// `riscv,isa-extensions`: names with a zero byte between them.
    List(&'a str),
    /// The deprecated `riscv,isa`, after its `rv64`.
    String(&'a str),
}

impl<'a> Isa<'a> {
    /// `None` unless the hart is described as 64 bits wide.
    pub fn of(hart: FdtNode<'_, 'a>) -> Option<Self> {
        match text(hart, "riscv,isa-base").zip(text(hart, "riscv,isa-extensions")) {
            Some((base, list)) => (base == "rv64i").then_some(Self::List(list)),
            None => strip_prefix(text(hart, "riscv,isa")?, "rv64").map(Self::String),
        }
    }

    /// Whether the hart has a list of extensions without its base, and no string to fall back on.
    pub fn lacks_base(hart: FdtNode<'_, '_>) -> bool {
        let has = |property| text(hart, property).is_some();
        has("riscv,isa-extensions") && !has("riscv,isa-base") && !has("riscv,isa")
    }

    /// Whether it has the extension of this lower-case name.
    pub fn has(self, extension: &str) -> bool {
        match self {
            Self::List(list) => list.split('\0').any(|name| name == extension),
            Self::String(string) => string.split('_').any(|part| names(part, extension)),
        }
    }
}

/// A part between underscores is any number of single letters, and then at most one long name. Each
/// may have a version such as `2p1`.
fn names(part: &str, extension: &str) -> bool {
    let long_start = part.find(['s', 'x', 'z', 'S', 'X', 'Z']);
    let (letters, long) = part.split_at(long_start.unwrap_or(part.len()));
    if let &[wanted] = extension.as_bytes() {
        let mut letters = letters.bytes().map(|letter| letter.to_ascii_lowercase());
        return letters
            .any(|letter| letter == wanted || letter == b'g' && b"imafd".contains(&wanted));
    }
    strip_prefix(long, extension)
        .is_some_and(|version| version.chars().next().is_none_or(|c| c.is_ascii_digit()))
}

/// Ignores case.
fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_the_string_is_understood() {
        for (string, expected) in [
            ("imafdch_zicsr_sstc", [true, true, true]),
            ("IMAFDCH_Sstc", [true, true, true]),
            ("i2p1_d2p2_h1p0_sstc1p0", [true, true, true]),
            ("gcsstc", [true, false, true]),
            ("imaczihintpause_zdinx_sstcx", [false, false, false]),
        ] {
            let found = ["d", "h", "sstc"].map(|name| Isa::String(string).has(name));
            assert_eq!(found, expected, "{string}");
        }
    }
}
