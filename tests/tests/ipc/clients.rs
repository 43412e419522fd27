//! One server with many clients.

use crate::support::{ask, echo, message, pause, peer, start_hog};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use rel4::ipc::{Client, Message, Server};
use rel4::{Env, Result};
use rel4_tests::ipc::{ECHO, op};

#[rel4::test]
async fn each_client_is_known_by_what_its_parent_said(env: Env) -> Result<()> {
    let server = Server::listen("many")?;
    let mut children = Vec::new();
    for number in 0..4 {
        let client = peer("call")
            .arg("many")
            .arg(300)
            .uses("many")
            .badge(u64::MAX - number);
        children.push(client.core(number as usize % env.cores()).start().await?);
    }
    let (mut calls, mut message) = (BTreeMap::new(), Message::new());
    for _ in 0..4 * 300 {
        let request = server.recv(&mut message).await;
        let caller = request.caller();
        *calls.entry((caller.process, caller.badge)).or_insert(0) += 1;
        message.words_mut()[0] *= 2;
        request.reply(&mut message)?;
    }
    let expected = children
        .iter()
        .zip(0..)
        .map(|(child, number)| ((child.id(), u64::MAX - number), 300));
    assert_eq!(calls, BTreeMap::from_iter(expected));
    for child in &mut children {
        assert!(child.wait().await.success());
    }
    Ok(())
}

#[rel4::test]
async fn clients_with_full_rings_are_served_in_turn() -> Result<()> {
    let server = Server::listen("many")?;
    let mut clients = Vec::new();
    for _ in 0..3 {
        let client = Client::connect("many").await?;
        // The server's end opens some turns after the client's.
        client.send(&mut Message::new()).await?;
        server.recv(&mut Message::new()).await;
        clients.push(client);
    }
    for (label, client) in (0..).zip(&clients) {
        for _ in 0..256 {
            client.send(&mut message(label, &[])).await?;
        }
    }
    pause().await;
    let (mut served, mut message) = ([0; 3], Message::new());
    for _ in 0..3 * 256 {
        server.recv(&mut message).await;
        served[message.label as usize] += 1;
        assert!(
            served
                .iter()
                .all(|other| served[message.label as usize] <= other + 8),
            "{served:?}"
        );
    }
    Ok(())
}

#[rel4::test]
async fn a_client_that_never_reads_holds_up_no_other() -> Result<()> {
    let (_server, client) = echo(256).await?;
    let _hog = start_hog(peer("hog").arg(ECHO).uses(ECHO)).await?;
    let mut usages = Vec::new();
    for _ in 0..3 {
        for word in 0..20 {
            assert_eq!(ask(&client, op::DOUBLE, &[word]).await?, [2 * word]);
        }
        pause().await;
        usages.push(ask(&client, op::USAGE, &[]).await?);
    }
    assert_eq!(usages[1], usages[2]);
    Ok(())
}

#[rel4::test]
async fn a_client_that_never_reads_has_one_ring_of_requests() -> Result<()> {
    let server = Server::listen("slow")?;
    let _hog = start_hog(peer("hog").arg("slow").uses("slow")).await?;
    let mut message = Message::new();
    for _ in 0..256 {
        server.recv(&mut message).await.reply(&mut message)?;
    }
    pause().await;
    assert!(server.try_recv(&mut message).is_none());
    Ok(())
}
