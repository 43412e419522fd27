//! The network stack's process, which `rel4_net::stack::Builder` starts.
#![no_std]
#![no_main]

#[rel4::main]
async fn main(env: rel4::Env) -> rel4_net::Result<()> {
    rel4_net::stack::run(env).await
}
