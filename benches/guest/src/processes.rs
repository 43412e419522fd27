//! Map and unmap pairs in several processes at once, each with its batches on a core of its own.

use crate::syscalls::{self, Pages};
use alloc::vec::Vec;
use rel4::cap::{Endpoint, Rights};
use rel4::sel4::{Message, Server};
use rel4::syscall::{Policy, set_policy};
use rel4::time::Instant;
use rel4::{Env, Result};
use rel4_bench_plan::{Case, Sample};

const PARENT: &str = "parent";

/// The sample has the operations of all, from the start of the first one's window to the end of the
/// last one's. `text` is the case as the children take it.
pub async fn measure(case: Case, count: usize, text: &str) -> Result<Sample> {
    let env = Env::get();
    let endpoint = env.allocate::<Endpoint>().await?;
    let (mut server, mut message) = (Server::new(*endpoint).await?, Message::new());
    let (mut children, mut ready) = (Vec::new(), Vec::new());
    for core in 0..count {
        let child = (env.spawn_process(env.name()).arg("serve").arg(text))
            .core(core % env.cores())
            .backend(crate::backend(case))
            .grant(PARENT, *endpoint, Rights::all());
        children.push(child.start().await?);
        ready.push(server.recv(&mut message).await?);
    }
    ready.into_iter().for_each(|child| child.reply(&message));
    let (mut sample, mut first, mut last) = (Sample::default(), u64::MAX, 0);
    for _ in 0..count {
        server.recv(&mut message).await?;
        let [operations, entries, nanos, end] =
            core::array::from_fn(|at| message.words()[at] as u64);
        (first, last) = (first.min(end - nanos), last.max(end));
        sample.operations += operations;
        // Each has counted those of all cores.
        sample.kernel_entries = sample.kernel_entries.max(entries);
    }
    sample.nanos = last - first;
    for mut child in children {
        child.kill().await;
    }
    Ok(sample)
}

/// One of the processes. It calls its parent when it is ready, and again with its sample.
pub async fn serve(case: Case) -> Result<()> {
    let (parent, pages) = (
        Env::get().granted::<Endpoint>(PARENT)?,
        Pages::new(case).await?,
    );
    set_policy(Policy::OwnCore);
    parent.call_blocking(&mut Message::new());
    let sample = syscalls::run_tasks(case, pages.frames()).await?;
    let end = Instant::now().since_boot().as_nanos() as u64;
    let words = [sample.operations, sample.kernel_entries, sample.nanos, end];
    parent.call_blocking(&mut Message::from_words(&words.map(|word| word as usize))?);
    Ok(())
}
