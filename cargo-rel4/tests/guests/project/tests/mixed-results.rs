//! A test for each verdict.
#![no_std]
#![no_main]

#[rel4::test]
async fn a_passes() {
    rel4::println!("output of a");
}

#[rel4::test]
async fn b_fails() {
    rel4::println!("output of b");
    assert_eq!(1 + 1, 3);
}

#[rel4::test]
#[ignore]
async fn c_is_ignored() {}

#[rel4::test]
#[should_panic(expected = "two\nlines")]
async fn d_panics_as_expected() {
    panic!("two\nlines");
}

#[rel4::test]
#[should_panic(expected = "mixed")]
async fn e_panics_otherwise() {
    rel4::println!("mixed");
    panic!("something else");
}

#[rel4::test]
#[should_panic]
async fn f_does_not_panic() {}

#[rel4::test]
async fn g_skips() {
    rel4::testing::skip("not today");
}

#[rel4::test]
async fn h_exits_early() {
    rel4::process::exit(0);
}

#[rel4::test]
async fn i_passes_with_a_child(env: rel4::Env) -> rel4::Result<()> {
    let mut child = env.spawn_process("helper").arg("panic").start().await?;
    child.wait().await;
    Ok(())
}

#[rel4::test]
#[ignore]
async fn j_stalls() {
    core::future::pending::<()>().await;
}
