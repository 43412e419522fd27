//! Each invocation has seL4's effect and seL4's errors, by a trap and through the ring alike.
#![allow(unsafe_code)]

use crate::support::{SCRATCH, in_every_way, refusal};
use rel4::KernelError::{
    AlignmentError, DeleteFirst, FailedLookup, IllegalOperation, InvalidArgument,
    InvalidCapability, NotEnoughMemory, RangeError, RevokeFirst,
};
use rel4::cap::{
    AsidPool, CapKind, Capability, CopyFlags, Endpoint, Frame, IrqHandler, Notification,
    ObjectType, PageTable, Rights, Spaces, Tcb, TcbFlags, UserContext, VSpace, cnode_guard,
};
use rel4::device::Mmio;
use rel4::memory::{self, PAGE_SIZE, Slot, allocate};
use rel4::{Env, KernelError, LookupFailure, Result, thread};

/// No test makes the page tables of this gigabyte for good.
const BARE: usize = 0x7_0000_0000;

fn missing(source: bool, bits_left: usize) -> KernelError {
    let failure = LookupFailure::MissingCapability { bits_left };
    FailedLookup { source, failure }
}

#[rel4::test]
async fn retype_makes_objects_until_the_memory_is_used(env: Env) -> Result<()> {
    in_every_way(async || {
        let untyped = memory::allocate_untyped(13).await?;
        let slots = [Slot::new()?, Slot::new()?, Slot::new()?];
        let retype = |slot: &Slot, count| {
            untyped.untyped_retype(ObjectType::Page, 0, env.cspace(), slot.cptr(), count)
        };
        let (min, max) = (1, 256);
        assert_eq!(refusal(retype(&slots[0], 0).await), RangeError { min, max });
        retype(&slots[0], 1).await?;
        assert_eq!(refusal(retype(&slots[0], 1).await), DeleteFirst);
        retype(&slots[1], 1).await?;
        let full = NotEnoughMemory { free: 0 };
        assert_eq!(refusal(retype(&slots[2], 1).await), full);

        let address = |slot: &Slot| slot.get::<Frame>().unwrap().page_get_address();
        let first = address(&slots[0]).await?;
        assert_eq!(address(&slots[1]).await?, first + PAGE_SIZE);
        // SAFETY: the frames are not mapped.
        unsafe { untyped.path().cnode_revoke() }.await?;
        assert_eq!(slots[1].kind(), CapKind::Null);
        retype(&slots[2], 1).await?;
        assert_eq!(address(&slots[2]).await?, first);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_page_has_the_address_that_a_trap_gives() -> Result<()> {
    in_every_way(async || {
        let small = allocate::<Frame>().await?;
        let large = memory::allocate_large_frame().await?;
        for (frame, size) in [(*small, PAGE_SIZE), (*large, 2 << 20)] {
            let address = frame.page_get_address().await?;
            assert_eq!(Ok(address), frame.page_get_address_blocking());
            assert!(address >= 0x8000_0000 && address.is_multiple_of(size));
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_page_maps_reads_back_and_unmaps(env: Env) -> Result<()> {
    memory::map_tables(SCRATCH, PAGE_SIZE).await?;
    in_every_way(async || {
        let frame = allocate::<Frame>().await?;
        let map = |address| frame.page_map(env.vspace(), address, Rights::READ_WRITE);
        assert_eq!(refusal(map(SCRATCH + 8).await), AlignmentError);
        assert_eq!(refusal(map(BARE).await), missing(false, 30));
        let in_kernel = InvalidArgument { argument: 0 };
        assert_eq!(refusal(map(usize::MAX << 12).await), in_kernel);

        let alias = Mmio::map(*frame).await?;
        for (value, address) in [(7, SCRATCH), (8, SCRATCH + PAGE_SIZE)] {
            map(address).await?;
            let word = address as *mut u32;
            // SAFETY: the page is mapped, and no reference points into it.
            unsafe { word.write_volatile(value) };
            assert_eq!(alias.read(0), value);
            assert_eq!(refusal(map(address + PAGE_SIZE).await), in_kernel);
            // SAFETY: as above.
            unsafe { frame.page_unmap() }.await?;
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn page_tables_map_level_by_level_and_unmap(env: Env) -> Result<()> {
    in_every_way(async || {
        let frame = allocate::<Frame>().await?;
        let map_frame = || frame.page_map(env.vspace(), BARE, Rights::READ);
        let upper = allocate::<PageTable>().await?;
        let lower = allocate::<PageTable>().await?;
        let spare = allocate::<PageTable>().await?;
        // SAFETY: nothing under these tables is ever touched.
        unsafe {
            upper.page_table_map(env.vspace(), BARE).await?;
            let again = upper.page_table_map(env.vspace(), BARE).await;
            assert_eq!(refusal(again), InvalidCapability { capability: 0 });
            assert_eq!(refusal(map_frame().await), missing(false, 21));
            lower.page_table_map(env.vspace(), BARE).await?;
            let third = spare.page_table_map(env.vspace(), BARE).await;
            assert_eq!(refusal(third), DeleteFirst);
            map_frame().await?;
            frame.page_unmap().await?;

            let copy = Slot::copy(*lower, Rights::all()).await?;
            assert_eq!(refusal(lower.page_table_unmap().await), RevokeFirst);
            drop(copy);
            lower.page_table_unmap().await?;
            assert_eq!(refusal(map_frame().await), missing(false, 21));
            upper.page_table_unmap().await?;
            assert_eq!(refusal(map_frame().await), missing(false, 30));
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_notification_binds_to_one_thread_until_it_is_unbound() -> Result<()> {
    in_every_way(async || {
        let (first, second) = (allocate::<Tcb>().await?, allocate::<Tcb>().await?);
        let notification = allocate::<Notification>().await?;
        let bind = |thread: Tcb| thread.tcb_bind_notification(*notification);
        let unbind = Tcb::tcb_unbind_notification;
        assert_eq!(refusal(unbind(*first).await), IllegalOperation);
        bind(*first).await?;
        assert_eq!(refusal(bind(*first).await), IllegalOperation);
        assert_eq!(refusal(bind(*second).await), IllegalOperation);
        unbind(*first).await?;
        bind(*second).await?;
        assert_eq!(refusal(unbind(*first).await), IllegalOperation);
        unbind(*second).await
    })
    .await
}

#[rel4::test]
async fn registers_are_written_copied_and_read() -> Result<()> {
    in_every_way(async || {
        let (first, second) = (allocate::<Tcb>().await?, allocate::<Tcb>().await?);
        let mut registers = UserContext::from_words(core::array::from_fn(|n| !n << 8));
        // SAFETY: neither thread ever runs.
        unsafe {
            first.tcb_write_registers(false, &registers).await?;
            let all = CopyFlags::FRAME | CopyFlags::INTEGER;
            second.tcb_copy_registers(*first, all).await?;
            assert_eq!(second.tcb_read_registers(false).await?, registers);
            second.tcb_set_tls_base(0x1234_5678_9abc).await?;
        }
        registers.tp = 0x1234_5678_9abc;
        assert_eq!(second.tcb_read_registers(true).await?, registers);
        let own = thread::tcb().tcb_read_registers(false).await;
        assert_eq!(refusal(own), IllegalOperation);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn priorities_stop_at_the_authority(env: Env) -> Result<()> {
    in_every_way(async || {
        let (boss, worker) = (allocate::<Tcb>().await?, allocate::<Tcb>().await?);
        boss.tcb_set_mc_priority(thread::tcb(), 40).await?;
        let too_high = RangeError { min: 0, max: 40 };
        worker.tcb_set_priority(*boss, 40).await?;
        assert_eq!(refusal(worker.tcb_set_priority(*boss, 41).await), too_high);
        let ceiling = worker.tcb_set_mc_priority(*boss, 41).await;
        assert_eq!(refusal(ceiling), too_high);
        worker.tcb_set_sched_params(*boss, 20, 30).await?;
        let by_worker = boss.tcb_set_sched_params(*worker, 0, 21).await;
        assert_eq!(refusal(by_worker), RangeError { min: 0, max: 20 });

        worker.tcb_set_affinity(env.cores() - 1).await?;
        let beyond = worker.tcb_set_affinity(env.cores()).await;
        assert_eq!(refusal(beyond), IllegalOperation);
        let (none, no_fpu) = (TcbFlags::empty(), TcbFlags::FPU_DISABLED);
        assert_eq!(worker.tcb_set_flags(none, no_fpu).await?, no_fpu);
        assert_eq!(worker.tcb_set_flags(no_fpu, none).await?, none);

        env.domain_set()?.domain_set(0, *worker).await?;
        let second_domain = env.domain_set()?.domain_set(1, *worker).await;
        assert_eq!(refusal(second_domain), InvalidArgument { argument: 0 });
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_configured_thread_runs_and_faults_to_its_endpoint(env: Env) -> Result<()> {
    in_every_way(async || {
        let (thread, buffer) = (allocate::<Tcb>().await?, allocate::<Frame>().await?);
        let endpoints = [allocate::<Endpoint>().await?, allocate().await?];
        let spaces = |faults: usize| Spaces {
            fault_endpoint: endpoints[faults].cptr(),
            cspace: env.cspace(),
            cspace_guard: 0,
            vspace: env.vspace(),
        };
        let faults_to = async |faults: usize| {
            thread.tcb_resume().await?;
            let mut message = rel4::sel4::Message::new();
            let endpoint = *endpoints[faults];
            // A blocking receive would also end on this thread's own notification.
            while message.fault().is_none() {
                thread::yield_now();
                endpoint.try_recv(&mut message);
            }
            assert_eq!(message.words()[..2], [0, 0]);
            thread.tcb_suspend().await
        };
        let priority = thread::DEFAULT_PRIORITY;
        thread.tcb_set_priority(thread::tcb(), priority).await?;
        // SAFETY: the thread starts at address 0, so it faults before it does anything.
        unsafe {
            let misaligned = thread.tcb_configure(spaces(0), SCRATCH + 8, *buffer).await;
            assert_eq!(refusal(misaligned), AlignmentError);
            thread.tcb_configure(spaces(0), SCRATCH, *buffer).await?;
            faults_to(0).await?;
            let misaligned = thread.tcb_set_ipc_buffer(8, *buffer).await;
            assert_eq!(refusal(misaligned), AlignmentError);
            thread.tcb_set_ipc_buffer(0, *buffer).await?;
            thread.tcb_set_space(spaces(1)).await?;
        }
        faults_to(1).await
    })
    .await
}

#[rel4::test]
async fn capabilities_are_copied_minted_and_revoked() -> Result<()> {
    in_every_way(async || {
        let original = allocate::<Notification>().await?;
        let (copy, empty) = (Slot::new()?, Slot::new()?);
        let fill = |source| copy.path().cnode_copy(source, Rights::all());
        assert_eq!(refusal(fill(empty.path()).await), missing(true, 64));
        fill(original.path()).await?;
        assert_eq!(refusal(fill(original.path()).await), DeleteFirst);

        let badged = Slot::mint(*original, Rights::WRITE, 0x50).await?;
        let sender = badged.get::<Notification>().unwrap();
        sender.signal();
        assert_eq!(copy.get::<Notification>().unwrap().poll(), 0x50);
        let rebadged = Slot::mint(sender, Rights::WRITE, 1).await;
        assert_eq!(refusal(rebadged), IllegalOperation);

        // SAFETY: nothing depends on the copies.
        unsafe {
            copy.path().cnode_delete().await?;
            assert_eq!(copy.kind(), CapKind::Null);
            assert_eq!(badged.kind(), CapKind::Notification);
            original.path().cnode_revoke().await?;
        }
        assert_eq!(badged.kind(), CapKind::Null);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn capabilities_are_moved_and_rotated() -> Result<()> {
    in_every_way(async || {
        let (frame, thread) = (allocate::<Frame>().await?, allocate::<Tcb>().await?);
        let slots = [
            Slot::copy(*frame, Rights::all()).await?,
            Slot::copy(*thread, Rights::all()).await?,
            Slot::new()?,
        ];
        let kinds = || slots.each_ref().map(Slot::kind);
        let [first, second, third] = slots.each_ref().map(Slot::path);
        // SAFETY: the three slots are this test's.
        unsafe {
            assert_eq!(refusal(second.cnode_move(first).await), DeleteFirst);
            third.cnode_move(first).await?;
            assert_eq!(kinds(), [CapKind::Null, CapKind::Tcb, CapKind::Frame]);
            let onto_pivot = second.cnode_rotate(0, second, 0, third).await;
            assert_eq!(refusal(onto_pivot), IllegalOperation);
            first.cnode_rotate(0, second, 0, third).await?;
            assert_eq!(kinds(), [CapKind::Tcb, CapKind::Frame, CapKind::Null]);
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_failed_lookup_comes_with_its_details() -> Result<()> {
    in_every_way(async || {
        let cnode = memory::allocate_cnode(4).await?;
        let (copy, guarded) = (Slot::copy(*cnode, Rights::all()).await?, Slot::new()?);
        let guard = cnode_guard(0b101, 3);
        // SAFETY: both slots are this test's.
        unsafe { guarded.path().cnode_mutate(copy.path(), guard) }.await?;
        let fill = |index, depth| {
            // SAFETY: so is the CNode.
            let target = unsafe { rel4::cap::Path::new(guarded.get().unwrap(), index, depth) };
            target.cnode_copy(thread::tcb().path(), Rights::all())
        };
        let failed = |failure| FailedLookup {
            source: false,
            failure,
        };
        let wrong_guard = LookupFailure::GuardMismatch {
            bits_left: 7,
            guard: 0b101,
            guard_bits: 3,
        };
        assert_eq!(refusal(fill(0b111_0010, 7).await), failed(wrong_guard));
        let too_short = LookupFailure::DepthMismatch {
            bits_left: 5,
            bits_found: 7,
        };
        assert_eq!(refusal(fill(0b1_0100, 5).await), failed(too_short));
        assert_eq!(refusal(fill(0, 65).await), RangeError { min: 1, max: 64 });
        fill(0b101_0010, 7).await?;
        copy.path().cnode_copy(cnode.slot(2), Rights::all()).await?;
        assert_eq!(copy.kind(), CapKind::Tcb);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_caller_is_saved_and_badged_sends_are_cancelled(env: Env) -> Result<()> {
    in_every_way(async || {
        let endpoint = allocate::<Endpoint>().await?;
        let badged = Slot::mint(*endpoint, Rights::all(), 5).await?;
        badged.path().cnode_cancel_badged_sends().await?;
        let weak = Slot::mint(*endpoint, Rights::WRITE, 5).await?;
        let cancelled = weak.path().cnode_cancel_badged_sends().await;
        assert_eq!(refusal(cancelled), IllegalOperation);

        let target = badged.get::<Endpoint>().unwrap();
        let caller = thread::Builder::new().core(env.cores() - 1);
        let call = move || target.call_blocking(&mut rel4::sel4::Message::new());
        let caller = caller.spawn_blocking(call).await?;
        while endpoint.try_recv(&mut rel4::sel4::Message::new()) != 5 {
            thread::yield_now();
        }
        let occupied = weak.path().cnode_save_caller().await;
        assert_eq!(refusal(occupied), DeleteFirst);
        let reply = Slot::new()?;
        reply.path().cnode_save_caller().await?;
        assert_eq!(reply.kind(), CapKind::Reply);
        rel4_sys::trap::signal(reply.cptr());
        drop(caller);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn an_interrupt_source_has_one_handler(env: Env) -> Result<()> {
    const UNUSED_SOURCE: usize = 20;
    in_every_way(async || {
        let (control, slot, spare) = (env.irq_control()?, Slot::new()?, Slot::new()?);
        let zero = control.irq_control_get(0, slot.path()).await;
        assert!(matches!(refusal(zero), RangeError { min: 1, .. }));
        control.irq_control_get(UNUSED_SOURCE, slot.path()).await?;
        let get_again = || control.irq_control_get_trigger(UNUSED_SOURCE, true, spare.path());
        assert_eq!(refusal(get_again().await), RevokeFirst);

        let handler = slot.get::<IrqHandler>().unwrap();
        let notification = allocate::<Notification>().await?;
        let read_only = Slot::copy(*notification, Rights::READ).await?;
        let unusable = handler.irq_handler_set_notification(read_only.get().unwrap());
        assert_eq!(refusal(unusable.await), InvalidCapability { capability: 0 });
        handler.irq_handler_set_notification(*notification).await?;
        handler.irq_handler_ack().await?;
        handler.irq_handler_clear().await?;
        drop(slot);
        get_again().await
    })
    .await
}

#[rel4::test]
async fn a_new_asid_pool_makes_address_spaces(env: Env) -> Result<()> {
    in_every_way(async || {
        let (control, slot) = (env.asid_control()?, Slot::new()?);
        let too_large = memory::allocate_untyped(13).await?;
        let made = control.asid_control_make_pool(*too_large, slot.path());
        assert_eq!(refusal(made.await), InvalidCapability { capability: 1 });
        let untyped = memory::allocate_untyped(12).await?;
        control
            .asid_control_make_pool(*untyped, slot.path())
            .await?;

        let pool = slot.get::<AsidPool>().unwrap();
        let (vspace, frame) = (allocate::<VSpace>().await?, allocate::<Frame>().await?);
        let map = || frame.page_map(*vspace, SCRATCH, Rights::READ);
        assert_eq!(refusal(map().await), InvalidCapability { capability: 1 });
        pool.asid_pool_assign(*vspace).await?;
        assert_eq!(refusal(map().await), missing(false, 30));
        let again = pool.asid_pool_assign(*vspace).await;
        assert_eq!(refusal(again), InvalidCapability { capability: 1 });
        Ok(())
    })
    .await
}
