//! The Rust components: a server of greatest common divisors at each stage, and stage 3's client.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

mod stage1;
mod stage2;
mod stage3;
mod stage4;

use core::convert::Infallible;
use port_sel4::{CONTROL, SERVER};
use rel4::{Env, Error, Result};

#[rel4::main]
async fn main(env: Env) -> Result<Infallible> {
    match *env.args() {
        ["server", "1"] => stage1::server(env.granted(SERVER)?).await,
        ["server", "2"] => stage2::server(env.granted(SERVER)?).await,
        ["server", "3"] => stage3::server().await,
        ["server", "4"] => stage4::server().await,
        ["client"] => stage3::client(env.granted(CONTROL)?).await,
        _ => Err(Error::InvalidInput("usage: gcd server STAGE | gcd client")),
    }
}

/// The server's work, which no stage changes.
fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
