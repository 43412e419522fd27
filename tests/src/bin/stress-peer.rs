//! The child process of the stress scenarios.
#![no_std]
#![no_main]

use rel4_tests::stress::{echo, hostile};

#[rel4::main]
async fn main(env: rel4::Env) -> rel4::Result<u8> {
    match env.args() {
        ["echo", name] => echo::serve(name).await,
        ["hostile", arguments @ ..] => hostile::main(arguments).await,
        _ => Err(rel4::Error::NotFound("role")),
    }
}
