//! The root task behind `cargo rel4 linux`.
#![no_std]
#![no_main]

#[rel4::main]
async fn main(env: rel4::Env) -> u8 {
    rel4::println!("cannot run {:?} yet", env.args());
    126
}
