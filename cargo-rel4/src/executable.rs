//! ELF files: checking them, and cutting them down to what a loader needs.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use elf::endian::LittleEndian;
use elf::segment::ProgramHeader;
use elf::symbol::Symbol;
use elf::{ElfBytes, abi};
use rel4_sys::bundle::{self, LOCATOR_SECTION, Locator};
use rel4_sys::{PAGE_SIZE, USER_TOP};
use zerocopy::{FromBytes, IntoBytes};

// Places in a 64-bit file header.
const HEADER_SIZE: usize = 64;
const MACHINE: Range<usize> = 18..20;
const SEGMENT_TABLE_OFFSET: Range<usize> = 32..40;
const SECTION_TABLE_OFFSET: Range<usize> = 40..48;
const SEGMENT_COUNT: Range<usize> = 56..58;
const SECTION_COUNT_AND_NAMES: Range<usize> = 60..64;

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
pub struct Executable {
    pub path: PathBuf,
    bytes: Vec<u8>,
    segments: Vec<ProgramHeader>,
}

impl Executable {
    pub fn read(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        // A device or a pipe might never end.
        let is_file = fs::metadata(path).with_context(cannot_read)?.is_file();
        ensure!(is_file, "{} is not a file", path.display());
        let bytes = fs::read(path).with_context(cannot_read)?;
        Self::parse(path, bytes).with_context(|| path.display().to_string())
    }

    fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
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

    /// Its physical memory from the first byte to the last, padded to a page.
    pub fn flat(&self, most_bytes: u64) -> Option<Vec<u8>> {
        let extent = self.extent_by(|segment| segment.p_paddr);
        let size = Some(extent.end - extent.start).filter(|size| *size <= most_bytes)?;
        let mut memory = vec![0; (size as usize).next_multiple_of(PAGE_SIZE)];
        for segment in self.loadable() {
            let contents = self.contents(segment);
            memory[(segment.p_paddr - extent.start) as usize..][..contents.len()]
                .copy_from_slice(contents);
        }
        Some(memory)
    }

    /// The file without its symbols and debugging information.
    pub fn stripped(&self) -> Vec<u8> {
        let header = self.file().ehdr;
        let table_end = header.e_phoff + u64::from(header.e_phnum) * u64::from(header.e_phentsize);
        let ends = self
            .loadable()
            .map(|segment| segment.p_offset + segment.p_filesz);
        let end = ends.fold(table_end, u64::max) as usize;
        let mut bytes = self.bytes[..end.clamp(HEADER_SIZE, self.bytes.len())].to_vec();
        bytes[SECTION_TABLE_OFFSET].fill(0);
        bytes[SECTION_COUNT_AND_NAMES].fill(0);
        bytes
    }

    /// The file to boot: for an SDK program, with `bundle` as one more segment above the others.
    pub fn packed(&self, bundle: &[u8]) -> Vec<u8> {
        let Some(locator_range) = self.locator_range() else {
            return self.bytes.clone();
        };
        let locator = Locator {
            address: self.extent().end.next_multiple_of(bundle::ALIGNMENT as u64),
            length: bundle.len() as u64,
            ..Locator::EMPTY
        };
        let mut body = self.stripped();
        body[locator_range].copy_from_slice(locator.as_bytes());
        body.resize(body.len().next_multiple_of(PAGE_SIZE), 0);

        let mut segments = self.segments.clone();
        segments.retain(|segment| matches!(segment.p_type, abi::PT_LOAD | abi::PT_TLS));
        segments.push(ProgramHeader {
            p_type: abi::PT_LOAD,
            p_flags: abi::PF_R,
            p_offset: body.len() as u64,
            p_vaddr: locator.address,
            p_paddr: locator.address,
            p_filesz: locator.length,
            p_memsz: locator.length,
            p_align: PAGE_SIZE as u64,
        });
        // The old headers are part of the program's memory, so the new ones go in front of them.
        let entry_size = usize::from(self.file().ehdr.e_phentsize);
        let shift = (HEADER_SIZE + segments.len() * entry_size).next_multiple_of(PAGE_SIZE);
        let mut headers = body[..HEADER_SIZE].to_vec();
        headers[SEGMENT_TABLE_OFFSET].copy_from_slice(&(HEADER_SIZE as u64).to_le_bytes());
        headers[SEGMENT_COUNT].copy_from_slice(&(segments.len() as u16).to_le_bytes());
        for segment in segments {
            let words = [
                u64::from(segment.p_flags) << 32 | u64::from(segment.p_type),
                segment.p_offset.wrapping_add(shift as u64),
                segment.p_vaddr,
                segment.p_paddr,
                segment.p_filesz,
                segment.p_memsz,
                segment.p_align.min(PAGE_SIZE as u64),
            ];
            headers.extend(words.into_iter().flat_map(u64::to_le_bytes));
        }
        headers.resize(shift, 0);
        [&headers, &body, bundle].concat()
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
