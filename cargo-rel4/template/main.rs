#![no_std]
#![no_main]

async fn sum_in_a_task(last: u64) -> u64 {
    let task = rel4::spawn(async move { (1..=last).sum() });
    task.await.expect("nothing aborts the task")
}

#[rel4::main]
async fn main() {
    rel4::println!("Hello, world!");
    rel4::println!("1 + 2 + ... + 10 = {}", sum_in_a_task(10).await);
}

#[rel4::test]
async fn sums_to_one_hundred() {
    assert_eq!(sum_in_a_task(100).await, 5050);
}
