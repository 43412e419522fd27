//! The guest's side of `#[rel4::test]`.
//!
//! The tests of a binary run one after another on its main thread. A failure ends the machine, and
//! the host tool boots again for the rest.

use crate::base::facts;
use crate::{print, watchdog};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use futures_util::future::LocalBoxFuture;
use rel4_sys::tool::bundle::TestAction;
use rel4_sys::tool::report::{Report, ShouldPanic};

static SKIPPED: AtomicBool = AtomicBool::new(false);

/// Tells the tool what the root task is about to do, and starts its time limit afresh. Each test
/// begins with this, and a long-running program can call it to have only a stall time out.
pub fn start(name: &str) {
    watchdog::restart();
    print!("{}", Report::Started(name));
}

/// Reports the running test as not applying to this machine. The test should then return.
pub fn skip(reason: &str) {
    SKIPPED.store(true, Relaxed);
    print!("{}", Report::Skipped(reason));
}

#[doc(hidden)]
pub struct Test {
    /// With the crate's name in front.
    pub path: &'static str,
    pub run: fn() -> LocalBoxFuture<'static, u8>,
    /// The size of the test's future.
    pub future_bytes: fn() -> usize,
    pub ignored: bool,
    pub should_panic: Option<&'static str>,
}

impl Test {
    fn name(&self) -> &'static str {
        self.path
            .split_once("::")
            .map_or(self.path, |(_, name)| name)
    }

    fn list(&self) {
        let should_panic = match self.should_panic {
            None => ShouldPanic::No,
            Some("") => ShouldPanic::Yes,
            Some(text) => ShouldPanic::With(text),
        };
        print!(
            "{}",
            Report::Test {
                name: self.name(),
                ignored: self.ignored,
                should_panic
            }
        );
    }

    async fn run(&self) {
        start(self.name());
        let status = (self.run)().await;
        if status != 0 {
            crate::process::exit(status);
        }
        if !SKIPPED.swap(false, Relaxed) {
            print!("{}", Report::Passed);
        }
    }
}

pub(crate) async fn run(tests: &'static [Option<Test>]) -> u8 {
    let bundle = facts::root(format_args!("run tests"))
        .expect("a test binary is the root task")
        .bundle;
    let tests = || tests.iter().flatten();
    match bundle.settings().test_action {
        TestAction::List => tests().for_each(Test::list),
        TestAction::RunAll => {
            for test in tests().filter(|test| !test.ignored) {
                test.run().await;
            }
        }
        TestAction::RunNamed => {
            for name in bundle.tests() {
                tests()
                    .find(|test| test.name() == name)
                    .expect("the tool names only listed tests")
                    .run()
                    .await;
            }
        }
    }
    0
}

#[doc(hidden)]
#[macro_export]
macro_rules! __test {
    ($name:ident, $test:expr, $ignored:expr, $should_panic:expr) => {
        const _: () = {
            #[used]
            #[cfg_attr(target_os = "none", unsafe(link_section = "rel4_tests"))]
            static TEST: ::core::option::Option<$crate::__private::Test> =
                ::core::option::Option::Some($crate::__private::Test {
                    path: ::core::concat!(::core::module_path!(), "::", ::core::stringify!($name)),
                    run: || $crate::__private::boxed($test),
                    future_bytes: || $crate::__private::future_bytes($test),
                    ignored: $ignored,
                    should_panic: $should_panic,
                });
        };
    };
}
