//! Runs a binary's `#[rel4::test]` functions with the options and the output of Rust's own harness.
//!
//! One boot lists the tests and the next runs them. A panic ends a boot, so the tests after it get
//! another.

use std::io::{self, Write};
use std::mem;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use rel4_sys::bundle::TestAction;
use rel4_sys::report::{LINE_BREAK, PANIC_STATUS, Report, ShouldPanic};

use crate::machine::{Ending, Event, Machine};
use crate::settings::Settings;
use crate::system::{Job, System};

/// The words before a panic's message.
const PANIC_MARK: &str = "panicked at";

/// Runs `#[rel4::test]` functions on QEMU.
#[derive(Parser, Default)]
#[command(
    name = "cargo test --",
    no_binary_name = true,
    args_override_self = true
)]
pub struct Options {
    /// Run only the tests whose names contain one of these
    pub filters: Vec<String>,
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
    list: bool,
    /// Print the tests' output as it comes
    #[arg(long, alias = "nocapture")]
    no_capture: bool,
    /// Print the output of the tests that passed
    #[arg(long)]
    show_output: bool,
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
    fn selects(&self, test: &Test) -> bool {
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

    fn ignores(&self, test: &Test) -> bool {
        test.ignored && !self.ignored && !self.include_ignored
    }

    fn is_terse(&self) -> bool {
        self.quiet || self.format.as_deref() == Some("terse")
    }
}

struct Test {
    name: String,
    ignored: bool,
    /// The text that its panic must hold, if it is to panic.
    expected_panic: Option<String>,
}

enum Verdict {
    Passed,
    Ignored(Option<String>),
    /// With a note, unless the test's own output gives the cause.
    Failed(Option<String>),
}

impl Test {
    fn judge_return(&self) -> Verdict {
        match self.expected_panic {
            None => Verdict::Passed,
            Some(_) => Verdict::Failed(Some("test did not panic as expected".into())),
        }
    }

    /// The verdict on a test during which the boot ended.
    fn judge_ending(&self, ending: Ending, output: &str) -> Verdict {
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

/// How many tests came out each way.
#[derive(Default)]
pub struct Counts {
    pub passed: usize,
    pub failed: usize,
    pub ignored: usize,
}

/// Runs the tests that `options` select, and prints the results.
pub fn run(system: &System, settings: &Settings, options: &Options) -> Result<Counts> {
    let started = Instant::now();
    let mut tests = list(system, settings)?;
    let total = tests.len();
    tests.retain(|test| options.selects(test));
    let plural = if tests.len() == 1 { "" } else { "s" };
    let mut out = io::stdout();
    if options.list {
        for test in &tests {
            writeln!(out, "{}: test", test.name)?;
        }
        if !options.is_terse() {
            writeln!(out, "\n{} test{plural}, 0 benchmarks", tests.len())?;
        }
        return Ok(Counts::default());
    }

    writeln!(out, "\nrunning {} test{plural}", tests.len())?;
    let mut run = Run {
        options,
        waiting: &tests,
        output: Vec::new(),
        results: Vec::new(),
    };
    run.pass_over_ignored()?;
    while !run.waiting.is_empty() {
        run.boot(system, settings)?;
    }
    if options.is_terse() {
        writeln!(out)?;
    }
    if options.show_output {
        run.print_outputs("successes", |verdict| matches!(verdict, Verdict::Passed))?;
    }
    run.print_outputs("failures", |verdict| matches!(verdict, Verdict::Failed(_)))?;

    let mut counts = Counts::default();
    for (_, verdict, _) in &run.results {
        match verdict {
            Verdict::Passed => counts.passed += 1,
            Verdict::Failed(_) => counts.failed += 1,
            Verdict::Ignored(_) => counts.ignored += 1,
        }
    }
    writeln!(
        out,
        "\ntest result: {}. {} passed; {} failed; {} ignored; 0 measured; {} filtered out; finished in {:.2}s\n",
        if counts.failed == 0 { "ok" } else { "FAILED" },
        counts.passed,
        counts.failed,
        counts.ignored,
        total - tests.len(),
        started.elapsed().as_secs_f64()
    )?;
    Ok(counts)
}

fn list(system: &System, settings: &Settings) -> Result<Vec<Test>> {
    let settings = Settings {
        gdb: false,
        port: None,
        ..settings.clone()
    };
    let job = Job {
        test_action: TestAction::List,
        ..Job::default()
    };
    let mut machine = Machine::start(system, &settings, job)?;
    let (mut tests, mut output) = (Vec::new(), Vec::new());
    loop {
        match machine.next_event()? {
            Event::Output(bytes) => output.extend(bytes),
            Event::Test(line) => {
                if let Some(Report::Test {
                    name,
                    ignored,
                    should_panic,
                }) = Report::parse(&line, &mut [0; _])
                {
                    let expected_panic = match should_panic {
                        ShouldPanic::No => None,
                        ShouldPanic::Yes => Some(String::new()),
                        ShouldPanic::With(text) => Some(text.replace(LINE_BREAK, "\n")),
                    };
                    tests.push(Test {
                        name: name.into(),
                        ignored,
                        expected_panic,
                    });
                }
            }
            Event::Ended(Ending::Exited(0)) => break,
            Event::Ended(ending) => {
                io::stdout().write_all(&output)?;
                bail!("the program {ending} while it listed its tests");
            }
        }
    }
    tests.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(tests)
}

struct Run<'a> {
    options: &'a Options,
    /// The tests without a verdict. The first is running, or is the next to.
    waiting: &'a [Test],
    /// What the guest has printed since the last verdict.
    output: Vec<u8>,
    results: Vec<(&'a Test, Verdict, String)>,
}

impl Run<'_> {
    /// Boots once, and gives at least one test its verdict.
    fn boot(&mut self, system: &System, settings: &Settings) -> Result<()> {
        let wanted = self
            .waiting
            .iter()
            .filter(|test| !self.options.ignores(test));
        let names = Vec::from_iter(wanted.map(|test| test.name.as_str()));
        let job = Job {
            test_action: TestAction::RunNamed,
            tests: &names,
            ..Job::default()
        };
        let mut machine = Machine::start(system, settings, job)?;
        let mut running = None;
        let ending = loop {
            match machine.next_event()? {
                Event::Ended(ending) => break ending,
                Event::Output(bytes) if self.options.no_capture => {
                    print_now(&bytes)?;
                    self.output.extend(bytes);
                }
                Event::Output(bytes) => self.output.extend(bytes),
                Event::Test(line) => match (Report::parse(&line, &mut [0; _]), running.take()) {
                    (Some(Report::Started(name)), None) => {
                        running = self.waiting.first().filter(|test| test.name == name);
                        ensure!(
                            running.is_some(),
                            "the program started `{name}` out of turn"
                        );
                        self.announce()?;
                    }
                    (Some(Report::Passed), Some(test)) => self.conclude(test.judge_return())?,
                    (Some(Report::Skipped(reason)), Some(_)) => {
                        self.conclude(Verdict::Ignored(Some(reason.replace(LINE_BREAK, " "))))?;
                    }
                    _ => bail!("the program reported `{line}` out of turn"),
                },
            }
        };
        match running {
            Some(test) => {
                self.conclude(test.judge_ending(ending, &String::from_utf8_lossy(&self.output)))
            }
            None if self.waiting.is_empty() && ending == Ending::Exited(0) => Ok(()),
            None => {
                if !self.options.no_capture {
                    print_now(&self.output)?;
                }
                bail!("the program {ending} outside any test")
            }
        }
    }

    fn announce(&self) -> io::Result<()> {
        let test = &self.waiting[0];
        let mode = if test.expected_panic.is_some() {
            " - should panic"
        } else {
            ""
        };
        if self.options.is_terse() {
            return Ok(());
        }
        print_now(format!("test {}{mode} ... ", test.name).as_bytes())
    }

    fn conclude(&mut self, verdict: Verdict) -> Result<()> {
        self.record(verdict)?;
        self.pass_over_ignored()
    }

    fn pass_over_ignored(&mut self) -> Result<()> {
        while self
            .waiting
            .first()
            .is_some_and(|test| self.options.ignores(test))
        {
            self.announce()?;
            self.record(Verdict::Ignored(None))?;
        }
        Ok(())
    }

    fn record(&mut self, verdict: Verdict) -> io::Result<()> {
        let (terse, full) = match &verdict {
            Verdict::Passed => (".", "ok\n".into()),
            Verdict::Failed(_) => ("F", "FAILED\n".into()),
            Verdict::Ignored(None) => ("i", "ignored\n".into()),
            Verdict::Ignored(Some(reason)) => ("i", format!("ignored, {reason}\n")),
        };
        print_now(
            if self.options.is_terse() {
                terse
            } else {
                &full
            }
            .as_bytes(),
        )?;
        let mut output = mem::take(&mut self.output);
        if self.options.no_capture {
            output.clear();
        }
        self.results.push((
            &self.waiting[0],
            verdict,
            String::from_utf8_lossy(&output).into(),
        ));
        self.waiting = &self.waiting[1..];
        Ok(())
    }

    fn print_outputs(&self, heading: &str, wanted: fn(&Verdict) -> bool) -> io::Result<()> {
        let results = Vec::from_iter(
            self.results
                .iter()
                .filter(|(_, verdict, _)| wanted(verdict)),
        );
        if results.is_empty() {
            return Ok(());
        }
        let mut out = io::stdout();
        writeln!(out, "\n{heading}:\n")?;
        for (test, verdict, output) in &results {
            let note = match verdict {
                Verdict::Failed(Some(note)) => format!("note: {note}\n"),
                _ => String::new(),
            };
            if !output.is_empty() || !note.is_empty() {
                writeln!(out, "---- {} stdout ----\n{output}{note}", test.name)?;
            }
        }
        writeln!(out, "\n{heading}:")?;
        results
            .iter()
            .try_for_each(|(test, ..)| writeln!(out, "    {}", test.name))
    }
}

fn print_now(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout();
    out.write_all(bytes)?;
    out.flush()
}
