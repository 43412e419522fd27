//! What the host tool packs into a root task: its settings, its arguments and its child programs.
//!
//! The bundle is one more read-only segment of the root task's ELF file, so any seL4 loads it. The
//! program finds it through a [`Locator`], which the tool fills in. A file without a locator is a
//! plain seL4 root task, and the tool leaves it alone.
//!
//! The layout is a header, a table of (offset, length) pairs, and the bytes they point at. The table
//! lists the name, the arguments, the tests, and then a name and a file for each child program.

use core::time::Duration;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The version of the ABI, which the tool, the kernel and every program must share. It also covers
/// this module and [`crate::tool::report`].
pub const VERSION: u64 = crate::extension::EXTENSION_VERSION as u64;

/// The link section that holds a program's [`Locator`] and nothing else.
pub const LOCATOR_SECTION: &str = ".rel4.locator";

/// The link section that holds the `#[rel4::test]` functions. It marks a file as a test binary.
pub const TESTS_SECTION: &str = "rel4_tests";

/// Follows a bundle's contents if the tool reads the console and decodes
/// [`DumpText`](crate::tool::report::DumpText). It is not in the header, so that older programs ignore it.
pub const DECODES_DUMPS: &[u8] = b"\0decodes dumps";

/// Follows the contents, before any [`DECODES_DUMPS`], if the user asked for the `uintc` backend. The
/// header then says [`Uintr::Notify`], which is what older programs fall back to.
pub const ASKS_FOR_UINTC: &[u8] = b"\0uintc";

/// The guest's TCP and UDP port to which the tool forwards the host's, unless it is given another.
pub const GUEST_PORT: u16 = 8000;

/// A bundle starts at a multiple of this address, and so does each child program in it.
pub const ALIGNMENT: usize = 4096;

/// Where a program's bundle is.
///
/// The tool changes it after linking, so the program must read it with a volatile load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Locator {
    /// Always that of [`Locator::EMPTY`].
    pub magic: [u8; 8],
    /// The [`VERSION`] that the program was built with.
    pub version: u64,
    /// The bundle's virtual address.
    pub address: u64,
    /// The bundle's length in bytes: 0 in a child program, and in a file that was never packed.
    pub length: u64,
}

impl Locator {
    /// The value that a program is linked with.
    pub const EMPTY: Self = Self {
        magic: *b"rel4bndl",
        version: VERSION,
        address: 0,
        length: 0,
    };
}

/// Which user-interrupt backend the user asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Uintr {
    /// Whichever the runtime finds best.
    #[default]
    Auto,
    /// Guest interrupt files, where the machine has them.
    Aia,
    /// seL4 notifications.
    Notify,
}

/// What a test binary does in this boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TestAction {
    /// Run every test that is not ignored.
    #[default]
    RunAll,
    /// Report each test, then exit.
    List,
    /// Run [`Bundle::tests`] in that order, ignored or not.
    RunNamed,
}

/// The part of a bundle that has a fixed size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The user-interrupt backend.
    pub uintr: Uintr,
    /// What a test binary does. Other programs ignore it.
    pub test_action: TestAction,
    /// How long the run may take: from the machine's start, or in a test binary from each test's.
    ///
    /// An executor that is still alive then prints what its tasks wait on and never polls one again,
    /// so the wake-up cannot rescue a stalled program. The tool ends the machine a moment later.
    pub time_limit: Option<Duration>,
}

/// A child program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Program<'a> {
    /// The name of its Cargo binary.
    pub name: &'a str,
    /// Its ELF file, cut down to the headers and the loadable segments.
    pub elf: &'a [u8],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    /// In milliseconds, or 0 for none.
    time_limit: U64,
    arguments: U32,
    tests: U32,
    programs: U32,
    uintr: u8,
    test_action: u8,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Span {
    offset: U64,
    length: U64,
}

impl Span {
    /// Its own bytes, and all that follow them.
    fn split(self, bundle: &[u8]) -> Option<(&[u8], &[u8])> {
        let from_offset = bundle.get(self.offset.get() as usize..)?;
        from_offset.split_at_checked(self.length.get() as usize)
    }

    fn bytes(self, bundle: &[u8]) -> Option<&[u8]> {
        self.split(bundle).map(|(own, _)| own)
    }

    fn text(self, bundle: &[u8]) -> Option<&str> {
        str::from_utf8(self.bytes(bundle)?).ok()
    }
}

/// A packed bundle, read in place. The default one is empty.
#[derive(Clone, Copy, Default)]
pub struct Bundle<'a> {
    bytes: &'a [u8],
    settings: Settings,
    name: &'a str,
    arguments: &'a [Span],
    tests: &'a [Span],
    programs: &'a [[Span; 2]],
    /// What follows the contents: [`ASKS_FOR_UINTC`], [`DECODES_DUMPS`], both or neither.
    trailer: &'a [u8],
}

impl<'a> Bundle<'a> {
    /// Checks all of `bytes`, and returns `None` if they are not a whole bundle.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        fn table<T: FromBytes + Immutable>(bytes: &[u8], count: U32) -> Option<(&[T], &[u8])> {
            <[T]>::ref_from_prefix_with_elems(bytes, count.get() as usize).ok()
        }
        let (header, rest) = Header::ref_from_prefix(bytes).ok()?;
        let (name, rest) = Span::ref_from_prefix(rest).ok()?;
        let (arguments, rest) = table(rest, header.arguments)?;
        let (tests, rest) = table(rest, header.tests)?;
        let (programs, _) = table::<[Span; 2]>(rest, header.programs)?;
        let spans = (arguments.iter().chain(tests)).chain(programs.as_flattened());
        let (_, trailer) = spans.last().unwrap_or(name).split(bytes)?;
        let bundle = Self {
            bytes,
            settings: Settings {
                uintr: [Uintr::Auto, Uintr::Aia, Uintr::Notify]
                    .into_iter()
                    .find(|&uintr| uintr as u8 == header.uintr)?,
                test_action: [TestAction::RunAll, TestAction::List, TestAction::RunNamed]
                    .into_iter()
                    .find(|&action| action as u8 == header.test_action)?,
                time_limit: Some(Duration::from_millis(header.time_limit.get()))
                    .filter(|limit| !limit.is_zero()),
            },
            name: name.text(bytes)?,
            arguments,
            tests,
            programs,
            trailer,
        };
        // The iterators skip a bad entry, so a short count reveals one.
        let whole = bundle.arguments().count() == arguments.len()
            && bundle.tests().count() == tests.len()
            && bundle.programs().count() == programs.len();
        whole.then_some(bundle)
    }

    /// The settings of this run.
    pub fn settings(self) -> Settings {
        self.settings
    }

    /// Whether it has [`DECODES_DUMPS`].
    pub fn tool_decodes_dumps(self) -> bool {
        self.trailer.ends_with(DECODES_DUMPS)
    }

    /// Whether it has [`ASKS_FOR_UINTC`].
    pub fn asks_for_uintc(self) -> bool {
        self.trailer.starts_with(ASKS_FOR_UINTC)
    }

    /// The root program's name.
    pub fn name(self) -> &'a str {
        self.name
    }

    /// The root program's arguments, without its name.
    pub fn arguments(self) -> impl Iterator<Item = &'a str> + Clone {
        self.texts(self.arguments)
    }

    /// The tests to run under [`TestAction::RunNamed`].
    pub fn tests(self) -> impl Iterator<Item = &'a str> + Clone {
        self.texts(self.tests)
    }

    /// The child programs.
    pub fn programs(self) -> impl Iterator<Item = Program<'a>> + Clone {
        self.programs.iter().filter_map(move |[name, elf]| {
            Some(Program {
                name: name.text(self.bytes)?,
                elf: elf.bytes(self.bytes)?,
            })
        })
    }

    fn texts(self, spans: &'a [Span]) -> impl Iterator<Item = &'a str> + Clone {
        spans.iter().filter_map(move |span| span.text(self.bytes))
    }
}

/// What goes into a bundle. [`Bundle`] describes each part.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents<'a> {
    /// The settings of the run.
    pub settings: Settings,
    /// The root program's name.
    pub name: &'a str,
    /// Its arguments.
    pub arguments: &'a [&'a str],
    /// The tests to run.
    pub tests: &'a [&'a str],
    /// The child programs.
    pub programs: &'a [Program<'a>],
}

impl Contents<'_> {
    /// Hands the packed bytes to `emit`, piece by piece.
    pub fn write(&self, mut emit: impl FnMut(&[u8])) {
        let limit = self.settings.time_limit;
        let milliseconds = limit.map_or(0, |limit| limit.as_millis().clamp(1, u64::MAX.into()));
        let header = Header {
            time_limit: U64::new(milliseconds as u64),
            arguments: U32::new(self.arguments.len() as u32),
            tests: U32::new(self.tests.len() as u32),
            programs: U32::new(self.programs.len() as u32),
            uintr: self.settings.uintr as u8,
            test_action: self.settings.test_action as u8,
        };
        emit(header.as_bytes());

        let table_end = size_of::<Header>() + self.pieces().count() * size_of::<Span>();
        let placed = self.pieces().scan(table_end, |end, (bytes, alignment)| {
            let offset = end.next_multiple_of(alignment);
            let padding = offset - *end;
            *end = offset + bytes.len();
            Some((padding, offset, bytes))
        });
        for (_, offset, bytes) in placed.clone() {
            let span = Span {
                offset: U64::new(offset as u64),
                length: U64::new(bytes.len() as u64),
            };
            emit(span.as_bytes());
        }
        for (padding, _, bytes) in placed {
            emit(&[0; ALIGNMENT][..padding]);
            emit(bytes);
        }
    }

    /// Each entry of the table, with its alignment.
    fn pieces(&self) -> impl Iterator<Item = (&[u8], usize)> + Clone {
        let texts = [&self.name]
            .into_iter()
            .chain(self.arguments)
            .chain(self.tests);
        let programs = (self.programs.iter())
            .flat_map(|program| [(program.name.as_bytes(), 1), (program.elf, ALIGNMENT)]);
        texts.map(|text| (text.as_bytes(), 1)).chain(programs)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use super::*;

    const SAMPLE: Contents = Contents {
        settings: Settings {
            uintr: Uintr::Notify,
            test_action: TestAction::RunNamed,
            time_limit: Some(Duration::from_millis(1500)),
        },
        name: "root",
        arguments: &["--sync", "", "grüß dich"],
        tests: &["a::b"],
        programs: &[
            Program {
                name: "server",
                elf: &[0xff; 5000],
            },
            Program {
                name: "client",
                elf: b"\x7fELF",
            },
        ],
    };

    fn pack(contents: Contents) -> Vec<u8> {
        let mut bytes = Vec::new();
        contents.write(|piece| bytes.extend_from_slice(piece));
        bytes
    }

    #[test]
    fn reads_back_what_was_written() {
        let bytes = pack(SAMPLE);
        let bundle = Bundle::parse(&bytes).unwrap();
        assert_eq!(bundle.settings(), SAMPLE.settings);
        assert_eq!(bundle.name(), SAMPLE.name);
        assert_eq!(Vec::from_iter(bundle.arguments()), SAMPLE.arguments);
        assert_eq!(Vec::from_iter(bundle.tests()), SAMPLE.tests);
        assert_eq!(Vec::from_iter(bundle.programs()), SAMPLE.programs);
        for program in bundle.programs() {
            let offset = program.elf.as_ptr().addr() - bytes.as_ptr().addr();
            assert_eq!(offset % ALIGNMENT, 0);
        }
    }

    #[test]
    fn finds_each_flag_in_the_trailer() {
        for flags in [[false, false], [true, false], [false, true], [true, true]] {
            let mut bytes = pack(SAMPLE);
            bytes.extend(if flags[0] { ASKS_FOR_UINTC } else { &[] });
            bytes.extend(if flags[1] { DECODES_DUMPS } else { &[] });
            let bundle = Bundle::parse(&bytes).unwrap();
            assert_eq!(
                [bundle.asks_for_uintc(), bundle.tool_decodes_dumps()],
                flags
            );
        }
    }

    #[test]
    fn the_programs_name_is_not_read_as_a_trailer() {
        for name in ["uintc", "decodes dumps"] {
            let bytes = pack(Contents {
                name,
                ..Contents::default()
            });
            let bundle = Bundle::parse(&bytes).unwrap();
            assert!(!bundle.asks_for_uintc() && !bundle.tool_decodes_dumps());
        }
    }

    #[test]
    fn refuses_every_truncation() {
        let bytes = pack(SAMPLE);
        assert!((0..bytes.len()).all(|length| Bundle::parse(&bytes[..length]).is_none()));
    }
}
