//! The ways in which the peer uses processor time.
#![allow(unsafe_code)]

use super::{parent, peer, succeeds};
use crate::rig::ring::{CAPACITY, Request, Ring};
use alloc::vec::Vec;
use core::future::pending;
use futures_util::future::try_join_all;
use rel4::cap::{CapKind, Capability, Endpoint, Frame, Notification, ObjectType, Rights};
use rel4::memory::{self, Owned, PAGE_SIZE, Slot};
use rel4::process::{Builder, Child};
use rel4::sel4::{AsyncNotification, Message};
use rel4::syscall::{Policy, set_policy};
use rel4::time::Duration;
use rel4::{Env, Error, Result, blocking, thread};
use rel4_sys::extension::SleepFlags;
use rel4_sys::label::Label;
use rel4_sys::mcs::MIN_CONTEXT_BITS;
use rel4_sys::protocol::start::BROKER_DOORBELL_SLOT;
use rel4_sys::trap;

/// The period of most budgets.
pub const PERIOD: Duration = ms(10);
/// Above that of the root's main thread.
pub const PRIORITY: u8 = 150;

/// So many milliseconds.
pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The peer with this load, which may have this many descendants.
pub fn load(name: &str, children: usize) -> Builder {
    let builder = parent("load", children).arg(name).priority(PRIORITY);
    match children {
        0 => builder.memory(24 << 20),
        _ => builder,
    }
}

/// Starts a [`load`], and waits until that has begun. The notification is signalled again after a restart.
pub async fn start(load: Builder) -> Result<(Child, Owned<Notification>)> {
    let begun = memory::allocate::<Notification>().await?;
    let child = load.grant("begun", *begun, Rights::WRITE).start().await?;
    AsyncNotification::new(*begun).await?.wait().await;
    Ok((child, begun))
}

/// The peer's side of [`load`].
pub async fn play(env: Env, arguments: &[&str]) -> Result<()> {
    let begun = env.granted::<Notification>("begun")?;
    let spinner = thread::Builder::new().stack(64 << 10);
    match *arguments {
        ["spin"] => {}
        ["threads"] => {
            for _ in 0..3 {
                spinner.clone().spawn_blocking(spin).await?;
            }
        }
        ["crowd"] => {
            let spinner = spinner.stack(16 << 10).priority(PRIORITY - 1);
            for _ in 0..400 {
                spinner.clone().spawn_blocking(spin).await?;
            }
        }
        ["thread", budget] => {
            let spinner = spinner.budget(ms(number(budget)), PERIOD);
            spinner.spawn_blocking(move || begin(begun)).await?.await;
        }
        ["child", ref budget @ ..] => {
            let mut child = peer("load").arg("spin").priority(PRIORITY);
            if let [budget] = budget {
                child = child.budget(ms(number(budget)), PERIOD);
            }
            let _child = child.grant("begun", begun, Rights::WRITE).start().await?;
            return pending().await;
        }
        ["run"] => {
            return spinner
                .spawn_blocking(move || flood(begun, SleepFlags::RUN))
                .await?
                .await;
        }
        ["worker"] => {
            return spinner
                .spawn_blocking(move || flood(begun, SleepFlags::OFFLOAD))
                .await?
                .await;
        }
        ["asleep"] => {
            return spinner
                .spawn_blocking(move || flood_once(begun))
                .await?
                .await;
        }
        ["maps"] => return map_with_workers(env, begun).await,
        ["contexts"] => spin_on_own_contexts(spinner.priority(PRIORITY - 1)).await?,
        ["broker"] => {
            begun.signal();
            loop {
                rel4::ipc::SharedMemory::new(64 << 10).await?;
            }
        }
        ["doorbell"] => {
            begun.signal();
            loop {
                trap::signal(BROKER_DOORBELL_SLOT);
            }
        }
        ["idle"] => {
            begun.signal();
            return pending().await;
        }
        _ => return Err(Error::NotFound("load")),
    }
    begin(begun);
    Ok(())
}

/// Starts a chain of `depth` descendants with budgets. The last can give a thread none.
pub async fn nest(depth: usize) -> Result<()> {
    if let Some(depth) = depth.checked_sub(1) {
        return succeeds(parent("nest", depth).arg(depth).budget(PERIOD, PERIOD)).await;
    }
    let thread = thread::Builder::new().budget(PERIOD, PERIOD);
    let too_deep = Error::InvalidInput("at most 7 budgets lie one within the other");
    assert_eq!(thread.spawn_blocking(|| ()).await.err(), Some(too_deep));
    Ok(())
}

fn number(text: &str) -> u64 {
    text.parse().expect("it is a number")
}

fn begin(begun: Notification) {
    begun.signal();
    spin();
}

#[expect(
    clippy::empty_loop,
    reason = "QEMU is slow at the `pause` of `spin_loop`"
)]
fn spin() {
    loop {}
}

/// A buffer for the calling thread, and two requests that make the kernel clear `1 << bits` bytes.
fn clearing(bits: usize) -> Result<(Ring, [Request; 2])> {
    blocking(async {
        let bound = memory::allocate::<Notification>().await?.leak();
        thread::tcb().tcb_bind_notification(bound).await?;
        let untyped = memory::allocate_untyped(bits).await?.leak().cptr();
        let cnode = memory::allocate_cnode(4).await?.leak().cptr();
        let words = [ObjectType::MegaPage as usize, 0, 0, 0, 0, 1 << (bits - 21)];
        let requests = [
            Request::new(untyped, Label::UntypedRetype, &[cnode], &words),
            Request::on_slot(Label::CNodeRevoke, untyped),
        ];
        Ok((Ring::new(thread::tcb()).await?, requests))
    })
}

fn fill(ring: &Ring, requests: &[Request]) {
    (requests.iter().cycle().take(CAPACITY)).for_each(|request| ring.submit(request));
}

/// Keeps its buffer full. Nearly all its time is spent in the kernel.
fn flood(begun: Notification, flags: SleepFlags) -> Result<()> {
    let (ring, requests) = clearing(21)?;
    begun.signal();
    loop {
        fill(&ring, &requests);
        while ring.outstanding() != 0 {
            match ring.answer() {
                Some(answer) => answer?,
                None => ring.sleep(flags, flags == SleepFlags::OFFLOAD),
            }
        }
    }
}

/// Leaves the clearing of 512 MiB to its worker, and never runs again.
fn flood_once(begun: Notification) -> Result<()> {
    let (ring, requests) = clearing(24)?;
    let never = blocking(memory::allocate::<Notification>())?;
    fill(&ring, &requests);
    ring.sleep(SleepFlags::OFFLOAD, false);
    begun.signal();
    never.wait_blocking();
    Ok(())
}

async fn map_with_workers(env: Env, begun: Notification) -> Result<()> {
    const PAGES: usize = 256;
    thread::add_syscall_workers(2).await?;
    memory::map_tables(super::UNMAPPED, PAGES * PAGE_SIZE).await?;
    let frames = try_join_all((0..PAGES).map(|_| memory::allocate::<Frame>())).await?;
    set_policy(Policy::IdleCore);
    begun.signal();
    loop {
        let addresses = (super::UNMAPPED..).step_by(PAGE_SIZE).zip(&frames);
        let maps =
            addresses.map(|(address, frame)| frame.page_map(env.vspace(), address, Rights::READ));
        try_join_all(maps).await?;
    }
}

/// Starts a spinner on each kind of time that the process can name or make.
async fn spin_on_own_contexts(spinner: thread::Builder) -> Result<()> {
    let of_kind =
        |kind: CapKind| (0..4096).filter(move |&slot| trap::identify(slot) == kind as usize);
    assert_eq!(of_kind(CapKind::SchedContext).next(), None);
    assert_eq!(of_kind(CapKind::SchedControl).next(), None);
    let tcbs = Vec::from_iter(of_kind(CapKind::Tcb));
    let spawn = async || Ok::<_, Error>(spinner.clone().spawn_blocking(spin).await?.tcb().cptr());
    let share = |tcb, source| invoke(tcb, Label::TcbShareSchedContext, source, &[]);
    for tcb in tcbs {
        share(spawn().await?, tcb)?;
    }

    let untyped = memory::allocate_untyped(12).await?.leak();
    let whole_core_within = |tcb| {
        let (slot, cspace, kind) = (Slot::new()?, Env::get().cspace(), ObjectType::SchedContext);
        untyped.untyped_retype_blocking(kind, MIN_CONTEXT_BITS, cspace, slot.cptr(), 1)?;
        let words = [1000, 1000, 0, 0, 0];
        invoke(slot.cptr(), Label::SchedContextConfigureWithin, tcb, &words).map(|()| slot)
    };
    let (own, empty) = (thread::tcb().cptr(), Slot::new()?);
    share(spawn().await?, whole_core_within(own)?.leak())?;

    let bound = spawn().await?;
    share(bound, empty.cptr())?;
    invoke(
        whole_core_within(own)?.leak(),
        Label::SchedContextBind,
        bound,
        &[],
    )?;

    // One within a context that is then destroyed.
    let (orphan, middle) = (spawn().await?, whole_core_within(own)?);
    share(orphan, middle.cptr())?;
    share(orphan, whole_core_within(orphan)?.leak())?;
    // SAFETY: only the orphan depends on it, which holds no lock.
    unsafe { middle.path().cnode_revoke_blocking() }?;
    drop(middle);
    Ok(())
}

fn invoke(cptr: usize, label: Label, cap: usize, words: &[usize]) -> Result<()> {
    let mut message = Message::from_words(words)?;
    message.label = label as usize;
    // SAFETY: an invocation is a call, and these change only when threads run.
    let [object, cap] = [cptr, cap].map(|cptr| unsafe { Endpoint::from_cptr(cptr) });
    message.attach_capability(cap);
    object.call_blocking(&mut message);
    assert_eq!(message.label, 0, "{label:?}");
    Ok(())
}
