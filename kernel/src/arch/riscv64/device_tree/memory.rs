//! What each physical address is for.

use super::controllers::is_controller;
use super::node::{self, Node, text};
use arrayvec::ArrayVec;
use core::fmt;
use core::ops::Range;
use fdt::Fdt;
use rel4_sys::PAGE_SIZE;

/// The most regions of one kind.
pub const MAX_REGIONS: usize = 64;

/// Regions in no order, which may overlap.
pub type Regions = ArrayVec<Range<usize>, MAX_REGIONS>;

/// The kind of region that the tree has more than [`MAX_REGIONS`] of.
#[derive(Debug)]
pub enum TooMany {
    Ram,
    Reserved,
    Private,
}

impl fmt::Display for TooMany {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Ram => "regions of RAM",
            Self::Reserved => "memory reservations",
            Self::Private => "regions of interrupt controllers and timers",
        };
        write!(f, "the device tree has more than {MAX_REGIONS} {kind}")
    }
}

#[derive(Default)]
pub struct MemoryMap {
    pub ram: Regions,
    /// What the firmware or a device has for itself, in whole pages.
    pub reserved: Regions,
    /// The registers that user space must never map, in whole pages.
    pub private: Regions,
}

impl MemoryMap {
    pub fn read(tree: &Fdt<'_>) -> Result<Self, TooMany> {
        let mut map = Self::default();
        for entry in tree.memory_reservations() {
            let start = entry.address().addr();
            let region = start..start.saturating_add(entry.size());
            push(&mut map.reserved, whole_pages(region), TooMany::Reserved)?;
        }
        let overflow = node::find(tree, |node| map.add(node).err());
        overflow.map_or(Ok(map), Err)
    }

    fn add(&mut self, node: Node<'_>) -> Result<(), TooMany> {
        let mut regions = node.regions();
        if is_controller(node.own) {
            // Whatever its status: the firmware disables the nodes of its own controllers.
            regions.try_for_each(|region| {
                push(&mut self.private, whole_pages(region), TooMany::Private)
            })
        } else if is_reservation(node) {
            // These are physical addresses even if the parent lacks the `ranges` that it should have.
            let mut entries = node.own.reg().into_iter().flatten();
            entries.try_for_each(|entry| {
                let start = entry.starting_address.addr();
                let end = start.saturating_add(entry.size.unwrap_or(0));
                push(
                    &mut self.reserved,
                    whole_pages(start..end),
                    TooMany::Reserved,
                )
            })
        } else if text(node.own, "device_type") == Some("memory") && node.is_enabled() {
            regions.try_for_each(|region| push(&mut self.ram, region, TooMany::Ram))
        } else {
            Ok(())
        }
    }
}

fn push(regions: &mut Regions, region: Range<usize>, error: TooMany) -> Result<(), TooMany> {
    regions.try_push(region).map_err(|_| error)
}

/// Only `disabled` lifts a reservation. The other statuses say that the memory is in use or faulty.
fn is_reservation(node: Node<'_>) -> bool {
    node.parent
        .is_some_and(|parent| parent.own.name == "reserved-memory")
        && text(node.own, "status") != Some("disabled")
}

fn whole_pages(region: Range<usize>) -> Range<usize> {
    if region.is_empty() {
        return region;
    }
    let end = region.end.checked_next_multiple_of(PAGE_SIZE);
    region.start - region.start % PAGE_SIZE..end.unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::super::test_tree::{Draft, bus, device, node, region};
    use super::*;
    use vm_fdt::FdtReserveEntry;

    fn bank(start: u32) -> Draft {
        region("memory", start, 0x1000).text("device_type", "memory")
    }

    #[test]
    fn both_kinds_of_reservation_count_in_whole_pages() {
        let reserved = bus("reserved-memory")
            .child(region("firmware", 0x3800, 0x1000).cells("no-map", &[]))
            .child(region("unused", 0x6000, 0x1000).text("status", "disabled"))
            .child(region("in-use", 0x8000, 0x1000).text("status", "reserved"))
            .child(node("anywhere").cells("size", &[0x1000]));
        let block = [FdtReserveEntry::new(0x1010, 0x10).unwrap()];
        let map = MemoryMap::read(&bus("").child(reserved).build_reserving(&block)).unwrap();
        assert_eq!(
            *map.reserved,
            [0x1000..0x2000, 0x3000..0x5000, 0x8000..0x9000]
        );
    }

    #[test]
    fn disabled_memory_is_no_ram_but_a_disabled_controller_is_private() {
        let root = bus("")
            .child(bank(0x1000))
            .child(bank(0x2000).text("status", "disabled"))
            .child(bank(0x3000))
            .child(device("riscv,aplic", 0x5000, 0x1000).text("status", "disabled"))
            .child(device("riscv,aclint-mtimer", 0x6ff8, 8))
            .child(device("riscv,uintc0", 0x8000, 0x4000));
        let map = MemoryMap::read(&root.build()).unwrap();
        assert_eq!(*map.ram, [0x1000..0x2000, 0x3000..0x4000]);
        assert_eq!(
            *map.private,
            [0x5000..0x6000, 0x6000..0x7000, 0x8000..0xc000]
        );
    }

    #[test]
    fn too_many_regions_are_refused() {
        let with = |count| (0..count as u32).map(bank).fold(bus(""), Draft::child);
        assert!(MemoryMap::read(&with(MAX_REGIONS).build()).is_ok());
        let error = |tree| MemoryMap::read(&tree).err().unwrap().to_string();
        assert!(error(with(MAX_REGIONS + 1).build()).ends_with("more than 64 regions of RAM"));
        let page = |index| FdtReserveEntry::new(index << 12, 0x1000).unwrap();
        let block = Vec::from_iter((0..=MAX_REGIONS as u64).map(page));
        assert!(
            error(bus("").build_reserving(&block)).ends_with("more than 64 memory reservations")
        );
    }
}
