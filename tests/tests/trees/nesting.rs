//! Children that start children.

use crate::gives_all_back;
use rel4::cap::{Frame, Rights};
use rel4::device::Mmio;
use rel4::ipc::{Message, Options, Server};
use rel4::process::ExitStatus;
use rel4::{Error, Resource, Result, memory};
use rel4_tests::pause;
use rel4_tests::trees::{WHO, parent, peer, succeeds};

/// Runs `scenario` while this thread serves [`WHO`].
async fn with_server(options: Options, scenario: impl Future<Output = Result<()>>) -> Result<()> {
    let server = Server::listen_with(WHO, options)?;
    let task = rel4::spawn(async move {
        let mut message = Message::new();
        loop {
            let request = server.recv(&mut message).await;
            let caller = request.caller();
            _ = message.set_words(&[caller.process as usize, caller.badge as usize]);
            _ = request.reply(&mut message);
        }
    });
    let outcome = scenario.await;
    task.abort();
    _ = task.await;
    outcome
}

#[rel4::test]
async fn a_parent_learns_how_its_children_end() -> Result<()> {
    with_server(Options::new(), succeeds(parent("statuses", 1).uses(WHO))).await
}

#[rel4::test]
async fn a_parent_gets_its_childrens_memory_back() -> Result<()> {
    succeeds(parent("memory", 1)).await
}

#[rel4::test]
async fn the_end_of_a_process_stops_its_subtree_and_returns_everything() -> Result<()> {
    let frame = memory::allocate::<Frame>().await?;
    let counter = Mmio::map(*frame).await?;
    let end_in_each_way = async || {
        for end in ["never", "exit", "fault"] {
            let top = parent("chain", 2).arg(2).arg(end).uses(WHO);
            let mut top = top
                .grant("counter", *frame, Rights::READ_WRITE)
                .start()
                .await?;
            while counter.read(0) == 0 {
                pause().await;
            }
            match end {
                "never" => assert_eq!(top.kill().await, ExitStatus::Killed),
                "exit" => assert_eq!(top.wait().await, ExitStatus::Exited(3)),
                _ => assert!(matches!(top.wait().await, ExitStatus::Faulted(_))),
            }
            counter.write(0, 0);
            pause().await;
            assert_eq!(counter.read(0), 0);
        }
        Ok(())
    };
    with_server(Options::new(), gives_all_back(end_in_each_way)).await
}

#[rel4::test]
async fn a_child_passes_on_only_what_it_has() -> Result<()> {
    let child = parent("permissions", 1).priority(100).uses(WHO);
    with_server(
        Options::new(),
        succeeds(child.badge(5).child_badges(10..=19)),
    )
    .await
}

#[rel4::test]
async fn a_child_has_no_more_descendants_than_it_may() -> Result<()> {
    succeeds(parent("room", 2)).await
}

#[rel4::test]
async fn the_root_has_256_descendants_to_give() -> Result<()> {
    let mut first = peer("idle").children(200).start().await?;
    let second = peer("exit").arg(0).children(57);
    let refusal = second.clone().start().await.err();
    assert_eq!(refusal, Some(Error::OutOf(Resource::Processes)));
    first.kill().await;
    succeeds(second).await
}

#[rel4::test]
async fn a_tree_gets_no_more_of_the_roots_memory_than_one_child() -> Result<()> {
    let options = Options::new().buffer_bytes(4 << 20);
    with_server(options, succeeds(parent("hog", 1).uses(WHO))).await
}

#[rel4::test]
async fn the_broker_ends_a_chain_of_256() -> Result<()> {
    let top = peer("raw-chain").arg(256).children(256).memory(8 << 20);
    gives_all_back(async || succeeds(top.clone()).await).await
}
