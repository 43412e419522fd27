//! A child program that goes wrong as its argument says.
#![no_std]
#![no_main]

#[path = "../trouble.rs"]
mod trouble;

#[rel4::main]
async fn main(env: rel4::Env) -> rel4::Result<()> {
    if let [action] = env.args() {
        trouble::in_a_thread(env, action).await?;
    }
    trouble::SleeperServer::serve("sleeper", ()).await?;
    Ok(())
}
