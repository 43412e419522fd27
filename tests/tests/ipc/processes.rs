//! Starting, setting up, ending and restarting child processes.

use crate::support::{Done, idle_usage, pause, peer, settled_usage, until};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use futures_util::FutureExt;
use rel4::cap::{Frame, Notification, Rights};
use rel4::device::Mmio;
use rel4::ipc::Server;
use rel4::memory::{self, Owned};
use rel4::process::{Access, Builder, ExitStatus, Fault};
use rel4::thread::DEFAULT_PRIORITY;
use rel4::time::{Duration, Instant};
use rel4::{Env, Error, Resource, Result};

async fn run(peer: Builder) -> Result<ExitStatus> {
    Ok(peer.start().await?.wait().await)
}

async fn succeeds(peer: Builder) -> Result<()> {
    assert_eq!(run(peer).await?, ExitStatus::Exited(0));
    Ok(())
}

async fn shared_frame() -> Result<(Owned<Frame>, Mmio)> {
    let frame = memory::allocate::<Frame>().await?;
    let words = Mmio::map(*frame).await?;
    Ok((frame, words))
}

#[rel4::test]
async fn the_status_says_how_main_ended() -> Result<()> {
    assert_eq!(run(peer("exit").arg(255)).await?, ExitStatus::Exited(255));
    assert_eq!(run(peer("fail")).await?, ExitStatus::Exited(1));
    assert_eq!(run(peer("panic")).await?, ExitStatus::Exited(101));
    Ok(())
}

#[rel4::test]
async fn arguments_arrive_unchanged() -> Result<()> {
    let short = peer("arguments")
        .arg("two words")
        .arg("")
        .arg("größe")
        .arg(7);
    succeeds(short.arg("x".repeat(10_000))).await
}

#[rel4::test]
async fn a_child_cannot_read_its_parents_memory() -> Result<()> {
    let secret = memory::map_range(0x3000_0000, 1).await?;
    let status = run(peer("read").arg(secret.address())).await?;
    assert!(
        matches!(
            status,
            ExitStatus::Faulted(Fault::Memory {
                address: 0x3000_0000,
                access: Access::Load,
                ..
            })
        ),
        "{status}"
    );
    Ok(())
}

#[rel4::test]
async fn an_illegal_instruction_is_decoded() -> Result<()> {
    let status = run(peer("illegal")).await?;
    assert!(
        matches!(
            status,
            ExitStatus::Faulted(Fault::UserException { cause: 2, .. })
        ),
        "{status}"
    );
    Ok(())
}

#[rel4::test]
async fn grants_are_found_by_name_and_kind() -> Result<()> {
    let (frame, words) = shared_frame().await?;
    let bell = memory::allocate::<Notification>().await?;
    words.write(0, 41);
    let peer = peer("grants").grant("frame", *frame, Rights::READ_WRITE);
    succeeds(peer.grant_badged("bell", *bell, Rights::WRITE, 1 << 63)).await?;
    assert_eq!((words.read(4), bell.poll()), (42, 1 << 63));
    Ok(())
}

#[rel4::test]
async fn a_grant_has_only_the_rights_given() -> Result<()> {
    let (frame, words) = shared_frame().await?;
    words.write(0, 42);
    let status = run(peer("write-grant").grant("frame", *frame, Rights::READ)).await?;
    assert!(
        matches!(
            status,
            ExitStatus::Faulted(Fault::Memory {
                access: Access::Store,
                ..
            })
        ),
        "{status}"
    );
    assert_eq!(words.read(0), 42);
    Ok(())
}

#[rel4::test]
async fn a_child_may_do_nothing_that_it_was_not_given() -> Result<()> {
    let _server = Server::listen("parent")?;
    succeeds(peer("unprivileged")).await
}

#[rel4::test]
async fn a_child_has_its_budget_and_no_more() -> Result<()> {
    for bytes in [1 << 20, 5 << 20] {
        succeeds(peer("budget").arg(bytes).memory(bytes)).await?;
    }
    Ok(())
}

#[rel4::test]
async fn a_child_runs_on_its_core_until_it_is_killed(env: Env) -> Result<()> {
    if env.cores() == 1 {
        rel4::testing::skip("it takes two cores");
        return Ok(());
    }
    let (frame, counter) = shared_frame().await?;
    // On this test's core, it would never let the test go on.
    let spinner = peer("spin")
        .core(env.cores() - 1)
        .priority(DEFAULT_PRIORITY + 1);
    let mut child = spinner
        .grant("frame", *frame, Rights::READ_WRITE)
        .start()
        .await?;
    until(async || counter.read(0) != 0).await;
    assert_eq!(child.kill().await, ExitStatus::Killed);
    counter.write(0, 0);
    pause().await;
    assert_eq!(counter.read(0), 0);
    Ok(())
}

#[rel4::test]
async fn a_child_of_higher_priority_keeps_the_core() -> Result<()> {
    let (frame, state) = shared_frame().await?;
    let worker = peer("work-a-while").core(0).priority(DEFAULT_PRIORITY + 1);
    let _child = worker
        .grant("frame", *frame, Rights::READ_WRITE)
        .start()
        .await?;
    until(async || state.read(0) != 0).await;
    assert_eq!(state.read(0), 2);
    Ok(())
}

#[rel4::test]
async fn a_child_of_lower_priority_gets_only_idle_time() -> Result<()> {
    let (frame, counter) = shared_frame().await?;
    let spinner = peer("spin").core(0).priority(DEFAULT_PRIORITY - 1);
    let _child = spinner
        .grant("frame", *frame, Rights::READ_WRITE)
        .start()
        .await?;
    until(async || counter.read(0) != 0).await;
    let (before, start) = (counter.read(0), Instant::now());
    while start.elapsed() < Duration::from_millis(60) {}
    assert_eq!(counter.read(0), before);
    Ok(())
}

#[rel4::test]
async fn a_childs_priority_is_the_ceiling_of_its_threads() -> Result<()> {
    succeeds(peer("ceiling").arg(100).priority(100)).await
}

#[rel4::test]
async fn bad_settings_are_refused_and_cost_nothing(env: Env) -> Result<()> {
    let before = idle_usage().await;
    let refusal = async |builder: Builder| builder.start().await.err();
    assert!(matches!(
        refusal(env.spawn_process("nothing")).await,
        Some(Error::NotFound(_))
    ));
    assert_eq!(
        refusal(peer("").core(env.cores())).await,
        Some(Error::NotFound("core"))
    );
    assert!(matches!(
        refusal(peer("").priority(254)).await,
        Some(Error::InvalidInput(_))
    ));
    assert!(matches!(
        refusal(peer("").memory(4096)).await,
        Some(Error::InvalidInput(_))
    ));
    for bytes in [1 << 40, usize::MAX] {
        assert_eq!(
            refusal(peer("").memory(bytes)).await,
            Some(Error::OutOf(Resource::Memory))
        );
    }
    assert_eq!(memory::usage(), before);
    Ok(())
}

#[rel4::test]
async fn a_restart_runs_the_program_again_as_a_new_process() -> Result<()> {
    let resets = Arc::new(AtomicUsize::new(0));
    let counted = resets.clone();
    let peer = peer("exit")
        .arg(9)
        .reset_devices(move || _ = counted.fetch_add(1, SeqCst));
    let mut child = peer.start().await?;
    let mut ids = Vec::new();
    for ends in 1..=3 {
        assert_eq!(child.wait().await, ExitStatus::Exited(9));
        assert_eq!(child.kill().await, ExitStatus::Exited(9));
        assert_eq!(resets.load(SeqCst), ends);
        assert!(!ids.contains(&child.id()));
        ids.push(child.id());
        child.restart().await?;
    }
    Ok(())
}

#[rel4::test]
async fn all_memory_comes_back_however_a_child_ends() -> Result<()> {
    let done = Done::new().await?;
    let live_and_die = async |end| {
        let server = Server::listen("parent")?;
        let litterer = peer("litter")
            .arg(end)
            .serves("litter")
            .uses("litter")
            .uses("parent");
        let mut child = done.grant(litterer).start().await?;
        done.wait().await;
        match end {
            "exit" => assert_eq!(child.wait().await, ExitStatus::Exited(3)),
            "fault" => assert!(matches!(child.wait().await, ExitStatus::Faulted(_))),
            "kill" => assert_eq!(child.kill().await, ExitStatus::Killed),
            _ => drop(child),
        }
        drop(server);
        Ok::<_, Error>(settled_usage().await)
    };
    // Page tables stay once they are made, so this has them made for more than any round needs.
    drop(memory::map(8 << 20).await?);
    idle_usage().await;
    let before = live_and_die("kill").await?;
    for end in ["exit", "fault", "kill", "drop"] {
        assert_eq!(live_and_die(end).await?, before, "after {end}");
    }
    Ok(())
}

#[rel4::test]
async fn a_start_that_is_dropped_leaves_nothing() -> Result<()> {
    run(peer("exit").arg(0)).await?;
    let before = idle_usage().await;
    for polls in [1, 2, 4, 8, 16] {
        let mut start = alloc::boxed::Box::pin(peer("exit").arg(0).start());
        for _ in 0..polls {
            if start.as_mut().now_or_never().is_some() {
                break;
            }
            pause().await;
        }
        drop(start);
        assert_eq!(memory::usage(), before, "after {polls} polls");
    }
    Ok(())
}
