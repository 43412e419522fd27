//! The other side of the `robustness` tests, and what needs a small or a fresh process.
#![no_std]
#![no_main]

extern crate alloc;

mod channels;
mod grants;
mod memory;

use rel4::cap::Notification;
use rel4::{Env, Result};

/// Tells the test that it may go on.
fn signal_ready() -> Result<()> {
    Env::get().granted("ready").map(Notification::signal)
}

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let number = |index: usize| env.args()[index].parse().expect("a number");
    match env.args()[0] {
        "exit" => Ok(()),
        "wait" => core::future::pending().await,
        "signal" => signal_ready(),
        "echo" => channels::echo(number(1), number(2)).await,
        "call" => channels::call().await,
        "hog" => channels::hog().await,
        "large-channel" => channels::large().await,
        "keep-connecting" => channels::keep_connecting().await,
        "lend" => grants::lend().await,
        "refill-grant" => grants::refill(env).await,
        "lose-grants" => grants::lose(env).await,
        "scatter-slots" => memory::scatter_slots().await,
        "scatter-frames" => memory::scatter_frames().await,
        "grow-vec" => memory::grow_vec().await,
        "resize-block" => memory::resize_block(),
        "zero-block" => memory::zero_block(),
        "retype-several" => memory::retype_several(env).await,
        "many-jobs" => memory::many_jobs().await,
        role => panic!("no role is named {role}"),
    }
}
