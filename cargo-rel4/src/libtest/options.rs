//! The options that follow `cargo test --`.

use clap::Parser;

use super::verdict::Test;

/// Runs `#[rel4::test]` functions on QEMU.
#[derive(Parser)]
#[command(
    name = "cargo test --",
    no_binary_name = true,
    args_override_self = true
)]
pub struct Options {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// Match whole names
    #[arg(long)]
    exact: bool,
    /// Leave out the tests whose names contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Run only the ignored tests
    #[arg(long, conflicts_with = "include_ignored")]
    ignored: bool,
    /// Run the ignored tests too
    #[arg(long)]
    include_ignored: bool,
    /// List the tests, and run none
    #[arg(long)]
    pub(super) list: bool,
    /// Print the tests' output as it comes
    #[arg(long, alias = "nocapture")]
    pub(super) no_capture: bool,
    /// Print the output of the tests that passed
    #[arg(long)]
    pub(super) show_output: bool,
    /// Print one character per test
    #[arg(short, long)]
    quiet: bool,
    /// `terse` is the same as --quiet
    #[arg(long, value_parser = ["pretty", "terse"])]
    format: Option<String>,
    /// Ignored: the output is plain
    #[arg(long)]
    color: Option<String>,
    /// Ignored: tests run one at a time
    #[arg(long)]
    test_threads: Option<usize>,
}

impl Options {
    pub(super) fn selects(&self, test: &Test) -> bool {
        let matches = |filter: &String| {
            if self.exact {
                test.name == *filter
            } else {
                test.name.contains(filter)
            }
        };
        (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skip.iter().any(matches)
            && (test.ignored || !self.ignored)
    }

    pub(super) fn ignores(&self, test: &Test) -> bool {
        test.ignored && !self.ignored && !self.include_ignored
    }

    pub(super) fn is_terse(&self) -> bool {
        self.quiet || self.format.as_deref() == Some("terse")
    }
}
