//! Reading and checking ELF files.

mod pack;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use elf::endian::LittleEndian;
use elf::segment::ProgramHeader;
use elf::symbol::Symbol;
use elf::{ElfBytes, abi};
use rel4_sys::USER_TOP;
use rel4_sys::tool::bundle::{self, LOCATOR_SECTION, Locator};
use zerocopy::FromBytes;

pub use pack::assemble;

// Places in a 64-bit file header.
const HEADER_SIZE: usize = 64;
const MACHINE: Range<usize> = 18..20;

/// A function's symbol and its addresses.
pub struct Function<'a> {
    pub symbol: &'a str,
    pub start: u64,
    pub end: u64,
}

impl Function<'_> {
    pub fn at(functions: &[Self], address: u64) -> Option<&Self> {
        (functions.iter()).find(|function| (function.start..function.end).contains(&address))
    }
}

/// A static RV64 executable whose segments all lie within the file.
#[derive(Clone)]
pub struct Executable {
    pub path: PathBuf,
    bytes: Vec<u8>,
    segments: Vec<ProgramHeader>,
}

/// Refuses a device or a pipe, which might never end.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let cannot_read = || format!("cannot read {}", path.display());
    let is_file = fs::metadata(path).with_context(cannot_read)?.is_file();
    ensure!(is_file, "{} is not a file", path.display());
    fs::read(path).with_context(cannot_read)
}

impl Executable {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, read_file(path)?).with_context(|| path.display().to_string())
    }

    pub fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        ensure!(!bytes.is_empty(), "the file is empty");
        let is_elf = bytes
            .iter()
            .zip(abi::ELFMAGIC)
            .all(|(byte, magic)| *byte == magic);
        ensure!(is_elf, "not an ELF file");
        ensure!(bytes.len() >= HEADER_SIZE, "the file is truncated");
        check_architecture(&bytes)?;
        let file = match ElfBytes::<LittleEndian>::minimal_parse(&bytes) {
            Ok(file) => file,
            Err(elf::ParseError::SliceReadError(_)) => bail!("the file is truncated"),
            Err(error) => bail!("the file is corrupt: {error}"),
        };
        ensure!(
            file.ehdr.e_type == abi::ET_EXEC,
            "not a static executable: link it with -static and without -pie"
        );
        let segments = Vec::from_iter(file.segments().into_iter().flatten());
        let executable = Self {
            path: path.into(),
            bytes,
            segments,
        };
        for segment in executable.loadable() {
            let file_end = segment.p_offset.saturating_add(segment.p_filesz);
            ensure!(
                file_end <= executable.bytes.len() as u64,
                "the file is truncated"
            );
            ensure!(
                segment.p_filesz <= segment.p_memsz
                    && segment.p_vaddr.checked_add(segment.p_memsz).is_some()
                    && segment.p_paddr.checked_add(segment.p_memsz).is_some(),
                "the file is corrupt: a segment has an impossible size"
            );
        }
        ensure!(
            executable.loadable().next().is_some(),
            "the file has nothing to load"
        );
        Ok(executable)
    }

    fn file(&self) -> ElfBytes<'_, LittleEndian> {
        ElfBytes::minimal_parse(&self.bytes).expect("`parse` has checked it")
    }

    fn loadable(&self) -> impl Iterator<Item = &ProgramHeader> {
        (self.segments.iter())
            .filter(|segment| segment.p_type == abi::PT_LOAD && segment.p_memsz > 0)
    }

    fn contents(&self, segment: &ProgramHeader) -> &[u8] {
        &self.bytes[segment.p_offset as usize..][..segment.p_filesz as usize]
    }

    /// The virtual addresses that it occupies.
    pub fn extent(&self) -> Range<u64> {
        self.extent_by(|segment| segment.p_vaddr)
    }

    /// The physical address of its first byte.
    pub fn load_address(&self) -> u64 {
        self.extent_by(|segment| segment.p_paddr).start
    }

    /// The bytes of its segment, if it loads only one.
    pub fn only_segment(&self) -> Option<&[u8]> {
        let mut segments = self.loadable();
        let first = segments.next().filter(|_| segments.next().is_none());
        first.map(|segment| self.contents(segment))
    }

    fn extent_by(&self, address: fn(&ProgramHeader) -> u64) -> Range<u64> {
        let ends = self
            .loadable()
            .map(|segment| address(segment) + segment.p_memsz);
        self.loadable().map(address).min().unwrap_or(0)..ends.max().unwrap_or(0)
    }

    /// The named section's address and bytes.
    pub fn section(&self, name: &str) -> Option<(u64, &[u8])> {
        let file = self.file();
        let header = file.section_header_by_name(name).ok()??;
        let (bytes, compression) = file.section_data(&header).ok()?;
        compression.is_none().then_some((header.sh_addr, bytes))
    }

    pub fn symbols(&self) -> impl Iterator<Item = (&str, Symbol)> {
        let tables = self.file().symbol_table().ok().flatten();
        tables.into_iter().flat_map(|(symbols, names)| {
            (symbols.into_iter())
                .filter_map(move |symbol| Some((names.get(symbol.st_name as usize).ok()?, symbol)))
        })
    }

    pub fn functions(&self) -> Vec<Function<'_>> {
        let symbols = self.symbols();
        let functions = symbols.filter(|(_, symbol)| symbol.st_symtype() == abi::STT_FUNC);
        Vec::from_iter(functions.map(|(name, symbol)| Function {
            symbol: name,
            start: symbol.st_value,
            end: symbol.st_value.saturating_add(symbol.st_size),
        }))
    }

    /// The bytes that are loaded at these addresses.
    pub fn memory(&self, addresses: Range<u64>) -> Option<&[u8]> {
        Some(&self.bytes[self.file_range(addresses)?])
    }

    /// Whether it has an instruction at `pc`, in a segment that agrees with the `bytes` from `start` on.
    pub fn has_code_at(&self, pc: u64, start: u64, bytes: &[u8]) -> bool {
        self.loadable().any(|segment| {
            let own = segment.p_vaddr..segment.p_vaddr + segment.p_filesz;
            let end = start.saturating_add(bytes.len() as u64);
            let shared = start.max(own.start)..end.min(own.end);
            segment.p_flags & abi::PF_X != 0
                && own.contains(&pc)
                && (self.memory(shared.clone()))
                    .is_some_and(|code| bytes[(shared.start - start) as usize..].starts_with(code))
        })
    }

    /// The physical address that a symbol is loaded at, and its size.
    pub fn physical_place(&self, symbol: &str) -> Option<(u64, u64)> {
        let (_, symbol) = self.symbols().find(|(name, _)| *name == symbol)?;
        self.loadable().find_map(|segment| {
            let offset = symbol.st_value.checked_sub(segment.p_vaddr)?;
            (offset < segment.p_memsz).then(|| (segment.p_paddr + offset, symbol.st_size))
        })
    }

    fn file_range(&self, addresses: Range<u64>) -> Option<Range<usize>> {
        self.loadable().find_map(|segment| {
            let start = addresses.start.checked_sub(segment.p_vaddr)?;
            let end = addresses.end.checked_sub(segment.p_vaddr)?;
            (start <= end && end <= segment.p_filesz)
                .then(|| (segment.p_offset + start) as usize..(segment.p_offset + end) as usize)
        })
    }

    /// Where in the file the bundle's locator is, if the program was built with the SDK.
    fn locator_range(&self) -> Option<Range<usize>> {
        let (address, _) = self.section(LOCATOR_SECTION)?;
        self.file_range(address..address.checked_add(size_of::<Locator>() as u64)?)
    }

    pub fn uses_sdk(&self) -> bool {
        self.locator_range().is_some()
    }

    /// Checks that it can run in user space, and that it speaks this tool's version of the ABI.
    pub fn check_program(&self) -> Result<()> {
        let path = self.path.display();
        ensure!(
            self.extent().end <= USER_TOP as u64,
            "{path}: not a user program: it is linked above {USER_TOP:#x}"
        );
        let entry = self.file().ehdr.e_entry;
        ensure!(
            self.memory(entry..entry.saturating_add(2)).is_some(),
            "{path}: the entry point {entry:#x} is outside the program (is `#[rel4::main]` or `_start` missing?)"
        );
        if let Some(range) = self.locator_range() {
            let locator =
                Locator::read_from_bytes(&self.bytes[range]).expect("the size is its own");
            ensure!(
                locator.magic == Locator::EMPTY.magic,
                "{path}: section {LOCATOR_SECTION} is corrupt"
            );
            ensure!(
                locator.version == bundle::VERSION,
                "{path} was built for version {} of the ABI, but this cargo-rel4 has version {}: \
                 install cargo-rel4 from the same source as rel4-async",
                locator.version,
                bundle::VERSION
            );
        }
        Ok(())
    }
}

fn check_architecture(bytes: &[u8]) -> Result<()> {
    let machine = u16::from_le_bytes(bytes[MACHINE].try_into()?);
    let found = match (bytes[abi::EI_DATA], machine, bytes[abi::EI_CLASS]) {
        (abi::ELFDATA2LSB, abi::EM_RISCV, abi::ELFCLASS64) => return Ok(()),
        (abi::ELFDATA2LSB, abi::EM_RISCV, _) => "32-bit RISC-V",
        (abi::ELFDATA2LSB, abi::EM_X86_64, _) => "x86-64",
        (abi::ELFDATA2LSB, abi::EM_AARCH64, _) => "AArch64",
        (abi::ELFDATA2LSB, ..) => &format!("ELF machine {machine}"),
        _ => "a big-endian machine",
    };
    bail!("wrong architecture: built for {found}, not for 64-bit RISC-V")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    /// An SDK program of one segment, which holds the locator and is the entry point.
    fn sample() -> Vec<u8> {
        const ADDRESS: u64 = 0x1_0000;
        const CONTENT: u64 = 64 + 56 + 3 * 64;
        let names = format!("\0{LOCATOR_SECTION}\0");
        let (size, names_size) = (size_of::<Locator>() as u64, names.len() as u64);
        let header = [
            ADDRESS,
            64,
            120,
            56 << 48 | 64 << 32,
            2 << 48 | 3 << 32 | 64 << 16 | 1,
        ];
        let segment = [5 << 32 | 1, CONTENT, ADDRESS, ADDRESS, size, size, 8];
        let sections = [
            [0; 8],
            [1 << 32 | 1, 2, ADDRESS, CONTENT, size, 0, 8, 0],
            [3 << 32, 0, 0, CONTENT + size, names_size, 0, 1, 0],
        ];
        let parts = [
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xf3\0\x01\0\0\0",
            header.as_bytes(),
            segment.as_bytes(),
            sections.as_bytes(),
            Locator::EMPTY.as_bytes(),
            names.as_bytes(),
        ];
        parts.concat()
    }

    fn program(file: Vec<u8>) -> Result<Executable> {
        let executable = Executable::parse(Path::new("sample"), file)?;
        executable.flat(1 << 20);
        executable.check_program().map(|()| executable)
    }

    #[test]
    fn the_sample_is_an_sdk_program() {
        assert!(program(sample()).unwrap().uses_sdk());
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn a_damaged_program_is_refused_or_packs_with_its_bundle(
            damage in prop::collection::vec((0..sample().len(), prop_oneof![0..4u8, any::<u8>()]), 1..4),
            cut in 0..20 * sample().len(),
        ) {
            let mut file = sample();
            damage.into_iter().for_each(|(offset, byte)| file[offset] = byte);
            file.truncate(cut);
            if let Some(program) = program(file).ok().filter(Executable::uses_sdk) {
                let packed = Executable::parse(&program.path, program.packed(b"bundle")).unwrap();
                let end = packed.extent().end;
                prop_assert_eq!(packed.memory(end - 6..end), Some(&b"bundle"[..]));
            }
        }
    }
}
