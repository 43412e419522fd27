//! Work of several kinds, for a profile or a trace.

use core::hint::black_box;
use core::pin::pin;
use futures_util::future::{select, try_join_all};
use rel4::cap::Frame;
use rel4::sync::Mutex;
use rel4::time::{Duration, Instant};
use rel4::{Env, Result, memory, thread};

#[rel4::service]
trait Doubler {
    async fn double(&self, number: u32) -> u32;
    async fn hang(&self);
}

impl Doubler for () {
    async fn double(&self, number: u32) -> u32 {
        thread::yield_now();
        2 * number
    }

    async fn hang(&self) {
        let _held = HANGING.lock().await;
        core::future::pending().await
    }
}

static HANGING: Mutex<()> = Mutex::new(());

async fn until_hanging(wanted: bool) {
    while HANGING.try_lock().is_none() != wanted {
        rel4::time::sleep(Duration::from_millis(1)).await;
    }
}

pub async fn work(env: Env) -> Result<()> {
    let spinner = env.spawn_process("helper").arg("spin").core(1);
    let _spinner = spinner.start().await?;
    rel4::spawn(DoublerServer::serve("doubler", ()));
    thread::add_syscall_workers(1).await?;
    let doubler = DoublerClient::connect("doubler").await?;
    for number in 0..25 {
        assert_eq!(doubler.double(number).await?, 2 * number);
        memory::map(4 * memory::PAGE_SIZE).await?;
    }
    // The channel closes with a call that is unanswered.
    select(pin!(doubler.hang()), pin!(until_hanging(true))).await;
    drop(doubler);
    until_hanging(false).await;
    let frame = env.allocate::<Frame>().await?;
    // A lone request would go by a trap, and not to the worker.
    // SAFETY: the frame is mapped nowhere.
    try_join_all((0..8).map(|_| unsafe { frame.page_unmap() })).await?;
    compute();
    Ok(())
}

#[inline(never)]
fn compute() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(1) {
        (0..1000).for_each(|number| _ = black_box(number));
    }
}
