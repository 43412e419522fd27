//! A large future overflows no stack on its way to the heap, with or without optimisation.

use core::hint::black_box;
use rel4::time::{Duration, timeout};
use rel4::{Result, task, thread};

const BYTES: usize = 100 << 10;
const LONG: Duration = Duration::from_secs(3600);

async fn large() -> usize {
    let mut bytes = [1u8; BYTES];
    black_box(&mut bytes);
    task::yield_now().await;
    bytes.iter().map(|&byte| usize::from(byte)).sum()
}

#[rel4::test]
async fn as_a_test() {
    assert_eq!(large().await, BYTES);
}

#[rel4::test]
async fn as_a_task() {
    assert_eq!(rel4::spawn(large()).await.ok(), Some(BYTES));
}

#[rel4::test]
async fn under_a_timeout() {
    assert_eq!(timeout(LONG, large()).await, Ok(BYTES));
}

#[rel4::test]
async fn as_a_thread() -> Result<()> {
    assert_eq!(thread::Builder::new().spawn(large).await?.await, BYTES);
    Ok(())
}

#[rel4::test]
async fn as_a_thread_with_a_stack_smaller_than_itself() -> Result<()> {
    let thread = thread::Builder::new().stack(64 << 10).spawn(large).await?;
    assert_eq!(thread.await, BYTES);
    Ok(())
}

#[rel4::test]
async fn as_a_task_of_another_thread() -> Result<()> {
    let thread = thread::Builder::new().spawn(async || rel4::spawn(large()).await.ok());
    assert_eq!(thread.await?.await, Some(BYTES));
    Ok(())
}

#[rel4::test]
async fn under_a_timeout_on_another_thread() -> Result<()> {
    let thread = thread::Builder::new().spawn(async || timeout(LONG, large()).await);
    assert_eq!(thread.await?.await, Ok(BYTES));
    Ok(())
}
