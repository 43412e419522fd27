//! A chain of supervisors above a server. Each kills and restarts the one below, at random moments.

use super::{Counts, PEER, Trial, echo};
use rel4::ipc::{Client, Server};
use rel4::process::{Builder, ExitStatus};
use rel4::time::{self, Duration};
use rel4::{Env, Error, Result};

/// The supervisors between the root and the server.
const SUPERVISORS: usize = 2;

/// The top of a chain that has this many supervisors.
fn chain(trial: &mut Trial, name: &str, supervisors: usize) -> Result<Builder> {
    if supervisors == 0 {
        return Ok(echo::server(trial.place(), name).memory(1 << 20));
    }
    // Too little for two children, so a supervisor that leaks one cannot start the next.
    let each = (3 << 20) + 2 * Env::get().program(PEER)?.len();
    let supervisor = (trial.place().peer("supervisor").arg(name))
        .arg(supervisors - 1)
        .arg(trial.rng.u64(..));
    Ok((supervisor.serves(name).uses(name))
        .children(supervisors)
        .starts(PEER)
        .memory((1 << 20) + supervisors * each))
}

/// Starts a chain and kills it. Returns whether its server answered in between.
async fn start_and_kill(trial: &mut Trial, name: &str, supervisors: usize) -> Result<bool> {
    let mut child = chain(trial, name, supervisors)?.start().await?;
    // A slow host would otherwise have every kill hit the chain's start-up.
    let waits = trial.rng.u8(..4) != 0;
    if waits {
        let client = Client::connect(name).await?;
        while let Err(error) = echo::call_with_buffer(&client, supervisors).await {
            assert_eq!(error, Error::Disconnected);
            client.reconnect().await?;
        }
    }
    // Higher ones wait longer, so that kills at different levels meet.
    let longest = 4000 << (2 * supervisors);
    time::sleep(Duration::from_micros(trial.rng.u64(..longest))).await;
    assert_eq!(child.kill().await, ExitStatus::Killed);
    let listener = Server::listen(name);
    assert!(listener.is_ok(), "the server has outlived its ancestor");
    Ok(waits)
}

/// After each kill the whole chain below must be gone, and its memory must be back.
pub async fn at_every_level(mut trial: Trial, kills: u64) -> Result<Counts> {
    let place = trial.place();
    let supervisor = async move || {
        let (name, mut answered) = (echo::new_name(), 0);
        for _ in 0..kills {
            answered += u64::from(start_and_kill(&mut trial, &name, SUPERVISORS).await?);
        }
        Ok(Counts::from([
            ("trees killed", kills),
            ("of them with a server at the bottom", answered),
        ]))
    };
    place.run("supervisor", supervisor).await
}

/// A supervisor's `main`, with the arguments after its role.
pub async fn main(arguments: &[&str]) -> Result<u8> {
    const USAGE: Error = Error::InvalidInput("expected a name, a number of supervisors and a seed");
    let &[name, supervisors, seed] = arguments else {
        return Err(USAGE);
    };
    let supervisors = supervisors.parse().or(Err(USAGE))?;
    let mut trial = Trial::with_both_backends(seed.parse().or(Err(USAGE))?);
    loop {
        start_and_kill(&mut trial, name, supervisors).await?;
    }
}
