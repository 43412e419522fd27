//! Runs a binary's `#[rel4::test]` functions with the options and the output of Rust's own harness.
//!
//! One boot lists the tests and the next runs them. A panic ends a boot, so the tests after it get
//! another.

mod options;
mod verdict;

use std::io::{self, Write};
use std::mem;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use rel4_sys::tool::bundle::TestAction;
use rel4_sys::tool::report::{LINE_BREAK, Report, ShouldPanic};

use crate::machine::{Ending, Event, Machine};
use crate::settings::Settings;
use crate::system::{Job, System};
pub use options::Options;
use verdict::{Test, Verdict};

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
    if !system.has_tests() {
        return Ok(Vec::new());
    }
    let settings = Settings {
        gdb: false,
        forwards: Vec::new(),
        disk: None,
        scratch_disk: false,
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
