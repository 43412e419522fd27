//! The root task's ELF file.

use core::fmt;
use core::ops::Range;
use elf::ElfBytes;
use elf::abi::{EM_RISCV, ET_EXEC, PT_LOAD, SHN_UNDEF, SHT_NULL};
use elf::endian::LittleEndian;
use elf::file::Class;
use elf::segment::{ProgramHeader, SegmentTable};
use rel4_sys::{PAGE_SIZE, USER_TOP};

/// Why a file is no root task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadImage {
    Malformed,
    WrongMachine,
    NotExecutable,
    Truncated,
    EndMissing,
    OutOfRange,
    NoEntry,
}

impl fmt::Display for BadImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "it is not a whole little-endian ELF file",
            Self::WrongMachine => "it is not for 64-bit RISC-V",
            Self::NotExecutable => "it is not a static executable",
            Self::Truncated => "a segment's content is not in the file",
            Self::EndMissing => "the boot image is truncated",
            Self::OutOfRange => "a segment lies outside user addresses",
            Self::NoEntry => "its entry point is in no segment",
        })
    }
}

/// A root task that was checked.
pub struct Image<'a> {
    file: &'a [u8],
    segments: SegmentTable<'a, LittleEndian>,
    pub entry: usize,
    /// The addresses from the first segment's page to the end of the last one's.
    pub pages: Range<usize>,
}

fn loadable(table: SegmentTable<'_, LittleEndian>) -> impl Iterator<Item = ProgramHeader> {
    table
        .into_iter()
        .filter(|segment| segment.p_type == PT_LOAD && segment.p_memsz != 0)
}

fn span(start: u64, length: u64) -> Option<Range<usize>> {
    Some(start as usize..start.checked_add(length)? as usize)
}

/// The RAM after a truncated boot image stands in for the rest of the file, and on QEMU it is zero.
/// Linkers put the section table last, and its entry for the sections' names is never empty.
fn is_end_missing(elf: &ElfBytes<'_, LittleEndian>) -> bool {
    let index = elf.ehdr.e_shstrndx;
    let table = elf.section_headers().filter(|_| index != SHN_UNDEF);
    let names = table.and_then(|table| table.get(index.into()).ok());
    names.is_some_and(|names| names.sh_type == SHT_NULL)
}

impl<'a> Image<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, BadImage> {
        let elf = ElfBytes::<LittleEndian>::minimal_parse(file).map_err(|_| BadImage::Malformed)?;
        if elf.ehdr.e_machine != EM_RISCV || elf.ehdr.class != Class::ELF64 {
            return Err(BadImage::WrongMachine);
        }
        if is_end_missing(&elf) {
            return Err(BadImage::EndMissing);
        }
        let segments = elf.segments().filter(|_| elf.ehdr.e_type == ET_EXEC);
        let segments = segments.ok_or(BadImage::NotExecutable)?;
        let entry = elf.ehdr.e_entry as usize;
        let (mut lowest, mut highest, mut has_entry) = (USER_TOP, 0, false);
        for segment in loadable(segments) {
            let content =
                span(segment.p_offset, segment.p_filesz).and_then(|bytes| file.get(bytes));
            if content.is_none() || segment.p_filesz > segment.p_memsz {
                return Err(BadImage::Truncated);
            }
            let memory =
                span(segment.p_vaddr, segment.p_memsz).filter(|memory| memory.end <= USER_TOP);
            let memory = memory.ok_or(BadImage::OutOfRange)?;
            (lowest, highest) = (lowest.min(memory.start), highest.max(memory.end));
            has_entry |= memory.contains(&entry);
        }
        if !has_entry {
            return Err(BadImage::NoEntry);
        }
        Ok(Self {
            file,
            segments,
            entry,
            pages: lowest - lowest % PAGE_SIZE..highest.next_multiple_of(PAGE_SIZE),
        })
    }

    /// Copies the segments to zeroed memory that stands for [`pages`](Self::pages).
    pub fn load(&self, memory: &mut [u8]) {
        for segment in loadable(self.segments) {
            let content = &self.file[segment.p_offset as usize..][..segment.p_filesz as usize];
            let start = segment.p_vaddr as usize - self.pages.start;
            memory[start..][..content.len()].copy_from_slice(content);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const CONTENT: &[u8] = b"code";
    const ADDRESS: u64 = 0x1_0ffe;
    // Offsets in the file, which has one program header.
    const TYPE: usize = 16;
    const MACHINE: usize = 18;
    const ENTRY: usize = 24;
    const SECTION_TABLE: usize = 40;
    const SECTION_SIZE_COUNT_AND_NAMES: usize = 58;
    const SEGMENT_ADDRESS: usize = 80;
    const FILE_SIZE: usize = 96;
    const HEADERS: usize = 120;

    fn file() -> Vec<u8> {
        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        file.extend(
            [ET_EXEC, EM_RISCV, 1, 0]
                .into_iter()
                .flat_map(u16::to_le_bytes),
        );
        file.extend([ADDRESS, 64, 0].into_iter().flat_map(u64::to_le_bytes));
        file.extend(
            [0, 0, 64, 56, 1, 0, 0, 0]
                .into_iter()
                .flat_map(u16::to_le_bytes),
        );
        let segment = [
            PT_LOAD.into(),
            HEADERS as u64,
            ADDRESS,
            0,
            CONTENT.len() as u64,
            0x1004,
            0,
        ];
        file.extend(segment.into_iter().flat_map(u64::to_le_bytes));
        file.extend(CONTENT);
        file
    }

    fn error_with(offset: usize, bytes: &[u8]) -> Option<BadImage> {
        let mut file = file();
        file[offset..][..bytes.len()].copy_from_slice(bytes);
        Image::parse(&file).err()
    }

    #[test]
    fn a_segment_lands_at_its_address_in_whole_pages() {
        let file = file();
        let image = Image::parse(&file).unwrap();
        assert_eq!(
            (image.entry, image.pages.clone()),
            (0x1_0ffe, 0x1_0000..0x1_3000)
        );
        let mut memory = vec![0; image.pages.len()];
        image.load(&mut memory);
        assert_eq!(&memory[0xffd..0x1003], b"\0code\0");
    }

    #[test]
    fn each_defect_is_named() {
        assert_eq!(error_with(0, b"#!"), Some(BadImage::Malformed));
        assert_eq!(error_with(MACHINE, &[62]), Some(BadImage::WrongMachine));
        assert_eq!(error_with(TYPE, &[3]), Some(BadImage::NotExecutable));
        assert_eq!(error_with(FILE_SIZE, &[5]), Some(BadImage::Truncated));
        assert_eq!(
            error_with(SEGMENT_ADDRESS, &[0xff; 8]),
            Some(BadImage::OutOfRange)
        );
        assert_eq!(error_with(ENTRY, &[0; 8]), Some(BadImage::NoEntry));
    }

    #[test]
    fn a_file_cut_anywhere_is_refused() {
        let file = file();
        assert!((0..file.len()).all(|length| Image::parse(&file[..length]).is_err()));
    }

    #[test]
    fn zeroes_in_place_of_the_section_table_are_refused() {
        let mut file = file();
        let table = file.len();
        file[SECTION_TABLE] = table as u8;
        file[SECTION_SIZE_COUNT_AND_NAMES..][..6].copy_from_slice(&[64, 0, 2, 0, 1, 0]);
        file.resize(table + 2 * 64, 0);
        assert_eq!(Image::parse(&file).err(), Some(BadImage::EndMissing));
        let type_of_names = table + 64 + 4;
        file[type_of_names] = elf::abi::SHT_STRTAB as u8;
        assert!(Image::parse(&file).is_ok());
    }

    proptest! {
        #[test]
        fn a_damaged_file_is_refused_or_fits_its_pages(damage in prop::collection::vec((0..HEADERS, any::<u8>()), 1..4)) {
            let mut file = file();
            for (offset, byte) in damage {
                file[offset] = byte;
            }
            if let Ok(image) = Image::parse(&file) {
                prop_assert!(image.pages.contains(&image.entry) && image.pages.end <= USER_TOP);
                if image.pages.len() < 1 << 24 {
                    image.load(&mut vec![0; image.pages.len()]);
                }
            }
        }
    }
}
