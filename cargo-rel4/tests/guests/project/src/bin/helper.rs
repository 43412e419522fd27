//! A child program that goes wrong as its argument says.
#![no_std]
#![no_main]

#[path = "../mistakes.rs"]
mod mistakes;
#[path = "../trouble.rs"]
mod trouble;

#[rel4::main]
async fn main(env: rel4::Env) -> rel4::Result<()> {
    match env.args() {
        ["mistake", mistake] => return mistakes::make(env, mistake).await,
        ["lengthy", "panic"] => {
            // All children wait here until the parent listens.
            let _sleeper = trouble::SleeperClient::connect("sleeper").await?;
            let lines = core::fmt::from_fn(|out| {
                (0..200).try_for_each(|line| writeln!(out, "line {line} of a long message"))
            });
            panic!("{lines}");
        }
        [action] => _ = trouble::in_a_thread(env, action).await?,
        _ => {}
    }
    trouble::SleeperServer::serve("sleeper", ()).await?;
    Ok(())
}
