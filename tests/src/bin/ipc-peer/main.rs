//! The child process of the `ipc` tests. Its first argument is its role.
#![no_std]
#![no_main]

extern crate alloc;

mod clients;
mod echo;
mod ends;
mod memory;
mod plain;
mod settings;

use rel4::{Env, Result};
use rel4_tests::ipc::{Clerk, DESK, DeskServer};
use rel4_tests::workshop::{ARCHIVE, ArchiveServer, Bench, WORKSHOP, WorkshopServer};

#[rel4::main]
async fn main(env: Env) -> Result<u8> {
    let number = |text: &str| text.parse::<usize>().expect("the argument is a number");
    match *env.args() {
        ["echo", capacity] => echo::serve(number(capacity)).await?,
        ["desk"] => match DeskServer::serve(DESK, Clerk::default()).await? {},
        ["archive"] => match ArchiveServer::serve(ARCHIVE, ()).await? {},
        ["workshop"] => match WorkshopServer::serve(WORKSHOP, Bench::new(0)).await? {},

        ["call", name, calls] => clients::call(name, number(calls)).await?,
        ["send", name, messages] => clients::send(name, number(messages)).await?,
        ["hog", name] => clients::hog(env, name).await?,
        ["hoard"] => clients::hoard().await?,
        ["wait-at-desk"] => clients::wait_at_desk(env).await?,
        ["hog-desk"] => clients::hog_desk(env).await?,
        ["fill-workshop"] => clients::fill_workshop().await?,
        ["exhaust-shared-memory"] => memory::exhaust().await?,
        ["take-no-transfers"] => memory::take_no_transfers().await?,
        ["write-shared-memory"] => memory::write_through_read_only(env).await?,
        ["use-granted-memory"] => memory::use_granted(env).await?,

        ["exit", status] => return Ok(number(status) as u8),
        ["fail"] => return Err(rel4::Error::Denied),
        ["panic"] => panic!("as the test asks"),
        ["read", address] => ends::read(number(address)).await?,
        ["write-grant"] => ends::write_grant(env).await?,
        ["illegal"] => ends::illegal_instruction(),
        ["litter", end] => ends::litter(env, end).await?,

        ["arguments", ref rest @ ..] => settings::arguments(env, rest),
        ["spin"] => settings::spin(env).await?,
        ["work-a-while"] => settings::work_a_while(env).await?,
        ["ceiling", priority] => settings::ceiling(number(priority) as u8).await?,
        ["budget", bytes] => settings::budget(number(bytes)).await?,
        ["grants"] => settings::grants(env).await?,
        ["unprivileged"] => settings::unprivileged(env).await,

        ["plain-call", word] => plain::call(env, number(word)).await?,
        ["plain-answer-once", end] => plain::answer_once(env, end).await?,
        ["plain-serve"] => plain::serve(env).await?,
        ref other => panic!("no role {other:?}"),
    }
    Ok(0)
}
