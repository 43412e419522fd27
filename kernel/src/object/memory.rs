//! Turning physical memory into objects.
#![allow(unsafe_code)]

use super::cap::{Cap, CapRights, Untyped};
use super::operation::Operation;
use super::queue::{Notification, WaitQueue};
use super::reference::Ref;
use super::slot::{Slot, Slots};
use super::table::AsidPool;
use super::thread::Thread;
use crate::abi::IS_MCS;
use crate::arch::paging::{Level, WINDOW, pointer};
use core::ops::Range;
use rel4_sys::extension::operation::{Buffer, SharedIpcBuffer};
use rel4_sys::message::IpcBuffer;
use rel4_sys::object::{ObjectType, SLOT_BITS};

#[cfg(not(test))]
const _: () = {
    assert!(size_of::<WaitQueue>() == 1 << ObjectType::Endpoint.size_bits(0));
    assert!(size_of::<Notification>() == 1 << ObjectType::Notification.size_bits(0));
    assert!(size_of::<Slot>() == 1 << ObjectType::Reply.size_bits(0));
    assert!(size_of::<AsidPool>() == rel4_sys::PAGE_SIZE);
};

/// Zeroes physical memory whose ends are multiples of 16.
///
/// # Safety
/// It is RAM that holds no object.
#[inline]
pub unsafe fn zero(memory: Range<usize>) {
    // SAFETY: the caller's promise.
    let words =
        unsafe { core::slice::from_raw_parts_mut(pointer::<u64>(memory.start), memory.len() / 8) };
    // Volatile, or the compiler calls its `memset`, which stores one word a turn.
    // SAFETY: a reference is valid for writes.
    let clear = |word: &mut u64| unsafe { core::ptr::from_mut(word).write_volatile(0) };
    let (blocks, rest) = words.as_chunks_mut::<32>();
    for block in blocks {
        block.iter_mut().for_each(clear);
    }
    rest.iter_mut().for_each(clear);
}

/// Makes an object of `1 << bits` bytes, and returns the first capability to it. A thread starts
/// on `core`.
///
/// # Safety
/// The memory is aligned for the object and holds no other. Unless it becomes an untyped or a
/// device frame, it is zeroed RAM.
#[inline(always)]
pub unsafe fn create(kind: ObjectType, physical: usize, bits: u8, device: bool, core: u8) -> Cap {
    let (rights, address) = (CapRights::ALL, WINDOW.wrapping_add(physical));
    // SAFETY: the caller's promise. A thread or an operation is written first; for the rest, zeroes are valid.
    unsafe {
        match kind {
            ObjectType::Untyped => Untyped::new(physical, bits, device).pack(),
            ObjectType::Tcb => Cap::Thread(create_thread(physical, core)),
            ObjectType::Operation => {
                pointer::<Operation>(physical).write(Operation::new());
                Cap::Operation(Ref::at(address))
            }
            ObjectType::Endpoint => Cap::Endpoint {
                rights,
                endpoint: Ref::at(address),
                badge: 0,
            },
            ObjectType::Notification => Cap::Notification {
                rights,
                notification: Ref::at(address),
                badge: 0,
            },
            ObjectType::CNode => {
                let radix = bits - SLOT_BITS as u8;
                let slots = core::slice::from_raw_parts(pointer::<Slot>(physical), 1 << radix);
                Cap::cnode(Slots::new(slots), 0, 0)
            }
            ObjectType::Page => Cap::frame(physical, Level::Page, device),
            ObjectType::MegaPage => Cap::frame(physical, Level::Mega, device),
            ObjectType::GigaPage => Cap::frame(physical, Level::Giga, device),
            ObjectType::PageTable => Cap::Table {
                table: Ref::at(address),
                mapping: None,
            },
            ObjectType::UintrReceiver => Cap::UintrReceiver(Ref::at(address)),
            ObjectType::SenderTable => Cap::SenderTable(Ref::at(address)),
            ObjectType::SchedContext if IS_MCS => Cap::SchedContext {
                bits,
                context: Ref::at(address),
            },
            ObjectType::Reply if IS_MCS => Cap::ReplyObject {
                grant: true,
                object: Ref::at(address),
            },
            _ => unreachable!("{kind:?} has no constructor"),
        }
    }
}

/// Apart from `create`, so that only a thread's creation has a thread on the stack.
///
/// # Safety
/// As for [`create`].
#[inline(never)]
unsafe fn create_thread(physical: usize, core: u8) -> Ref<Thread> {
    // SAFETY: the caller's promise.
    let thread: Ref<Thread> = unsafe {
        pointer::<Thread>(physical).write(Thread::default());
        Ref::at(WINDOW + physical)
    };
    thread.init(core);
    thread
}

/// Makes an empty ASID pool.
///
/// # Safety
/// The page is RAM that holds no object.
pub unsafe fn create_pool(physical: usize) -> Ref<AsidPool> {
    // SAFETY: the caller's promise; zeroes are an empty pool.
    unsafe {
        zero(physical..physical + size_of::<AsidPool>());
        Ref::at(WINDOW + physical)
    }
}

/// The IPC buffer that a frame has at this user address, unless it is not a frame of RAM.
pub fn ipc_buffer(frame: Cap, address: usize) -> Option<Ref<SharedIpcBuffer>> {
    let Cap::Frame { device: false, .. } = frame else {
        return None;
    };
    let memory = frame.memory()?;
    let offset = (address % memory.len()) & !(align_of::<IpcBuffer>() - 1);
    // SAFETY: the buffer is aligned, lies in the frame, and consists of atomics. The thread
    // forgets it when its capability to the frame goes.
    Some(unsafe { Ref::at(WINDOW + memory.start + offset) })
}

/// The operation's buffer at this offset of a frame of RAM, if it is aligned and fits.
pub fn operation_buffer(frame: Cap, offset: usize) -> Option<Ref<Buffer>> {
    let Cap::Frame { device: false, .. } = frame else {
        return None;
    };
    let memory = frame.memory()?;
    let fits = offset <= memory.len() - size_of::<Buffer>();
    // SAFETY: the buffer is aligned, lies in the frame, and consists of atomics. The operation
    // forgets it when its capability to the frame goes.
    (fits && offset.is_multiple_of(align_of::<Buffer>()))
        .then(|| unsafe { Ref::at(WINDOW + memory.start + offset) })
}
