//! The children and descendants of the `trees` tests.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::future::pending;
use core::pin::Pin;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use futures_util::FutureExt;
use rel4::cap::{Capability, Endpoint, Frame, Rights};
use rel4::device::Mmio;
use rel4::ipc::{Client, Message};
use rel4::memory::{self, PAGE_SIZE, Slot};
use rel4::process::{Builder, ExitStatus, Fault};
use rel4::time::{Duration, sleep};
use rel4::{Env, Error, Resource, Result, thread};
use rel4_tests::stress::hostile;
use rel4_tests::trees::{PEER, UNMAPPED, WHO, budgets, paging, parent, peer, run, succeeds};

const NO_ROOM: Error = Error::OutOf(Resource::Processes);

#[rel4::main]
async fn main(env: Env) -> Result<u8> {
    let number = |text: &str| text.parse::<usize>().expect("it is a number");
    match *env.args() {
        ["exit", status] => return Ok(number(status) as u8),
        ["idle"] => pending().await,
        ["read"] => _ = touch(UNMAPPED, None),
        ["forge-badge"] => forge_badge().await,
        ["touch"] => touch_from_threads(env).await?,
        ["badge", badge] => assert_eq!(who().await?.1, number(badge)),
        ["chain", depth, end] => chain(env, number(depth), end).await?,
        ["raw-chain", depth] => hostile::parent::chain(number(depth)).await?,
        ["statuses"] => statuses(env).await?,
        ["permissions"] => permissions().await?,
        ["room"] => boxed(room).await?,
        ["memory"] => memory_comes_back().await?,
        ["hog"] => hog().await?,
        ["starved"] => assert_eq!(
            Client::connect(WHO).await.err(),
            Some(Error::OutOf(Resource::Channels))
        ),
        ["load", ref load @ ..] => boxed(|| budgets::play(env, load)).await?,
        ["nest", depth] => boxed(|| budgets::nest(number(depth))).await?,
        ["pager"] => {
            paging::a_bare_program().await?;
            paging::copy_on_write().await?;
            paging::giving_up().await?;
            paging::building().await?;
            paging::bad_addresses().await?;
        }
        _ => return Err(Error::NotFound("role")),
    }
    Ok(0)
}

/// Reads a byte, and then writes `value` there.
#[allow(unsafe_code)]
fn touch(address: usize, value: Option<u8>) -> u8 {
    let byte = address as *mut u8;
    // SAFETY: no reference points there. The parent maps a page, or the fault ends this process.
    unsafe {
        let before = byte.read_volatile();
        value.inspect(|&value| byte.write_volatile(value));
        before
    }
}

/// Calls its pager with the badge that stops a `sel4::Server`, if it can make that, and then faults.
#[allow(unsafe_code)]
async fn forge_badge() {
    // SAFETY: the slot holds the pager's endpoint, and is only copied.
    let pager = unsafe { Endpoint::from_cptr(8) };
    Slot::copy(pager, Rights::all())
        .await
        .expect("it has a pager");
    if let Ok(slot) = Slot::mint(pager, Rights::all(), usize::MAX).await
        && let Some(forged) = slot.get::<Endpoint>()
    {
        forged.call_blocking(&mut rel4::sel4::Message::new());
    }
    touch(UNMAPPED, None);
}

async fn touch_from_threads(env: Env) -> Result<()> {
    let mut threads = Vec::new();
    for nth in 0..paging::THREADS {
        let builder = thread::Builder::new().core(nth % env.cores());
        let body = move || touch(UNMAPPED + nth * PAGE_SIZE, Some(nth as u8));
        threads.push(builder.stack(64 << 10).spawn_blocking(body).await?);
    }
    for thread in threads {
        assert_eq!(thread.await, 7);
    }
    Ok(())
}

/// The process number and the badge that a server sees.
async fn who() -> Result<(usize, usize)> {
    let mut message = Message::new();
    Client::connect(WHO).await?.call(&mut message).await?;
    Ok((message.words()[0], message.words()[1]))
}

/// The last of the chain counts in the granted frame. The first ends as `end` says once that has begun.
async fn chain(env: Env, depth: usize, end: &str) -> Result<()> {
    let frame = env.granted::<Frame>("counter")?;
    let (counter, _client) = (Mmio::map(frame).await?, Client::connect(WHO).await?);
    if depth == 0 {
        // On a thread that the broker does not know, and below every other.
        let count = move || loop {
            counter.write(0, counter.read(0).wrapping_add(1).max(1));
        };
        let builder = thread::Builder::new().priority(1);
        return builder.spawn_blocking(count).await?.await;
    }
    let child = parent("chain", depth - 1).arg(depth - 1).arg("never");
    let child = child.uses(WHO).grant("counter", frame, Rights::READ_WRITE);
    child.start().await?.detach();
    while end == "never" || counter.read(0) == 0 {
        sleep(Duration::from_millis(2)).await;
    }
    if end == "fault" {
        touch(UNMAPPED, None);
    }
    rel4::process::exit(3)
}

async fn statuses(env: Env) -> Result<()> {
    let resets = Arc::new(AtomicUsize::new(0));
    let counted = resets.clone();
    let exiter = (peer("exit").arg(9)).reset_devices(move || _ = counted.fetch_add(1, SeqCst));
    let mut child = exiter.start().await?;
    assert_eq!(child.wait().await, ExitStatus::Exited(9));
    let first = child.id();
    child.restart().await?;
    assert_eq!(child.wait().await, ExitStatus::Exited(9));
    assert_eq!(resets.load(SeqCst), 2);
    assert!(![first, who().await?.0 as u64].contains(&child.id()));

    let status = run(peer("read")).await?;
    assert!(matches!(
        status,
        ExitStatus::Faulted(Fault::Memory {
            address: UNMAPPED,
            ..
        })
    ));
    assert_eq!(peer("idle").start().await?.kill().await, ExitStatus::Killed);
    let from_bytes = Builder::from_elf("copy", env.program(PEER)?);
    succeeds(from_bytes.arg("exit").arg(0).memory(1 << 20)).await
}

/// It has priority 100 and badge 5, uses [`WHO`], and may give the badges 10 to 19.
async fn permissions() -> Result<()> {
    for refused in [
        peer("idle").serves(WHO),
        peer("idle").uses("other"),
        peer("idle").priority(101),
        peer("idle").badge(0),
        peer("idle").badge(20),
        peer("idle").child_badges(5..=10),
        peer("idle").child_badges(19..=20),
        peer("idle").starts("other"),
        Builder::new("other"),
    ] {
        assert_eq!(refused.start().await.err(), Some(Error::Denied));
    }
    let long = peer("idle").uses(&"x".repeat(200)).start().await;
    assert!(matches!(long, Err(Error::InvalidInput(_))));

    succeeds(peer("badge").arg(5).uses(WHO)).await?;
    succeeds(
        peer("badge")
            .arg(19)
            .uses(WHO)
            .badge(19)
            .child_badges(10..=12),
    )
    .await?;
    // It has only what is passed on.
    assert_eq!(run(peer("badge").arg(5)).await?, ExitStatus::Exited(1));
    Ok(())
}

/// Without optimisation, each future that `main` makes itself adds to its stack frame.
fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(make())
}

/// It may have two descendants.
async fn room() -> Result<()> {
    let refusal = async |child: Builder| child.start().await.err();
    for count in [2, usize::MAX] {
        assert_eq!(refusal(peer("idle").children(count)).await, Some(NO_ROOM));
    }
    let with_one = peer("idle").children(1).start().await?;
    assert_eq!(refusal(peer("idle")).await, Some(NO_ROOM));
    drop(with_one);
    let (_running, prepared) = (peer("idle").start().await?, peer("idle").load().await?);
    assert_eq!(refusal(peer("idle")).await, Some(NO_ROOM));
    drop(prepared);
    let too_large = refusal(peer("idle").memory(64 << 20)).await;
    assert_eq!(too_large, Some(Error::OutOf(Resource::Memory)));
    succeeds(peer("exit").arg(0)).await
}

async fn memory_comes_back() -> Result<()> {
    // The helper thread, the heap and the page tables come once, and stay.
    for _ in 0..2 {
        succeeds(peer("exit").arg(0)).await?;
    }
    let before = memory::usage();
    let mut child = peer("idle").start().await?;
    assert!(memory::usage().free_memory + (2 << 20) < before.free_memory);
    child.kill().await;
    assert_eq!(memory::usage(), before, "after a kill");
    drop(peer("idle").start().await?);
    assert_eq!(memory::usage(), before, "after a drop");
    for polls in [1, 4, 16] {
        let mut start = Box::pin(peer("idle").start());
        for _ in 0..polls {
            if start.as_mut().now_or_never().is_some() {
                break;
            }
            rel4::task::yield_now().await;
        }
        drop(start);
        assert_eq!(memory::usage(), before, "after {polls} polls");
    }
    peer("exit").arg(0).start().await?.detach();
    while memory::usage() != before {
        sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

/// Takes all the channel memory that it can, and has a child try for more.
async fn hog() -> Result<()> {
    let mut clients = Vec::new();
    let error = loop {
        match Client::connect(WHO).await {
            Ok(client) => clients.push(client),
            Err(error) => break error,
        }
    };
    assert_eq!(
        (error, clients.len()),
        (Error::OutOf(Resource::Channels), 7)
    );
    succeeds(peer("starved").uses(WHO)).await
}
