//! Requests that destroy the syscall buffer that they came from.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use futures_util::future::join3;
use rel4::cap::{CapKind, Capability, Endpoint, Frame, ObjectType, Rights};
use rel4::memory::{self, PAGE_SIZE, Slot, allocate};
use rel4::sel4::Message;
use rel4::syscall::{Policy, set_policy};
use rel4::time::{Duration, sleep};
use rel4::{Env, Result, thread};
use rel4_sys::extension::syscall_buffer::{MIN_CAPACITY, frames, request};
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::label::Label;
use rel4_sys::message::MessageInfo;
use rel4_sys::trap;
use rel4_tests::sdk::SCRATCH;

pub async fn delete_own_thread(policy: Policy) -> Result<()> {
    let (before, after) = (Slot::new()?, Slot::new()?);
    let (first, last, source) = (before.path(), after.path(), Env::get().vspace().path());
    let doomed = thread::Builder::new().spawn(async move || {
        set_policy(policy);
        // SAFETY: the thread holds no lock while it waits, and nothing joins it.
        let delete = unsafe { thread::tcb().path().cnode_delete() };
        let copy = |slot: rel4::cap::Path| slot.cnode_copy(source, Rights::all());
        _ = join3(copy(first), delete, copy(last)).await;
        panic!("a deleted thread runs");
    });
    let doomed: thread::JoinHandle<()> = doomed.await?;
    while trap::identify(doomed.tcb().cptr()) != CapKind::Null as usize {
        sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(before.kind(), CapKind::PageTable);
    assert_eq!(after.kind(), CapKind::Null);
    allocate::<Frame>().await.map(drop)
}

/// A runtime hides its buffer, so a plain thread makes one by hand. It can then make another.
pub async fn revoke_own_buffer(env: Env) -> Result<()> {
    let twice = move || (0..2).try_for_each(|_| rel4::blocking(revoke_buffer(env)));
    thread::Builder::new().spawn_blocking(twice).await?.await
}

async fn revoke_buffer(env: Env) -> Result<()> {
    let untyped = memory::allocate_untyped(14).await?;
    let slots = Result::<Vec<_>>::from_iter((0..frames(MIN_CAPACITY)).map(|_| Slot::new()))?;
    memory::map_tables(SCRATCH, slots.len() * PAGE_SIZE).await?;
    let mut words = alloc::vec![MIN_CAPACITY, 0];
    for (slot, address) in slots.iter().zip((SCRATCH..).step_by(PAGE_SIZE)) {
        untyped.untyped_retype_blocking(ObjectType::Page, 0, env.cspace(), slot.cptr(), 1)?;
        let frame = slot.get::<Frame>().expect("the retype made a frame");
        frame.page_map_blocking(env.vspace(), address, Rights::READ_WRITE)?;
        words.push(slot.cptr());
    }
    let mut register = Message::new();
    register.label = Label::TcbSetSyscallBuffer as usize;
    register.set_words(&words)?;
    // SAFETY: this thread has no runtime, so the buffer disturbs nothing.
    unsafe { Endpoint::from_cptr(thread::tcb().cptr()) }.call_blocking(&mut register);
    assert_eq!(register.label, 0);

    let witness = Slot::copy(env.vspace(), Rights::all()).await?;
    let requests = [
        (Label::CNodeRevoke, untyped.cptr()),
        (Label::CNodeDelete, witness.cptr()),
    ];
    for (position, (label, slot)) in requests.into_iter().enumerate() {
        let mut entry = [0; request::SIZE];
        entry[request::CPTR] = env.cspace().cptr();
        entry[request::INFO] = MessageInfo::new(label as usize, 0, 2).0;
        entry[request::WORDS..][..2].copy_from_slice(&[slot, 64]);
        let ring = (SCRATCH + PAGE_SIZE) as *mut [usize; request::SIZE];
        // SAFETY: the requests start on the buffer's second page, and their count is its first word.
        unsafe {
            ring.add(position).write_volatile(entry);
            (SCRATCH as *mut usize).write_volatile(position + 1);
        }
    }
    trap::sleep(0, SleepFlags::RUN, NO_DEADLINE);
    assert!(slots.iter().all(|slot| slot.kind() == CapKind::Null));
    assert_eq!(witness.kind(), CapKind::PageTable);
    Ok(())
}
