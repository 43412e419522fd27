//! The memory that the root task is given as untypeds.

use super::error::Error;
use super::regions::{blocks, largest, share, within, without};
use crate::arch::device_tree::memory::{MAX_REGIONS, MemoryMap};
use crate::arch::paging::WINDOW_SIZE;
use crate::arch::{console, entry};
use crate::object::cap::{Cap, Untyped};
use arrayvec::ArrayVec;
use core::ops::Range;
use rel4_sys::boot_info::{SlotRegion, UntypedInfo};
use rel4_sys::tool::image::LOAD_ADDRESS;

/// As in seL4, device untypeds cover the physical addresses below this.
const DEVICE_TOP: usize = 1 << 39;

/// Each reservation can cut a bank in two.
pub type Ram = ArrayVec<Range<usize>, { 2 * MAX_REGIONS }>;

/// The RAM that is not reserved, in order, without the firmware's.
pub fn ordinary_ram(map: &MemoryMap) -> Ram {
    within(LOAD_ADDRESS..DEVICE_TOP, map.ram.iter().cloned())
        .flat_map(|bank| without(bank, map.reserved.iter().cloned()))
        .collect()
}

fn report_overlaps(map: &MemoryMap) {
    let kernel = entry::kernel_memory();
    for Range { start, end } in &map.reserved {
        if kernel.start.max(*start) < kernel.end.min(*end) {
            console::report(format_args!(
                "the reservation {start:#x}..{end:#x} overlaps the kernel, which keeps {kernel:#x?}"
            ));
        }
    }
}

/// Hands out all memory that is not in use, devices first. As in seL4, reserved RAM counts as a
/// device: a driver can map it, but the kernel neither zeroes it nor puts objects in it.
pub fn add_untypeds(
    append: impl FnOnce(&mut dyn Iterator<Item = Cap>) -> Result<SlotRegion, Error>,
    map: &MemoryMap,
    in_use: &[Range<usize>],
    list: &mut [UntypedInfo],
) -> Result<SlotRegion, Error> {
    report_overlaps(map);
    let ram = ordinary_ram(map);
    // The kernel's own memory is among these holes even if a reservation covers it.
    let withheld = in_use.iter().chain(&map.private).cloned();
    let devices = without(0..DEVICE_TOP, withheld.clone().chain(ram.iter().cloned()));
    let free = (ram.iter())
        .flat_map(|bank| without(bank.start..bank.end.min(WINDOW_SIZE), withheld.clone()));
    let (devices, free) = (devices.flat_map(blocks), free.flat_map(blocks));

    let counts = [devices.clone().count(), free.clone().count()];
    let [device_room, ram_room] = share(list.len(), counts);
    if [device_room, ram_room] != counts {
        console::report(format_args!(
            "BootInfo has no room for the smallest untypeds: {} of RAM and {} of devices",
            counts[1] - ram_room,
            counts[0] - device_room
        ));
    }
    let untypeds = (largest(devices, device_room).map(|block| (block, true)))
        .chain(largest(free, ram_room).map(|block| (block, false)));
    append(
        &mut untypeds.zip(list).map(|(((address, bits), device), info)| {
            info.address = address;
            info.size_bits = bits;
            info.is_device = device.into();
            Untyped::new(address, bits, device).pack()
        }),
    )
}
