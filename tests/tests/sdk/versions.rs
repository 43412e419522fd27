//! What a program for stock seL4, or for version 1 of the extensions, sees of later versions.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use rel4::cap::{CapKind, Capability, Frame, ObjectType, Tcb};
use rel4::device::Mmio;
use rel4::memory::{self, PAGE_SIZE, Slot};
use rel4::{Env, KernelError, Result};
use rel4_sys::boot_info::{BootInfo, find_chunk, slot};
use rel4_sys::extension::CHUNK_EXTENSIONS;
use rel4_sys::label::Label;
use rel4_tests::bare::call;
use rel4_tests::rig::mcs;

/// The content of a frame that the root task starts with.
async fn read_frame(cptr: usize) -> Result<Vec<u8>> {
    // SAFETY: the slot holds a frame for good, and it is only read.
    let page = Mmio::map(unsafe { Frame::from_cptr(cptr) }).await?;
    let words = (0..PAGE_SIZE).step_by(4).map(|offset| page.read(offset));
    Ok(Vec::from_iter(words.flat_map(u32::to_le_bytes)))
}

fn words(bytes: &[u8]) -> Vec<usize> {
    Vec::from_iter(
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(usize::from_le_bytes),
    )
}

#[rel4::test]
async fn the_announcement_starts_as_in_version_1_and_then_names_version_4(env: Env) -> Result<()> {
    let (boot_info, mut extra) = (read_frame(slot::BOOT_INFO).await?, Vec::new());
    let frames = words(&boot_info[core::mem::offset_of!(BootInfo, extra_frames)..]);
    for frame in frames[0]..frames[1] {
        extra.extend(read_frame(frame).await?);
    }
    extra.truncate(words(&boot_info)[0]);
    let chunk = find_chunk(&extra, CHUNK_EXTENSIONS).map(words);
    let [for_files, for_uintc] =
        [env.uintr_control(), env.uintc_control()].map(|own| own.map_or(0, Capability::cptr));
    let features = usize::from(for_files != 0)
        | usize::from(mcs::is_present()) << 2
        | usize::from(for_uintc != 0) << 3;
    let expected = [1, features, for_files, 4, for_uintc];
    assert_eq!(chunk, env.has_extensions().then(|| expected.into()));
    Ok(())
}

#[rel4::test]
async fn only_a_kernel_with_the_extensions_makes_operations(env: Env) -> Result<()> {
    let (untyped, slot) = (memory::allocate_untyped(7).await?, Slot::new()?);
    let made =
        (untyped.untyped_retype(ObjectType::Operation, 0, env.cspace(), slot.cptr(), 1)).await;
    let expected = match env.has_extensions() {
        true => (Ok(()), CapKind::Operation),
        false => (
            Err(KernelError::InvalidArgument { argument: 0 }.into()),
            CapKind::Null,
        ),
    };
    assert_eq!((made, slot.kind()), expected);
    Ok(())
}

#[rel4::test]
async fn only_a_kernel_with_the_extensions_has_foreign_threads(env: Env) -> Result<()> {
    let tcb = memory::allocate::<Tcb>().await?;
    let (illegal, ..) = KernelError::IllegalOperation.encode();
    let expected = if env.has_extensions() { 0 } else { illegal };
    for label in [
        Label::TcbSetForeign,
        Label::TcbReadContext,
        Label::TcbWriteContext,
        Label::TcbSyncInstructions,
    ] {
        // SAFETY: the thread is never resumed.
        let reply = unsafe { call(tcb.cptr(), label as usize, &[0]) };
        assert_eq!(reply.info.label(), expected, "{label:?}");
    }
    Ok(())
}
