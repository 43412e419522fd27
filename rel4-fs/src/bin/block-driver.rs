//! The disk's driver, which `rel4_fs::block::Builder` starts.
#![no_std]
#![no_main]

#[rel4::main]
async fn main(env: rel4::Env) -> rel4_fs::Result<()> {
    rel4_fs::block::run(env).await
}
