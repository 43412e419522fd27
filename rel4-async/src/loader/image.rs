//! A child program's ELF file, checked and seen as pages.

use crate::cap::{Rights, VmAttributes};
use crate::memory::{PAGE_SIZE, SDK_BASE};
use crate::{Error, Result};
use alloc::vec::Vec;
use core::ops::Range;
use elf::ElfBytes;
use elf::abi::{EM_RISCV, ET_EXEC, PF_W, PF_X, PT_LOAD};
use elf::endian::LittleEndian;

const MALFORMED: Error = Error::InvalidInput("the program is not a whole static RISC-V executable");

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
        let elf = ElfBytes::<LittleEndian>::minimal_parse(file).map_err(|_| MALFORMED)?;
        if (elf.ehdr.e_machine, elf.ehdr.e_type) != (EM_RISCV, ET_EXEC) {
            return Err(MALFORMED);
        }
        let headers = elf
            .segments()
            .ok_or(MALFORMED)?
            .iter()
            .filter(|header| header.p_type == PT_LOAD && header.p_memsz != 0);
        let segments = headers.map(|header| {
            let start = header.p_vaddr as usize;
            let end = start
                .checked_add(header.p_memsz as usize)
                .filter(|&end| end <= SDK_BASE / 2)?;
            let content = elf
                .segment_data(&header)
                .ok()
                .filter(|content| content.len() <= end - start)?;
            Some(Segment {
                addresses: start..end,
                content,
                flags: header.p_flags,
            })
        });
        let segments: Vec<_> = segments.collect::<Option<_>>().ok_or(MALFORMED)?;
        let start = segments
            .iter()
            .map(|segment| segment.addresses.start)
            .min()
            .ok_or(MALFORMED)?;
        let end = segments
            .iter()
            .map(|segment| segment.addresses.end)
            .max()
            .ok_or(MALFORMED)?;
        let addresses = start / PAGE_SIZE * PAGE_SIZE..end.next_multiple_of(PAGE_SIZE);
        Ok(Self {
            entry: elf.ehdr.e_entry as usize,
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
