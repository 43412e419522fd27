//! A child of the tests in the guest, and the root of those on the host. Its first argument says what it does.
#![no_std]
#![no_main]

extern crate alloc;

mod child;
mod pattern;
mod special;
mod survey;
mod two_disks;
mod workload;

use rel4::{Env, println};
use rel4_fs::{Dir, Result, block, server};

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let number = |index: usize| env.args()[index].parse().expect("it is a number");
    match env.args()[0] {
        "confined" => return child::confined().await,
        "read-only" => return child::read_only().await,
        "stranger" => return child::stranger().await,
        "hoard" => return child::hoard().await,
        "stall" => return child::stall().await,
        "pausing-driver" => return child::pausing_driver(env).await,
        "entropy-driver" => return child::entropy_driver(env).await,
        "two-disks" => return two_disks::run(env).await,
        _ => {}
    }
    let _driver = block::Builder::new("block-driver").start().await?;
    let server = server::Builder::new("file-server").core(env.cores() - 1);
    let _server = server
        .start()
        .await
        .inspect_err(|error| println!("start: {error:?}"))?;
    let dir = Dir::connect().await?;
    match env.args()[0] {
        "mount" => {}
        "workload" => workload::run(&dir, number(1), number(2)).await?,
        "survey" => survey::print(&dir).await?,
        "change" => survey::change(&dir).await,
        other => panic!("unknown job {other}"),
    }
    dir.shut_down().await
}
