//! What a test expects, and whether it got it.

use rel4_sys::tool::report::PANIC_STATUS;

use crate::machine::Ending;

/// The words before a panic's message.
const PANIC_MARK: &str = "panicked at";

pub struct Test {
    pub name: String,
    pub ignored: bool,
    /// The text that its panic must hold, if it is to panic.
    pub expected_panic: Option<String>,
}

pub enum Verdict {
    Passed,
    Ignored(Option<String>),
    /// With a note, unless the test's own output gives the cause.
    Failed(Option<String>),
}

impl Test {
    pub fn judge_return(&self) -> Verdict {
        match self.expected_panic {
            None => Verdict::Passed,
            Some(_) => Verdict::Failed(Some("test did not panic as expected".into())),
        }
    }

    /// The verdict on a test during which the boot ended.
    pub fn judge_ending(&self, ending: Ending, output: &str) -> Verdict {
        let panic = output
            .rsplit_once(PANIC_MARK)
            .filter(|_| ending == Ending::Exited(PANIC_STATUS));
        let Some((_, panic)) = panic else {
            return Verdict::Failed(Some(format!("the program {ending}")));
        };
        // The place of the panic comes before its message, and the backtrace after.
        let message = panic.split_once('\n').map_or(panic, |(_, message)| message);
        let message = message
            .split("stack backtrace of ")
            .next()
            .unwrap_or_default();
        match &self.expected_panic {
            None => Verdict::Failed(None),
            Some(text) if message.contains(text) => Verdict::Passed,
            Some(text) => Verdict::Failed(Some(format!(
                "panic did not contain expected string {text:?}"
            ))),
        }
    }
}
