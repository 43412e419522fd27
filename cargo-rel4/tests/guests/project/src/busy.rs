//! Work of several kinds, for a profile or a trace.

use core::hint::black_box;
use rel4::time::{Duration, Instant};
use rel4::{Env, Result, memory, thread};

#[rel4::service]
trait Doubler {
    async fn double(&self, number: u32) -> u32;
}

impl Doubler for () {
    async fn double(&self, number: u32) -> u32 {
        2 * number
    }
}

pub async fn work(env: Env) -> Result<()> {
    let spinner = env.spawn_process("helper").arg("spin").core(1);
    let _spinner = spinner.start().await?;
    rel4::spawn(DoublerServer::serve("doubler", ()));
    let doubler = DoublerClient::connect("doubler").await?;
    for number in 0..25 {
        assert_eq!(doubler.double(number).await?, 2 * number);
        memory::map(4 * memory::PAGE_SIZE).await?;
    }
    (0..7).for_each(|_| thread::yield_now());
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
