//! How the SDK finds the program's `main`: `#[rel4::main]` puts a record in a link section.

use crate::base::{ending, identity, task, thread};
use crate::env::Env;
use crate::println;
use crate::testing::{self, Test};
use alloc::boxed::Box;
use core::fmt::Display;
use futures_util::future::LocalBoxFuture;

/// What `#[rel4::main]` knows.
pub struct Main {
    /// Makes the future of `main`, which yields the exit status.
    pub run: fn() -> LocalBoxFuture<'static, u8>,
    /// The size of the future of `main`.
    pub future_bytes: fn() -> usize,
    /// The `stack` option.
    pub stack: Option<usize>,
    /// The `heap` option.
    pub heap: Option<usize>,
}

/// The records of one type that macros have put in a link section.
macro_rules! section {
    ($name:literal: $type:ty) => {{
        #[cfg(target_os = "none")]
        {
            unsafe extern "Rust" {
                #[link_name = concat!("bounds_of_", $name)]
                safe static BOUNDS: [*const $type; 2];
            }
            // Weak references, since the linker defines the bounds only if the section exists.
            mod bounds {
                core::arch::global_asm!(
                    concat!(".pushsection .rodata.bounds_of_", $name, ", \"a\""),
                    concat!(".weak __start_", $name, ", __stop_", $name),
                    concat!(".globl bounds_of_", $name),
                    ".balign 8",
                    concat!("bounds_of_", $name, ": .quad __start_", $name, ", __stop_", $name),
                    ".popsection",
                );
            }
            match BOUNDS {
                [start, _] if start.is_null() => &[],
                // SAFETY: only our macros put anything in the section, and only statics of this type.
                [start, stop] => unsafe { core::slice::from_raw_parts(start, stop.offset_from_unsigned(start)) },
            }
        }
        #[cfg(not(target_os = "none"))]
        &[]
    }};
}

fn tests() -> &'static [Option<Test>] {
    section!("rel4_tests": Option<Test>)
}

/// The program's `main`, or in a test binary the test runner with the options of `main`.
pub fn main() -> Main {
    let mains: &[Main] = section!("rel4_main": Main);
    let (stack, heap) = mains
        .first()
        .map_or((None, None), |main| (main.stack, main.heap));
    match mains {
        _ if !tests().is_empty() => Main {
            run: || Box::pin(testing::run(tests())),
            future_bytes: || {
                let sizes = tests().iter().flatten().map(|test| (test.future_bytes)());
                sizes.max().unwrap_or(0)
            },
            stack,
            heap,
        },
        [main] => Main {
            run: main.run,
            future_bytes: main.future_bytes,
            stack,
            heap,
        },
        _ => panic!(
            "a program has one #[rel4::main] function, and this one has {}",
            mains.len()
        ),
    }
}

/// The future of `main` or of a test, as the runtime runs it.
pub fn boxed<F: Future<Output: Termination> + 'static>(
    main: impl FnOnce(Env) -> F,
) -> LocalBoxFuture<'static, u8> {
    let main = task::boxed(|| main(Env::get()));
    Box::pin(async {
        let status = main.await.report();
        // Dropping the other tasks comes before the exit, and may make another thread exit. Success
        // is not recorded yet, since that thread may still fail.
        if status != 0 {
            ending::begin(thread::current(), status);
        }
        status
    })
}

/// The size of the future that `main` makes.
pub fn future_bytes<F>(_main: impl FnOnce(Env) -> F) -> usize {
    size_of::<F>()
}

/// What `main` or a test may return.
pub trait Termination {
    /// The exit status. An error is printed, and gives 1.
    fn report(self) -> u8;
}

impl Termination for () {
    fn report(self) -> u8 {
        0
    }
}

impl Termination for u8 {
    fn report(self) -> u8 {
        self
    }
}

impl Termination for core::convert::Infallible {
    fn report(self) -> u8 {
        match self {}
    }
}

impl<T: Termination, E: Display> Termination for Result<T, E> {
    fn report(self) -> u8 {
        match self {
            Ok(value) => value.report(),
            Err(error) => {
                println!("error in {}: {error}", identity::get());
                1
            }
        }
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __main {
    ($main:expr, $stack:expr, $heap:expr) => {
        const _: () = {
            #[used]
            #[cfg_attr(target_os = "none", unsafe(link_section = "rel4_main"))]
            static MAIN: $crate::__private::Main = $crate::__private::Main {
                run: || $crate::__private::boxed($main),
                future_bytes: || $crate::__private::future_bytes($main),
                stack: $stack,
                heap: $heap,
            };

            // Marks a test build as one, even if it has no tests.
            #[cfg(all(test, target_os = "none"))]
            #[used]
            #[unsafe(link_section = "rel4_tests")]
            static NO_TEST: ::core::option::Option<$crate::__private::Test> =
                ::core::option::Option::None;
        };
    };
}
