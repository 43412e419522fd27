//! How a C server shares its channels and its receives between clients: `c/fairness.c`.

use crate::echo::{self, CAPACITY, NAME, ask, label};
use crate::peer;
use crate::server::{Report, until_report};
use alloc::vec::Vec;
use futures_util::future::{join, join_all};
use rel4::ipc::{Client, Message};
use rel4::process::ExitStatus;
use rel4::{Error, Result};

/// Connects until it is turned away.
async fn take_all(name: &str) -> Result<Vec<Client>> {
    let mut clients = Vec::new();
    loop {
        let client = Client::connect(name).await?;
        match ask(&client, label::DOUBLE, 0).await {
            Err(Error::Disconnected) => return Ok(clients),
            answer => answer.map(|_| clients.push(client))?,
        }
    }
}

/// Checks that another process gets `share` channels, and that those were the newest of `clients`.
async fn give_up(clients: &[Client], share: usize) -> Result<()> {
    let mut other = peer::start("greedy_client", |peer| peer.uses(NAME)).await?;
    assert_eq!(other.wait().await, ExitStatus::Exited(share as u8));
    let answers = join_all(clients.iter().map(|own| ask(own, label::DOUBLE, 4))).await;
    let (kept, lost) = answers.split_at(clients.len() - share);
    assert!(kept.iter().all(|answer| *answer == Ok([8].into())));
    assert!(
        lost.iter()
            .all(|answer| *answer == Err(Error::Disconnected))
    );
    Ok(())
}

#[rel4::test]
async fn a_process_with_all_channels_loses_half_to_another() -> Result<()> {
    let _server = peer::start("echo", |peer| peer.serves(NAME)).await?;
    let clients = take_all(NAME).await?;
    assert_eq!(clients.len(), 8);
    give_up(&clients, 4).await
}

#[rel4::test]
async fn a_process_with_one_more_channel_keeps_it() -> Result<()> {
    let (_server, first) = echo::start_in_c().await?;
    let _third = peer::start("holds_calls", |peer| peer.uses(NAME)).await?;
    until_report(&first, Report::Held, CAPACITY).await?;
    let clients = Vec::from_iter([first].into_iter().chain(take_all(NAME).await?));
    assert_eq!(clients.len(), 7);
    give_up(&clients, 3).await
}

#[rel4::test]
async fn channels_are_shared_also_when_slots_run_out_first() -> Result<()> {
    let _server = peer::start("echo_with_few_slots", |peer| peer.serves(NAME)).await?;
    let clients = take_all(NAME).await?;
    assert!((4..32).contains(&clients.len()));
    give_up(&clients, clients.len() / 2).await
}

#[rel4::test]
async fn no_channel_is_closed_for_one_that_would_not_fit() -> Result<()> {
    let _server = peer::start("two_sizes", |peer| peer.serves(NAME).serves("double")).await?;
    let clients = take_all("double").await?;
    assert!(clients.len() >= 4);
    give_up(&clients, 0).await
}

#[rel4::test]
async fn a_client_cannot_keep_its_server_from_connecting() -> Result<()> {
    let fill = async {
        let clients = [Client::connect("c").await?, Client::connect("c").await?];
        for client in &clients {
            client.send(&mut Message::new()).await?;
        }
        Result::<_>::Ok(clients)
    };
    let (clients, ran) = join(
        fill,
        echo::run_client("full_server", |peer| peer.serves("c")),
    )
    .await;
    clients.and(ran)
}

#[rel4::test]
async fn busy_clients_take_turns_of_eight_requests() -> Result<()> {
    peer::run("turns", |peer| peer.serves("c").uses("c")).await
}
