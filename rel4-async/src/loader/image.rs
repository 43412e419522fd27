//! A child program's ELF file, checked and seen as pages.

use crate::cap::{Rights, VmAttributes};
use crate::memory::{PAGE_SIZE, SDK_BASE};
use crate::{Error, Result};
use alloc::vec::Vec;
use core::ops::Range;
use elf::abi::{EI_CLASS, ELFCLASS32, ELFMAGIC, EM_RISCV, ET_EXEC, PF_W, PF_X, PT_INTERP, PT_LOAD};
use elf::endian::LittleEndian;
use elf::{ElfBytes, ParseError};

/// Linkers make about four. The bound keeps a file from costing much heap or time.
const MAX_SEGMENTS: usize = 64;
const NO_SEGMENT: Error = Error::InvalidInput("the program's ELF file has nothing to load");
const TRUNCATED: Error = Error::InvalidInput("the program's ELF file is truncated");

fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    holds.then_some(()).ok_or(Error::InvalidInput(otherwise))
}

fn unreadable(error: ParseError) -> Error {
    match error {
        ParseError::SliceReadError(_) => TRUNCATED,
        ParseError::UnsupportedElfEndianness(_) => {
            Error::InvalidInput("the program is not little-endian")
        }
        _ => Error::InvalidInput("the program's ELF headers are corrupt"),
    }
}

struct Segment<'a> {
    addresses: Range<usize>,
    content: &'a [u8],
    flags: u32,
}

pub struct Image<'a> {
    pub entry: usize,
    /// Whole pages, from the lowest segment to the highest.
    pub addresses: Range<usize>,
    segments: Vec<Segment<'a>>,
}

impl<'a> Image<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        require(
            file.starts_with(&ELFMAGIC),
            "the program is not an ELF file",
        )?;
        // Checked before parsing, which may fail on another field and hide this cause.
        require(
            file.get(EI_CLASS) != Some(&ELFCLASS32),
            "the program is a 32-bit one, not for 64-bit RISC-V",
        )?;
        let elf = ElfBytes::<LittleEndian>::minimal_parse(file).map_err(unreadable)?;
        require(
            elf.ehdr.e_machine == EM_RISCV,
            "the program is not for 64-bit RISC-V",
        )?;
        let headers = || elf.segments().into_iter().flatten();
        require(
            elf.ehdr.e_type == ET_EXEC && headers().all(|header| header.p_type != PT_INTERP),
            "the program is not a static executable: link it with -static and without -pie",
        )?;
        let mut segments = Vec::new();
        for header in headers().filter(|header| header.p_type == PT_LOAD && header.p_memsz != 0) {
            require(
                segments.len() < MAX_SEGMENTS,
                "the program has more than 64 segments",
            )?;
            let start = header.p_vaddr as usize;
            let end = start.saturating_add(header.p_memsz as usize);
            require(
                end <= SDK_BASE / 2,
                "a segment of the program lies above the first 16 GiB",
            )?;
            require(
                header.p_filesz <= header.p_memsz,
                "a segment of the program has more content than memory",
            )?;
            segments.push(Segment {
                addresses: start..end,
                content: elf.segment_data(&header).map_err(unreadable)?,
                flags: header.p_flags,
            });
        }
        let start = segments
            .iter()
            .map(|segment| segment.addresses.start)
            .min()
            .ok_or(NO_SEGMENT)?;
        let end = segments
            .iter()
            .map(|segment| segment.addresses.end)
            .max()
            .ok_or(NO_SEGMENT)?;
        let addresses = start / PAGE_SIZE * PAGE_SIZE..end.next_multiple_of(PAGE_SIZE);
        let entry = elf.ehdr.e_entry as usize;
        require(
            (segments.iter()).any(|own| own.flags & PF_X != 0 && own.addresses.contains(&entry)),
            "the program's entry point lies in no executable segment",
        )?;
        Ok(Self {
            entry,
            addresses,
            segments,
        })
    }

    /// Copies the content into zeroed memory that stands for `addresses`.
    pub fn copy_to(&self, memory: &mut [u8]) {
        for Segment {
            addresses, content, ..
        } in &self.segments
        {
            memory[addresses.start - self.addresses.start..][..content.len()]
                .copy_from_slice(content);
        }
    }

    /// How the page at `address` is mapped. Pages past the image are data.
    pub fn access(&self, address: usize) -> (Rights, VmAttributes) {
        let on_page = self.segments.iter().filter(|segment| {
            segment.addresses.start < address + PAGE_SIZE && address < segment.addresses.end
        });
        let flags = on_page.fold(0, |flags, segment| flags | segment.flags);
        let writable = flags & PF_W != 0 || address >= self.addresses.end;
        (
            if writable {
                Rights::READ_WRITE
            } else {
                Rights::READ
            },
            if flags & PF_X != 0 {
                VmAttributes::empty()
            } else {
                VmAttributes::EXECUTE_NEVER
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;
    use proptest::prelude::*;

    /// One segment at 0x1_0010: 8 bytes of content and 0x1000 of memory, executable.
    fn sample() -> Vec<u8> {
        let mut file = Vec::from(*b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xf3\0\x01\0\0\0");
        let words: [u64; 13] = [
            0x1_0010,
            64,
            0,
            56 << 48 | 64 << 32,
            1,
            5 << 32 | 1,
            120,
            0x1_0010,
            0,
            8,
            0x1000,
            0,
            u64::MAX,
        ];
        file.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        file
    }

    #[test]
    fn a_segment_lands_at_its_address() {
        let file = sample();
        let image = Image::parse(&file).unwrap();
        assert_eq!(
            (image.entry, image.addresses.clone()),
            (0x1_0010, 0x1_0000..0x1_2000)
        );
        let mut memory = vec![0; 0x2000];
        image.copy_to(&mut memory);
        assert_eq!(
            memory[0x0f..0x19],
            [0, 255, 255, 255, 255, 255, 255, 255, 255, 0]
        );
        assert_eq!(
            image.access(0x1_1000),
            (Rights::READ, VmAttributes::empty())
        );
        assert_eq!(
            image.access(0x1_2000),
            (Rights::READ_WRITE, VmAttributes::EXECUTE_NEVER)
        );
    }

    proptest! {
        #[test]
        fn a_damaged_file_is_refused_or_stays_in_bounds(damage in prop::collection::vec((0..128usize, any::<u8>()), 1..6), cut in 0..400usize) {
            let mut file = sample();
            damage.into_iter().for_each(|(offset, byte)| file[offset] = byte);
            file.truncate(cut);
            if let Ok(image) = Image::parse(&file) {
                prop_assert!(image.addresses.end <= SDK_BASE);
                for segment in &image.segments {
                    prop_assert!(image.addresses.start <= segment.addresses.start);
                    prop_assert!(segment.addresses.start + segment.content.len() <= image.addresses.end);
                }
            }
        }
    }
}
