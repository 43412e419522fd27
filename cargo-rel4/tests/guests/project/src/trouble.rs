//! Ways to go wrong, for the root and for its child.

use core::fmt;
use core::hint::black_box;
use rel4::time::{Duration, sleep};

#[inline(never)]
pub fn outer(action: &str) -> u64 {
    // More than a crash record holds, and all of it between this frame and the next.
    let buffer = black_box([u64::MAX; 10_000]);
    black_box(inner(action)) + u64::from(black_box(&buffer)[0] == 0)
}

#[inline(never)]
fn inner(action: &str) -> u64 {
    match action {
        // Narrower than the load below, or the two would become one instruction without a line.
        // SAFETY: none. The fault is the point.
        "fault" => unsafe { *black_box(8 as *const u32) }.into(), // faults here
        "index" => [1, 2][action.len()],                          // indexes here
        // SAFETY: as above.
        "null" => unsafe { *black_box(core::ptr::null()) }, // reads null here
        "unwrap" => black_box(None).unwrap(),               // unwraps here
        "never" => never_returns(action),                   // gives up here
        "recurse" => black_box(recurse(0)),
        "ping" => black_box(ping(0)),
        "huge" => black_box(huge_local()),
        "twice" => panic!("{Unprintable}"),
        "spin" => black_box(spin()),
        _ => panic!("asked to {action}"), // panics here
    }
}

/// It has no reason to save its return address.
#[inline(never)]
fn never_returns(action: &str) -> ! {
    panic!("will {action} return")
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX {
        return 0;
    }
    black_box(recurse(depth + 1))
}

/// With `pong`, a recursion that has no short period.
#[inline(never)]
fn ping(depth: u64) -> u64 {
    match black_box(depth).count_ones() {
        64 => 0,
        ones if ones % 2 == 0 => black_box(ping(depth + 1)),
        _ => black_box(pong(depth + 1)),
    }
}

#[inline(never)]
fn pong(depth: u64) -> u64 {
    black_box(ping(depth))
}

#[inline(never)]
fn huge_local() -> u64 {
    black_box(&[black_box(1); 1 << 20])[7]
}

#[inline(never)]
fn spin() -> u64 {
    while black_box(true) {}
    black_box(0)
}

struct Unprintable;

impl fmt::Display for Unprintable {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("{self}") // panics again here
    }
}

#[rel4::service]
pub trait Sleeper {
    async fn oversleep(&self);
}

impl Sleeper for () {
    async fn oversleep(&self) {
        sleep(Duration::from_secs(86_400)).await;
    }
}

/// Goes wrong on a thread of its own, on the last core.
pub async fn in_a_thread(env: rel4::Env, action: &'static str) -> rel4::Result<u64> {
    let builder = rel4::thread::Builder::new().name("worker");
    let thread = builder
        .core(env.cores() - 1)
        .spawn(async move || outer(action));
    Ok(thread.await?.await)
}
