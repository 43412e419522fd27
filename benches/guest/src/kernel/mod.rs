//! The kernel's own paths between two plain threads, counted in instructions as sel4bench does.
//!
//! One thread measures. Its *peer* is in the same process, or in a further copy of this program.
#![allow(unsafe_code)]

mod counter;
mod irq;
mod switch;

use rel4::cap::{Endpoint, Frame, Rights};
use rel4::{Env, Result, thread};
use rel4_bench_plan::{Operation, Sample};

const PRIORITY: u8 = thread::DEFAULT_PRIORITY;

/// What the two threads share.
#[derive(Clone, Copy)]
struct Shared {
    endpoint: Endpoint,
    page: Frame,
    clock: Frame,
}

const ENDPOINT: &str = "endpoint";
const PAGE: &str = "page";
const CLOCK: &str = "clock";

/// `text` is the case as a peer in another process takes it.
pub async fn measure(operation: Operation, spaces: usize, text: &str) -> Result<Sample> {
    let (env, clock) = (Env::get(), irq::Clock::find()?);
    let (endpoint, page) = (env.allocate().await?, env.allocate().await?);
    let shared = Shared {
        endpoint: *endpoint,
        page: *page,
        clock: clock.frame,
    };
    let count = async || match operation {
        Operation::Switch { .. } => switch::call(shared).await,
        _ => irq::wait(shared, clock.handler).await,
    };
    let instructions;
    if spaces == 1 {
        let peer = rel4::spawn(peer(operation, shared));
        instructions = count().await?;
        peer.await??;
    } else {
        let mut peer = (env.spawn_process(env.name()).arg("serve").arg(text))
            .grant(ENDPOINT, shared.endpoint, Rights::all())
            .grant(PAGE, shared.page, Rights::READ_WRITE)
            .grant(CLOCK, shared.clock, Rights::READ_WRITE)
            .start()
            .await?;
        instructions = count().await?;
        peer.kill().await;
    }
    Ok(Sample {
        operations: 1,
        nanos: instructions,
        ..Sample::default()
    })
}

/// Runs the peer in a child process.
pub async fn serve(operation: Operation) -> Result<()> {
    let env = Env::get();
    let shared = Shared {
        endpoint: env.granted(ENDPOINT)?,
        page: env.granted(PAGE)?,
        clock: env.granted(CLOCK)?,
    };
    peer(operation, shared).await
}

async fn peer(operation: Operation, shared: Shared) -> Result<()> {
    match operation {
        Operation::Switch { .. } => switch::reply(shared).await,
        _ => irq::spin(shared).await,
    }
}

/// Runs `body` on a plain thread of this priority.
async fn at_priority<T: Send + 'static>(
    priority: u8,
    body: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    crate::on_plain_thread(move || {
        thread::tcb().tcb_set_priority_blocking(thread::tcb(), priority)?;
        body()
    })
    .await
}
