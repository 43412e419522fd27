//! The child process of the stress scenarios.
#![no_std]
#![no_main]

use rel4_tests::stress::{echo, feed, hostile, nested_kills, sharing, streams};

#[rel4::main]
async fn main(env: rel4::Env) -> rel4::Result<u8> {
    match env.args() {
        ["echo", name] => echo::serve(name).await,
        ["feed", name] => feed::serve(name).await,
        ["feed client", arguments @ ..] => streams::main(arguments).await,
        ["holder", arguments @ ..] => sharing::hold(arguments).await,
        ["grantee", arguments @ ..] => sharing::use_grant(arguments).await,
        ["hostile", arguments @ ..] => hostile::main(arguments).await,
        ["supervisor", arguments @ ..] => nested_kills::main(arguments).await,
        _ => Err(rel4::Error::NotFound("role")),
    }
}
