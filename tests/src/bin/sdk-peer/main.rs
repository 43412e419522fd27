//! Does what a test cannot do in its own process: faults, runs out of things, destroys its threads.
#![no_std]
#![no_main]

extern crate alloc;

mod escape;
mod exhaustion;
mod exits;
mod faults;
mod platform;
mod teardown;

use rel4::syscall::{Policy, set_policy};
use rel4::{Env, Result};

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let number = |index: usize| env.args()[index].parse().expect("a number");
    let policy = || match env.args()[1] {
        "Trap" => Policy::Trap,
        "OwnCore" => Policy::OwnCore,
        "IdleCore" => Policy::IdleCore,
        _ => Policy::Adaptive,
    };
    match env.args()[0] {
        "read-unmapped" => faults::read_unmapped(number(1)).await,
        "read-dropped" => faults::read_dropped(number(1)).await,
        "write-read-only" => faults::write_read_only(env, number(1)).await,
        "execute-data" => faults::execute_data(number(1)).await,
        "recurse" => faults::overflow(|| faults::recurse(0)).await,
        "huge-local" => faults::overflow(faults::huge_local).await,
        "read-stale" => {
            set_policy(policy());
            faults::read_stale(env, number(2)).await
        }
        "read-untranslated" => escape::read_untranslated(number(1)),
        "read-translated" => escape::read_translated(number(1)).await,
        "write-hypervisor-register" => escape::write_hypervisor_register(),
        "exhaust-memory" => exhaustion::memory().await,
        "exhaust-heap" => exhaustion::heap().await,
        "exhaust-slots" => exhaustion::slots().await,
        "exhaust-before-a-thread" => exhaustion::before_a_thread().await,
        "exhaust-with-calls" => exhaustion::with_calls().await,
        "exhaust-with-threads" => exhaustion::with_threads().await,
        "delete-own-thread" => teardown::delete_own_thread(policy()).await,
        "revoke-own-buffer" => teardown::revoke_own_buffer(env).await,
        "end-twice" => exits::overlap(env, env.args()[1], env.args()[2]).await,
        "date-follows" => platform::date_follows(number(1)),
        "draw" => platform::draw(env).await,
        "has-no-random-numbers" => platform::has_no_random_numbers(),
        role => panic!("no role is named {role}"),
    }
}
