//! What cores do while they share the kernel's lock: runs of maps and unmaps, and calls within a core.
#![allow(unsafe_code)]

use super::{Counts, Place, Trial};
use crate::bare::LOW;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use fastrand::Rng;
use futures_util::future::{join_all, try_join, try_join_all};
use rel4::cap::{Endpoint, Frame, Rights};
use rel4::device::Mmio;
use rel4::memory::{self, Owned, PAGE_SIZE, Slot, Unmapped};
use rel4::sel4::Message;
use rel4::syscall::{Policy, set_policy};
use rel4::{Env, Error, KernelError, Result, stats, thread};

/// The pages of a run.
const PAGES: usize = 96;

async fn free_addresses(pages: usize) -> Result<Unmapped> {
    memory::map(pages * PAGE_SIZE).await?.unmap().await
}

/// A frame that holds its own number, with a capability that is not mapped yet.
struct Numbered {
    number: u32,
    frame: Frame,
    _copy: Slot,
    _object: Owned<Frame>,
}

impl Numbered {
    async fn new(number: u32) -> Result<Self> {
        let object = memory::allocate::<Frame>().await?;
        Mmio::map(*object).await?.write(0, number);
        let copy = Slot::copy(*object, Rights::all()).await?;
        Ok(Self {
            number,
            frame: copy.get().expect("it was just copied"),
            _copy: copy,
            _object: object,
        })
    }
}

/// Gives the calling thread one of the ways to have its requests run.
async fn choose_workers(rng: &mut Rng) -> Result<()> {
    set_policy([Policy::Adaptive, Policy::OwnCore, Policy::IdleCore][rng.usize(..3)]);
    thread::add_syscall_workers(rng.usize(..3)).await
}

async fn map(frame: Frame, address: usize) -> Result<()> {
    (frame.page_map(Env::get().vspace(), address, Rights::READ)).await
}

async fn unmap(frame: Frame) -> Result<()> {
    // SAFETY: no reference points into these pages.
    unsafe { frame.page_unmap() }.await
}

/// Moves frames from page to page, and reads each where it should be. A lost shootdown shows the last one.
async fn move_frames(seed: u64, rounds: u64) -> Result<()> {
    let (mut rng, addresses) = (Rng::with_seed(seed), free_addresses(PAGES).await?);
    let mut frames = try_join_all((0..PAGES).map(|_| Numbered::new(rng.u32(..)))).await?;
    choose_workers(&mut rng).await?;
    let pages = || (addresses.address()..).step_by(PAGE_SIZE);
    for _ in 0..rounds {
        rng.shuffle(&mut frames);
        let placed = || frames.iter().zip(pages());
        try_join_all(placed().map(|(own, address)| map(own.frame, address))).await?;
        for (own, address) in placed() {
            // SAFETY: the page was just mapped, and nobody writes it.
            let found = unsafe { (address as *const u32).read_volatile() };
            assert_eq!(found, own.number, "{address:#x} shows another frame");
        }
        try_join_all(frames.iter().map(|own| unmap(own.frame))).await?;
    }
    Ok(())
}

/// Has two threads meet, and go on at nearly the same moment.
async fn meet(arrivals: &AtomicUsize) {
    let both = arrivals.fetch_add(1, SeqCst) / 2 * 2 + 2;
    while arrivals.load(SeqCst) < both {
        thread::yield_now();
        rel4::task::yield_now().await;
    }
}

/// Makes these maps when its rival makes its own, in each round. Returns which of them succeeded.
async fn contend(
    maps: Vec<(Frame, usize)>,
    arrivals: Arc<AtomicUsize>,
    rounds: u64,
) -> Result<Vec<bool>> {
    const TAKEN: Error = Error::Kernel(KernelError::DeleteFirst);
    const ELSEWHERE: Error = Error::Kernel(KernelError::InvalidArgument { argument: 0 });
    let mut won = Vec::new();
    for _ in 0..rounds {
        meet(&arrivals).await;
        let outcomes = join_all(maps.iter().map(|&(frame, address)| map(frame, address))).await;
        for outcome in outcomes {
            assert!(matches!(outcome, Ok(()) | Err(TAKEN | ELSEWHERE)));
            won.push(outcome.is_ok());
        }
        meet(&arrivals).await;
        try_join_all(maps.iter().map(|&(frame, _)| unmap(frame))).await?;
    }
    Ok(won)
}

/// Two cores map two frames at one address, or one frame at two. Exactly one of each pair may succeed.
async fn rival_maps(places: [Place; 2], same_frames: bool, rounds: u64) -> Result<()> {
    let addresses = free_addresses(2 * PAGES).await?;
    let frames = try_join_all((0..2 * PAGES).map(|_| memory::allocate::<Frame>())).await?;
    let arrivals = Arc::new(AtomicUsize::new(0));
    let side = |side: usize| {
        let (first_frame, first_page) = match same_frames {
            true => (0, side * PAGES),
            false => (side * PAGES, 0),
        };
        let mut maps = Vec::from_iter((0..PAGES).map(|index| {
            let address = addresses.address() + (first_page + index) * PAGE_SIZE;
            (*frames[first_frame + index], address)
        }));
        // They start at the two ends, so that they meet wherever each has come to.
        if side == 1 {
            maps.reverse();
        }
        let arrivals = arrivals.clone();
        places[side].run("rival", move || contend(maps, arrivals, rounds))
    };
    let (first, second) = try_join(side(0), side(1)).await?;
    for (first, second) in first.chunks(PAGES).zip(second.chunks(PAGES)) {
        let mut pairs = first.iter().zip(second.iter().rev());
        assert!(pairs.all(|(a, b)| a != b), "both maps succeeded, or none");
    }
    Ok(())
}

/// Calls a server of the same core until `stop`. Its endpoint may have servers and clients of other
/// cores too. Returns the number of calls.
async fn calls(core: usize, endpoint: Endpoint, stop: Arc<AtomicBool>) -> Result<u64> {
    const END: usize = 1;
    // The two never block for long, and there may be no tick to end their turn.
    let builder = thread::Builder::new().core(core).priority(LOW);
    let serve = move || {
        let mut message = Message::new();
        endpoint.recv_blocking(&mut message);
        while message.label != END {
            message
                .words_mut()
                .iter_mut()
                .for_each(|word| *word = !*word);
            endpoint.reply_recv_blocking(&mut message);
        }
    };
    let call = move || {
        let (mut message, mut calls) = (Message::new(), 0);
        while !stop.load(SeqCst) {
            let words = [core, calls, core, calls, core, calls];
            message.set_words(&words)?;
            endpoint.call_blocking(&mut message);
            assert_eq!(message.words(), words.map(|word| !word));
            calls += 1;
        }
        Ok(calls as u64)
    };
    let server = builder.clone().spawn_blocking(serve).await?;
    let calls = builder.clone().spawn_blocking(call).await?.await;
    // Each client ends one server, which need not be its own.
    let mut end = Message::new();
    end.label = END;
    let ender = builder.spawn_blocking(move || endpoint.send_blocking(&end));
    ender.await?.await;
    server.await;
    calls
}

fn counted(before: rel4::Stats) -> Counts {
    let now = stats();
    let requests = now.parallel_requests - before.parallel_requests;
    let syscalls = now.parallel_syscalls - before.parallel_syscalls;
    [
        ("parallel requests", requests),
        ("parallel syscalls", syscalls),
    ]
    .into()
}

/// Threads on two cores move frames, and then contend for addresses and for frames.
pub async fn mappings(mut trial: Trial, rounds: u64) -> Result<Counts> {
    let (before, places) = (stats(), trial.two_places());
    let movers = places.map(|place| {
        let seed = trial.rng.u64(..);
        place.run("mover", move || move_frames(seed, rounds))
    });
    try_join_all(movers).await?;
    for same_frames in [false, true] {
        rival_maps(trial.two_places(), same_frames, rounds).await?;
    }
    Ok(counted(before))
}

/// Two cores make calls, on an endpoint each or on the same one, while a thread moves frames.
pub async fn calls_beside_mappings(mut trial: Trial, rounds: u64) -> Result<Counts> {
    let (before, mut counts) = (stats(), Counts::default());
    for shared in [false, true] {
        let (first, second) = try_join(memory::allocate(), memory::allocate()).await?;
        let endpoints: [Endpoint; 2] = [*first, if shared { *first } else { *second }];
        let (places, stop) = (trial.two_places(), Arc::new(AtomicBool::new(false)));
        let pairs = (0..2).map(|side| calls(places[side].core, endpoints[side], stop.clone()));
        let (place, seed) = (trial.place(), trial.rng.u64(..));
        let mover = async {
            let moved = place.run("mover", move || move_frames(seed, rounds)).await;
            stop.store(true, SeqCst);
            moved
        };
        let (calls, ()) = try_join(try_join_all(pairs), mover).await?;
        counts.add("plain calls", calls.iter().sum());
    }
    counts.merge(counted(before));
    Ok(counts)
}
