//! Does what its arguments say.
#![no_std]
#![no_main]

mod mistakes;
mod trouble;

use rel4::console::{put_char, put_string, put_string_blocking};
use rel4::{Env, Result, println};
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
        ["crowd"] => crowd(env).await?,
        ["backend"] => println!("backend {:?}", rel4::thread::backend()),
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
