//! What `#[rel4::main]` and `#[rel4::test]` hand to the runtime's macros.

extern crate self as rel4;

use futures::FutureExt;

type Env = u32;

/// Runs an adapter whose future never waits.
fn run<F: Future>(adapter: impl Fn(Env) -> F) -> F::Output {
    adapter(21).now_or_never().unwrap()
}

/// Keeps what the attribute passed.
#[macro_export]
macro_rules! __main {
    ($adapter:expr, $stack:expr, $heap:expr) => {
        pub fn passed() -> (u32, Option<usize>, Option<usize>) {
            ($crate::run($adapter), $stack, $heap)
        }
    };
}

/// Keeps what the attribute passed.
#[macro_export]
macro_rules! __test {
    ($name:ident, $adapter:expr, $ignored:expr, $should_panic:expr) => {
        pub fn passed() -> (&'static str, u32, bool, Option<&'static str>) {
            (
                stringify!($name),
                $crate::run($adapter),
                $ignored,
                $should_panic,
            )
        }
    };
}

/// Defines a test that puts the item in a module and compares what its attribute passed.
macro_rules! case {
    ($name:ident, $expected:expr, $($item:tt)*) => {
        mod $name {
            $($item)*

            #[test]
            fn reaches_the_runtime() {
                assert_eq!(passed(), $expected);
            }
        }
    };
}

case! {
    plain_main, (1, None, None),
    #[rel4_async_macros::main]
    async fn main() -> u32 { 1 }
}

case! {
    main_with_everything, (42, Some(8192), Some(1 << 20)),
    #[rel4_async_macros::main(heap = 1 << 20, stack = 2 * 4096,)]
    async fn main(env: crate::Env) -> u32 { 2 * env }
}

case! {
    test_named_like_its_argument, ("env", 21, false, None),
    #[rel4_async_macros::test]
    async fn env(env: crate::Env) -> u32 { env }
}

case! {
    ignored_test_that_panics, ("slow", 1, true, Some("")),
    #[ignore = "slow"]
    #[rel4_async_macros::test]
    #[should_panic]
    async fn slow() -> u32 { 1 }
}

case! {
    test_with_expected_text, ("fails", 1, false, Some("boom")),
    #[rel4_async_macros::test]
    #[should_panic(expected = "boom")]
    async fn fails() -> u32 { 1 }
}

case! {
    test_with_short_expected_text, ("fails", 1, true, Some("boom")),
    #[rel4_async_macros::test]
    #[should_panic = "boom"]
    #[ignore]
    async fn fails() -> u32 { 1 }
}
