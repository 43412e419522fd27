//! The data of Microkit's loader. After the loader's own code come a header, a table of regions, and
//! the regions' bytes, which end the image.

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use rel4_sys::{PAGE_SIZE, USER_TOP};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::{BOARD, VERSION};

const MAGIC: [u8; 8] = 0x5e14_dead_14de_5ead_u64.to_le_bytes();
/// Each is a segment of seL4 or of the root task, so there are few.
const MAX_REGIONS: u64 = 64;

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    /// The bytes from the start of this header to the end of the image.
    size: U64,
    /// Microkit 2.0 has a word of flags here, which is 0 or 1.
    kernel_entry: U64,
    /// The root task's physical memory, in whole pages.
    root_start: U64,
    root_end: U64,
    /// Its physical addresses less its virtual ones.
    root_offset: U64,
    root_entry: U64,
    region_count: U64,
}

#[derive(FromBytes, Immutable)]
#[repr(C)]
struct Region {
    address: U64,
    size: U64,
    /// From the end of the table.
    offset: U64,
    kind: U64,
}

/// What the loader would put in memory.
pub struct Contents<'a> {
    /// The segments of seL4.
    pub kernel: Vec<&'a [u8]>,
    /// Those of the root task, each with its virtual address.
    pub root_task: Vec<(u64, &'a [u8])>,
    pub entry: u64,
}

pub fn has_magic(image: &[u8]) -> bool {
    memmem::find(image, &MAGIC).is_some()
}

pub fn has_table(image: &[u8]) -> bool {
    find_header(image).is_some()
}

/// The header and what follows it. The loader's code has the magic number too, but not the size.
fn find_header(image: &[u8]) -> Option<(&Header, &[u8])> {
    memmem::find_iter(image, &MAGIC).find_map(|start| {
        let found = Header::ref_from_prefix(&image[start..]).ok();
        found.filter(|(header, _)| header.size == (image.len() - start) as u64)
    })
}

impl<'a> Contents<'a> {
    pub fn read(image: &'a [u8]) -> Result<Self> {
        let (header, rest) = find_header(image).with_context(|| {
            format!("the Microkit image is truncated or damaged, or older than version {VERSION}")
        })?;
        let kernel_entry = header.kernel_entry.get();
        ensure!(
            kernel_entry > 1,
            "the image is from an older version of Microkit than {VERSION}"
        );
        // seL4 runs in the upper half of the address space on RISC-V, and in the lower on AArch64.
        ensure!(
            kernel_entry.cast_signed() < 0,
            "wrong architecture: the Microkit image is for AArch64, not for {BOARD}"
        );
        Self::read_regions(header, rest)
            .context("the Microkit image is damaged: its table of regions is wrong")
    }

    fn read_regions(header: &Header, rest: &'a [u8]) -> Option<Self> {
        let count = Some(header.region_count.get()).filter(|&count| count <= MAX_REGIONS)?;
        let (regions, data) = <[Region]>::ref_from_prefix_with_elems(rest, count as usize).ok()?;
        let physical = header.root_start.get()..header.root_end.get();
        let to_virtual = |address: u64| address.wrapping_sub(header.root_offset.get());
        let (mut kernel, mut root_task) = (Vec::new(), Vec::new());
        for region in regions {
            let bytes = data.get(region.offset.get() as usize..)?;
            let bytes = bytes.get(..region.size.get() as usize)?;
            match physical.contains(&region.address.get()) {
                true => root_task.push((to_virtual(region.address.get()), bytes)),
                false => kernel.push(bytes),
            }
        }

        // The initialiser finds its frames by their number, so the segments must span just its pages.
        let pages = to_virtual(physical.start)..to_virtual(physical.end);
        let mut end = root_task
            .first()
            .filter(|(start, _)| *start == pages.start)?
            .0;
        for &(start, bytes) in &root_task {
            let is_in_order = (end..USER_TOP as u64).contains(&start);
            end = is_in_order.then(|| start + bytes.len() as u64)?;
        }
        (end.next_multiple_of(PAGE_SIZE as u64) == pages.end).then_some(Self {
            kernel,
            root_task,
            entry: header.root_entry.get(),
        })
    }
}
