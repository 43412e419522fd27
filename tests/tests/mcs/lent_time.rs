//! A passive server is held to the budget that it is lent.

use crate::support::{Client, Server, tcb};
use crate::timeline::{Clock, Timeline, assert_near};
use rel4::Result;
use rel4_tests::rig::mcs::{Budget, Context};
use rel4_tests::rig::{Message, Rig};

const BUDGET: Budget = Budget::new(500, 2000);

#[rel4::test]
async fn a_server_waits_for_its_clients_refills_and_uses_them_up() -> Result<()> {
    let rig = Rig::new();
    let (outer, inner) = (Server::passive(&rig).await?, Server::passive(&rig).await?);
    let (client, own, lent) = (
        Client::new(&rig, BUDGET).await?,
        Timeline::new(),
        Timeline::new(),
    );
    let clock = Clock::start(&[]).await?;
    outer.take_call(&client, &Message::default());
    inner.take_call(&outer, &Message::default());
    inner.begin(lent.job(700));
    clock.until(2300).await;
    assert!(inner.result().is_some());
    inner.reply_recv(&Message::default());
    assert!(outer.result().is_some());
    outer.reply_recv(&Message::default());
    assert!(client.result().is_some());
    client.begin(own.job(usize::MAX));
    clock.until(3500).await;
    assert_near(lent.total(0, 1900), 490);
    assert_near(own.total(0, 3500), 280);
    assert_near(client.context.consumed(), 1000);
    Ok(())
}

#[rel4::test]
async fn a_server_is_held_to_the_budget_of_its_notification() -> Result<()> {
    let (server, timeline) = (Server::passive(&Rig::new()).await?, Timeline::new());
    let context = Context::new(0, BUDGET).await?;
    context.bind(*server.bound)?;
    let clock = Clock::start(&[]).await?;
    server.signal();
    assert!(server.result().is_some());
    server.begin(timeline.job(usize::MAX));
    clock.until(1900).await;
    timeline.assert(&[[0, 500]]);
    clock.until(3000).await;
    assert_near(timeline.total(1900, 3000), 500);
    assert_eq!(context.take_from(tcb(&server)), Ok(()));
    Ok(())
}
