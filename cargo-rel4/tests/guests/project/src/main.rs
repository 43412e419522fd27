//! Does what its arguments say.
#![no_std]
#![no_main]

mod busy;
mod mistakes;
mod trouble;

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use rel4::console::{put_char, put_string, put_string_blocking};
use rel4::time::{Duration, Instant};
use rel4::{Env, Result, println, thread};
use trouble::SleeperClient;

#[rel4::main(stack = 512 * 1024, heap = 1 << 20)]
async fn main(env: Env) -> Result<()> {
    println!(
        "{} on {} cores with {:?}",
        env.name(),
        env.cores(),
        env.args()
    );
    match env.args() {
        ["exit", ..] => rel4::process::exit(7),
        ["main", action] => println!("{}", trouble::outer(action)),
        ["thread", action] => println!("{}", trouble::in_a_thread(env, action).await?),
        ["child", action] => {
            let mut child = env.spawn_process("helper").arg(action).start().await?;
            println!("the parent sees: {}", child.wait().await);
        }
        ["mistake", mistake] => mistakes::make(env, mistake).await?,
        ["exit-in-panic"] => exit_in_panic().await?,
        ["busy"] => busy::work(env).await?,
        ["crowd"] => crowd(env).await?,
        ["backend"] => println!("backend {:?}", thread::backend()),
        ["console"] => console().await?,
        ["stall"] => stall(env).await?,
        _ => {}
    }
    Ok(())
}

async fn console() -> Result<()> {
    let text = "longer than a request ".repeat(5);
    futures_util::future::try_join(put_char(b'<'), put_string(&text)).await?;
    put_string_blocking(">");
    put_char(b'\n').await?;
    log::debug!("hidden");
    log::info!("shown");
    Ok(())
}

/// Another thread exits with status 0 half way through the message of a panic.
async fn exit_in_panic() -> Result<()> {
    static PANICKING: AtomicBool = AtomicBool::new(false);
    let other = thread::Builder::new().core(1).spawn_blocking(|| {
        while !PANICKING.load(SeqCst) {}
        rel4::process::exit(0);
    });
    let _other = other.await?;
    let slowly = core::fmt::from_fn(|out| {
        PANICKING.store(true, SeqCst);
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(100) {}
        write!(out, "the whole message")
    });
    panic!("{slowly}");
}

/// Three children panic at once, each on a core of its own.
async fn crowd(env: Env) -> Result<()> {
    let start = |core| {
        let child = env.spawn_process("helper").arg("lengthy").arg("panic");
        child.core(core).uses("sleeper").start()
    };
    let children = [start(1).await?, start(2).await?, start(3).await?];
    rel4::spawn(trouble::SleeperServer::serve("sleeper", ()));
    for mut child in children {
        child.wait().await;
    }
    Ok(())
}

async fn stall(env: Env) -> Result<()> {
    let server = env.spawn_process("helper").serves("sleeper");
    let mut server = server.start().await?;
    let _spinner = env.spawn_process("helper").arg("spin").start().await?;
    let sleeper = SleeperClient::connect("sleeper").await?;
    for sleeper in core::iter::repeat_n(sleeper, 3) {
        rel4::spawn(async move { sleeper.oversleep().await }); // spawns here
    }
    rel4::spawn(trouble::in_a_thread(env, "spin"));
    server.wait().await;
    Ok(())
}
