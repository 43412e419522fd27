//! Smoke.
#![no_std]
#![no_main]
use rel4::ipc::*;
#[rel4::test]
async fn calls(env: rel4::Env) -> rel4::Result<()> {
    let mut child = env
        .spawn_process("doubler")
        .serves("double")
        .core(1 % env.cores())
        .start()
        .await?;
    let client = Client::connect("double").await?;
    for round in 0..3 {
        let (t, s) = (rel4::time::Instant::now(), rel4::stats());
        for i in 0..10000 {
            let mut message = Message::from_words(&[i])?;
            client.call(&mut message).await?;
            assert_eq!(message.words(), [2 * i]);
        }
        rel4::println!(
            "{round} {:?} {} {:?}",
            t.elapsed() / 10000,
            rel4::stats().kernel_entries - s.kernel_entries,
            rel4::memory::usage()
        );
        child.restart().await?;
        rel4::time::sleep(rel4::time::Duration::from_millis(5)).await;
        client.reconnect().await?;
    }
    Ok(())
}
