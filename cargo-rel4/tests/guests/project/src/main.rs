//! Does what its first argument says.
#![no_std]
#![no_main]

use core::hint::black_box;

#[inline(never)]
fn outer(action: &str) -> u64 {
    black_box(inner(action)) + 1
}

#[inline(never)]
fn inner(action: &str) -> u64 {
    match action {
        // SAFETY: none. The fault is the point.
        "fault" => unsafe { (black_box(8) as *const u64).read_volatile() }, // faults here
        "overflow" => recurse(0),
        _ => panic!("asked to {action}"), // panics here
    }
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX {
        return 0;
    }
    black_box(recurse(depth + 1))
}

#[rel4::main]
async fn main(env: rel4::Env) -> rel4::Result<()> {
    rel4::println!(
        "{} on {} cores with {:?}",
        env.name(),
        env.cores(),
        env.args()
    );
    match env.args().first().copied() {
        Some("exit") => rel4::process::exit(7),
        Some("stall") => rel4::time::sleep(core::time::Duration::from_secs(86_400)).await,
        Some("child") => {
            let mut child = env.spawn_process("helper").start().await?;
            child.wait().await;
            rel4::println!("the parent goes on");
        }
        Some(action @ ("panic" | "fault" | "overflow")) => rel4::println!("{}", outer(action)),
        _ => {}
    }
    Ok(())
}
