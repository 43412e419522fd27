//! Control lines that a program prints on the console, and that the host tool consumes and hides.
//!
//! A report is [`PREFIX`], a keyword, its fields and a newline. It may begin in the middle of a line
//! of ordinary output. Print each one with a single console write, so that no other core cuts in.

use core::fmt::{self, Write};

/// The byte that begins a report: ASCII's record separator.
pub const PREFIX: u8 = 0x1e;

/// Stands for a newline inside a report's text, on the console and in a parsed report.
pub const LINE_BREAK: char = '\x1f';

/// The most words in one report. It keeps a report within one console write.
pub const MAX_WORDS: usize = 32;

/// The exit status after a panic or a fault in the root program.
pub const PANIC_STATUS: u8 = 101;

/// Whether a test passes by panicking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShouldPanic<'a> {
    /// It passes by returning.
    No,
    /// Any panic will do.
    Yes,
    /// The panic's message must hold this text.
    With(&'a str),
}

/// One control line. `Display` writes all of it, the newline included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report<'a> {
    /// An entry in the list of tests.
    Test {
        /// The function's path within its crate.
        name: &'a str,
        /// Whether it has `#[ignore]`.
        ignored: bool,
        /// What its `#[should_panic]` says.
        should_panic: ShouldPanic<'a>,
    },
    /// The named test begins. If the boot ends before it does, it has failed or panicked.
    Started(&'a str),
    /// The running test returned.
    Passed,
    /// The running test does not apply to this machine, for the given reason.
    Skipped(&'a str),
    /// The time limit has passed, and the threads are about to say what they wait for.
    TimeUp,
    /// A thread has panicked, faulted or run out of time. `Stack` reports follow, then `CrashEnd`.
    Crash {
        /// That of its dump: see [`DumpText::id`].
        id: u64,
        /// The program's name in the bundle.
        program: &'a str,
        /// The program counter, then `x1` to `x31`.
        registers: &'a [u64; MAX_WORDS],
    },
    /// A piece of a crashed thread's stack. Words that cannot lead to a caller may be 0.
    Stack {
        /// That of the `Crash`.
        id: u64,
        /// That of the first word.
        address: u64,
        /// At most [`MAX_WORDS`] words.
        words: &'a [u64],
    },
    /// The dump is complete, with its text and its crash record if it has them.
    CrashEnd {
        /// That of the `Crash`.
        id: u64,
    },
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_char(PREFIX.into())?;
        match *self {
            Self::Test {
                name,
                ignored,
                should_panic,
            } => {
                write!(out, "test {name} {ignored} ")?;
                match should_panic {
                    ShouldPanic::No => out.write_str("returns")?,
                    ShouldPanic::Yes => out.write_str("panics")?,
                    ShouldPanic::With(text) => write!(out, "panics {}", OneLine(text))?,
                }
            }
            Self::Started(name) => write!(out, "started {name}")?,
            Self::Passed => out.write_str("passed")?,
            Self::Skipped(reason) => write!(out, "skipped {}", OneLine(reason))?,
            Self::Crash {
                id,
                program,
                registers,
            } => write!(out, "crash {id:x} {}{program}", Words(registers))?,
            Self::Stack { id, address, words } => {
                write!(out, "stack {id:x} {address:x} {}", Words(words))?
            }
            Self::TimeUp => out.write_str("time-up")?,
            Self::CrashEnd { id } => write!(out, "end {id:x}")?,
        }
        out.write_char('\n')
    }
}

impl<'a> Report<'a> {
    /// Reads the text between the prefix and the newline. `words` is room for the report's numbers.
    pub fn parse(line: &'a str, words: &'a mut [u64; MAX_WORDS]) -> Option<Self> {
        let number = |field| u64::from_str_radix(field, 16).ok();
        let (keyword, rest) = line.split_once(' ').unwrap_or((line, ""));
        Some(match keyword {
            "test" => {
                let mut fields = rest.splitn(4, ' ');
                Self::Test {
                    name: fields.next()?,
                    ignored: fields.next()?.parse().ok()?,
                    should_panic: match (fields.next()?, fields.next()) {
                        ("returns", None) => ShouldPanic::No,
                        ("panics", None) => ShouldPanic::Yes,
                        ("panics", Some(text)) => ShouldPanic::With(text),
                        _ => return None,
                    },
                }
            }
            "started" => Self::Started(rest),
            "time-up" => Self::TimeUp,
            "passed" => Self::Passed,
            "skipped" => Self::Skipped(rest),
            "crash" => {
                let mut fields = rest.splitn(MAX_WORDS + 2, ' ');
                let id = number(fields.next()?)?;
                for register in &mut *words {
                    *register = number(fields.next()?)?;
                }
                Self::Crash {
                    id,
                    program: fields.next()?,
                    registers: words,
                }
            }
            "stack" => {
                let mut fields = rest.split_ascii_whitespace();
                let id = number(fields.next()?)?;
                let address = number(fields.next()?)?;
                let mut count = 0;
                for field in fields {
                    *words.get_mut(count)? = number(field)?;
                    count += 1;
                }
                Self::Stack {
                    id,
                    address,
                    words: &words[..count],
                }
            }
            "end" => Self::CrashEnd { id: number(rest)? },
            _ => return None,
        })
    }
}

/// A control line with a piece of what a thread says when it panics, faults or runs out of time.
///
/// The tool holds the pieces back until [`Report::CrashEnd`], so that two dumps never mix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DumpText<'a> {
    /// Tells this dump from others that are printed at the same time. From bit
    /// [`PROCESS_SHIFT`](Self::PROCESS_SHIFT) up, it holds the process's number.
    pub id: u64,
    /// At most [`MAX_BYTES`](Self::MAX_BYTES), without [`PREFIX`].
    pub text: &'a str,
}

impl<'a> DumpText<'a> {
    /// The bits below this one hold any user address.
    pub const PROCESS_SHIFT: u32 = 40;
    /// It keeps the line within one console write.
    pub const MAX_BYTES: usize = 512;

    /// Reads the text between the prefix and the newline.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (id, text) = line.strip_prefix("text ")?.split_once(' ')?;
        let id = u64::from_str_radix(id, 16).ok()?;
        Some(Self { id, text })
    }
}

impl fmt::Display for DumpText<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, text) = (char::from(PREFIX), OneLine(self.text));
        writeln!(out, "{prefix}text {:x} {text}", self.id)
    }
}

/// A control line with the machine's exit status, where no device can end the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    /// Reads the text between the prefix and the newline.
    pub fn parse(line: &str) -> Option<Self> {
        line.strip_prefix("exit ")?.parse().ok().map(Self)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}exit {}", char::from(PREFIX), self.0)
    }
}

struct OneLine<'a>(&'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0.chars()).try_for_each(|c| out.write_char(if c == '\n' { LINE_BREAK } else { c }))
    }
}

struct Words<'a>(&'a [u64]);

impl fmt::Display for Words<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|word| write!(out, "{word:x} "))
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::*;

    #[test]
    fn parses_what_was_printed() {
        let test = |ignored, should_panic| Report::Test {
            name: "ring::wraps",
            ignored,
            should_panic,
        };
        for report in [
            test(true, ShouldPanic::No),
            test(false, ShouldPanic::Yes),
            test(false, ShouldPanic::With(" out of  slots ")),
            Report::Started("ring::wraps"),
            Report::Passed,
            Report::TimeUp,
            Report::Skipped("needs two cores"),
            Report::Crash {
                id: 7,
                program: "my server",
                registers: &core::array::from_fn(|n| u64::MAX - n as u64),
            },
            Report::Stack {
                id: 7,
                address: 0x1000,
                words: &[0, 1 << 63],
            },
            Report::CrashEnd { id: 7 },
        ] {
            let line = report.to_string();
            let text = line.strip_prefix(char::from(PREFIX)).unwrap();
            let text = text.strip_suffix('\n').unwrap();
            assert_eq!(Report::parse(text, &mut [0; MAX_WORDS]), Some(report));
        }
    }

    #[test]
    fn text_with_newlines_stays_on_one_line() {
        assert_eq!(Report::Skipped("a\nb").to_string(), "\x1eskipped a\x1fb\n");
    }

    #[test]
    fn a_dumps_text_keeps_its_spaces_and_line_breaks() {
        let line = DumpText {
            id: 7,
            text: "  a\n",
        }
        .to_string();
        let parsed = DumpText::parse(&line[1..line.len() - 1]).unwrap();
        assert_eq!((parsed.id, parsed.text), (7, "  a\x1f"));
    }

    #[test]
    fn an_exit_status_is_one_byte() {
        assert_eq!(Exit(101).to_string(), "\x1eexit 101\n");
        assert_eq!(Exit::parse("exit 101"), Some(Exit(101)));
        assert_eq!(Exit::parse("exit 256"), None);
    }

    #[test]
    fn refuses_garbled_lines() {
        let too_long = std::format!("stack 1 8 {}", "0 ".repeat(MAX_WORDS + 1));
        for line in ["", "test a", "crash 1 2 root", "stack 1 xy", &too_long] {
            assert_eq!(Report::parse(line, &mut [0; MAX_WORDS]), None, "{line}");
        }
    }
}
