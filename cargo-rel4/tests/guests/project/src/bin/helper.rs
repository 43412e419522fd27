//! A child program that panics.
#![no_std]
#![no_main]

#[inline(never)]
fn give_up() {
    panic!("the helper gives up");
}

#[rel4::main]
async fn main() {
    give_up();
}
