//! The console's input under the test harness, where it is empty. The tool's tests supply real input.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::string::String;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use rel4::time::{Duration, timeout};
use rel4::{Env, thread};
use rel4_console::{Input, Result, SERVICE};

#[rel4::test]
async fn any_thread_may_open_it_and_sees_the_end(env: Env) -> Result<()> {
    drop(Input::open().now_or_never());
    let read = async || Input::open().await?.read_line(&mut String::new()).await;
    let threads = (0..4).map(|index| thread::Builder::new().core(index % env.cores()).spawn(read));
    for thread in try_join_all(threads).await? {
        assert_eq!(thread.await, Ok(0));
    }
    Ok(())
}

#[rel4::test]
async fn a_time_out_ends_a_loop_of_reads_that_never_wait() -> Result<()> {
    let mut input = Input::open().await?;
    let endless = async { while input.read(&mut []).await == Ok(0) {} };
    assert!(timeout(Duration::from_millis(5), endless).await.is_err());
    Ok(())
}

#[rel4::test]
async fn a_child_needs_permission_and_cannot_open_it(env: Env) -> Result<()> {
    Input::open().await?;
    let child = |first, second| env.spawn_process("console-peer").arg(first).arg(second);
    for (child, succeeds) in [
        (child("child", "line").uses(SERVICE), true),
        (child("child", "line"), false),
        (
            env.spawn_process("console-peer")
                .arg("nothing")
                .uses(SERVICE),
            false,
        ),
    ] {
        assert_eq!(child.start().await?.wait().await.success(), succeeds);
    }
    Ok(())
}
