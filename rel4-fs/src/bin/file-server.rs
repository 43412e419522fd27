//! The file server, which `rel4_fs::server::Builder` starts.
#![no_std]
#![no_main]

#[rel4::main]
async fn main(env: rel4::Env) -> u8 {
    rel4_fs::server::run(env).await
}
