//! Measures the cases that its arguments describe. `./x bench` drives it.
#![no_std]
#![no_main]

extern crate alloc;

mod client;
mod counters;
mod kernel;
mod meter;
mod processes;
mod server;
mod syscalls;

use rel4::cap::TcbFlags;
use rel4::thread::{self, Backend};
use rel4::{Env, Result, println};
use rel4_bench_plan::{Case, Operation, Sample, Way};

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let parse = |text| serde_json::from_str::<Case>(text).expect("each argument is a case");
    if let ["serve", case] = env.args() {
        let case = parse(case);
        return match case.operation {
            Operation::Switch { .. } | Operation::Irq { .. } => kernel::serve(case.operation).await,
            Operation::Processes { .. } => processes::serve(case).await,
            _ => server::serve(case).await,
        };
    }
    for text in env.args() {
        let case = parse(text);
        let sample = match case.operation {
            Operation::MapUnmap => syscalls::measure(case, 0).await?,
            Operation::Workers { count } => syscalls::measure(case, count).await?,
            Operation::Processes { count } => processes::measure(case, count, text).await?,
            Operation::Call { .. }
            | Operation::Service
            | Operation::EndpointServer
            | Operation::EndpointClient => client::measure(case, text).await?,
            Operation::Switch { spaces } | Operation::Irq { spaces } => {
                kernel::measure(case.operation, spaces, text).await?
            }
        };
        let sample = Sample {
            is_default: case.way != Way::Sync && backend(case) == thread::backend(),
            ..sample
        };
        println!("{}", serde_json::to_string(&sample).expect("it is plain"));
    }
    Ok(())
}

fn backend(case: Case) -> Backend {
    match case.way {
        Way::Aia => Backend::Aia,
        Way::Uintc => Backend::Uintc,
        Way::Sync | Way::Notify => Backend::Notify,
    }
}

/// Runs one side of an async case on a thread of its own.
async fn on_runtime<F: Future<Output = Result<Sample>> + 'static>(
    case: Case,
    body: impl FnOnce() -> F + Send + 'static,
) -> Result<Sample> {
    let main = move || {
        assert_eq!(thread::backend(), backend(case));
        body()
    };
    let builder = thread::Builder::new().backend(backend(case));
    builder.core(thread::core()).spawn(main).await?.await
}

/// Runs one side of a sync case as seL4 is fastest: with no runtime, and the FPU off.
async fn on_plain_thread<T: Send + 'static>(
    body: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let main = move || {
        thread::tcb().tcb_set_flags_blocking(TcbFlags::empty(), TcbFlags::FPU_DISABLED)?;
        body()
    };
    let builder = thread::Builder::new().core(thread::core());
    builder.spawn_blocking(main).await?.await
}
