//! Cuts an executable down to what a loader needs, adds the bundle to it, or makes a new one.

use std::ops::Range;

use elf::abi;
use elf::segment::ProgramHeader;
use rel4_sys::PAGE_SIZE;
use rel4_sys::tool::bundle::{self, Locator};
use zerocopy::IntoBytes;

use super::{Executable, HEADER_SIZE};

// Places in a 64-bit file header.
const ENTRY: Range<usize> = 24..32;
const SEGMENT_TABLE_OFFSET: Range<usize> = 32..40;
const SECTION_TABLE_OFFSET: Range<usize> = 40..48;
const HEADER_AND_SEGMENT_SIZES: Range<usize> = 52..56;
const SEGMENT_COUNT: Range<usize> = 56..58;
const SECTION_SIZE: Range<usize> = 58..60;
const SECTION_COUNT_AND_NAMES: Range<usize> = 60..64;

/// The start of the file header of a little-endian RV64 executable.
const IDENTITY: &[u8] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xf3\0\x01\0\0\0";
const SEGMENT_ENTRY_SIZE: usize = 56;
const SECTION_ENTRY_SIZE: usize = 64;

impl Executable {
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
        write(&body[..HEADER_SIZE], segments, &[&body, bundle])
    }
}

/// An executable that loads each of these contents at its address, with every right.
pub fn assemble(entry: u64, contents: &[(u64, &[u8])]) -> Vec<u8> {
    let mut header = IDENTITY.to_vec();
    header.resize(HEADER_SIZE, 0);
    header[ENTRY].copy_from_slice(&entry.to_le_bytes());
    let sizes = [HEADER_SIZE, SEGMENT_ENTRY_SIZE].map(|size| (size as u16).to_le_bytes());
    header[HEADER_AND_SEGMENT_SIZES].copy_from_slice(sizes.as_flattened());
    let (mut segments, mut body) = (Vec::new(), Vec::new());
    for &(address, bytes) in contents {
        // ELF wants the same offset within a page in the file as in memory.
        let padding = (address as usize).wrapping_sub(body.len()) % PAGE_SIZE;
        body.resize(body.len() + padding, 0);
        segments.push(ProgramHeader {
            p_type: abi::PT_LOAD,
            p_flags: abi::PF_R | abi::PF_W | abi::PF_X,
            p_offset: body.len() as u64,
            p_vaddr: address,
            p_paddr: address,
            p_filesz: bytes.len() as u64,
            p_memsz: bytes.len() as u64,
            p_align: PAGE_SIZE as u64,
        });
        body.extend(bytes);
    }
    write(&header, segments, &[&body])
}

/// A file with a copy of this file header, then the segments' table, then the parts of `body`. The
/// segments' offsets count from the start of `body`.
fn write(header: &[u8], mut segments: Vec<ProgramHeader>, body: &[&[u8]]) -> Vec<u8> {
    let shift = (HEADER_SIZE + segments.len() * SEGMENT_ENTRY_SIZE).next_multiple_of(PAGE_SIZE);
    for segment in &mut segments {
        segment.p_offset = segment.p_offset.wrapping_add(shift as u64);
    }
    let mut headers = header.to_vec();
    headers[SEGMENT_TABLE_OFFSET].copy_from_slice(&(HEADER_SIZE as u64).to_le_bytes());
    headers[SEGMENT_COUNT].copy_from_slice(&(segments.len() as u16).to_le_bytes());
    for segment in &segments {
        let words = [
            u64::from(segment.p_flags) << 32 | u64::from(segment.p_type),
            segment.p_offset,
            segment.p_vaddr,
            segment.p_paddr,
            segment.p_filesz,
            segment.p_memsz,
            segment.p_align.min(PAGE_SIZE as u64),
        ];
        headers.extend(words.into_iter().flat_map(u64::to_le_bytes));
    }
    headers.resize(shift, 0);
    let mut file = [&[&headers[..]], body].concat().concat();
    add_sections(&mut file, &segments);
    file
}

/// Covers each loaded segment with sections. No loader reads them, but seL4's build runs `strip` on
/// a root task, which keeps only what is in a section.
fn add_sections(file: &mut Vec<u8>, segments: &[ProgramHeader]) {
    const NAMES: &[u8] = b"\0.shstrtab\0.load\0";
    const OWN_NAME: u64 = 1;
    const LOAD_NAME: u64 = 11;
    let section = |name: u64, kind: u32, flags: u32, address, offset, size| {
        let name_and_kind = u64::from(kind) << 32 | name;
        [name_and_kind, flags.into(), address, offset, size, 0, 1, 0]
    };
    let names = section(
        OWN_NAME,
        abi::SHT_STRTAB,
        0,
        0,
        file.len() as u64,
        NAMES.len() as u64,
    );
    let mut sections = vec![[0; 8], names];
    for segment in segments.iter().filter(|own| own.p_type == abi::PT_LOAD) {
        let flag = |own, section| {
            if segment.p_flags & own == 0 {
                0
            } else {
                section
            }
        };
        let flags =
            abi::SHF_ALLOC | flag(abi::PF_W, abi::SHF_WRITE) | flag(abi::PF_X, abi::SHF_EXECINSTR);
        for (kind, start, end) in [
            (abi::SHT_PROGBITS, 0, segment.p_filesz),
            (abi::SHT_NOBITS, segment.p_filesz, segment.p_memsz),
        ] {
            if start < end {
                let (address, offset) = (segment.p_vaddr + start, segment.p_offset + start);
                sections.push(section(
                    LOAD_NAME,
                    kind,
                    flags,
                    address,
                    offset,
                    end - start,
                ));
            }
        }
    }
    file.extend(NAMES);
    let table = file.len().next_multiple_of(size_of::<u64>());
    file.resize(table, 0);
    file.extend(
        sections
            .as_flattened()
            .iter()
            .flat_map(|word| word.to_le_bytes()),
    );
    file[SECTION_TABLE_OFFSET].copy_from_slice(&(table as u64).to_le_bytes());
    file[SECTION_SIZE].copy_from_slice(&(SECTION_ENTRY_SIZE as u16).to_le_bytes());
    let count_and_names = [sections.len() as u16, 1].map(u16::to_le_bytes);
    file[SECTION_COUNT_AND_NAMES].copy_from_slice(count_and_names.as_flattened());
}
