//! `./x soak`: runs this repository's soak program, and says how to repeat a run that fails.

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use cargo_rel4::{Ending, Event, Job, Machine, Overrides, Workspace};
use clap::Args;
use rel4_sys::tool::report::Report;

/// How the program's last line starts. Its exit status alone could come from a stray halt.
const VERDICT: &str = "soak passed";

#[derive(Args)]
pub struct Options {
    /// How long to go on. Every scenario runs at least once
    #[arg(long, value_name = "N", default_value_t = 60)]
    pub seconds: u64,
    /// The seed of the scenarios' order and input [default: a random one]
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
}

/// Returns whether the soak passed.
pub fn run(workspace: &Workspace, options: &Options, overrides: &Overrides) -> Result<bool> {
    let binary = workspace.find(Some("soak"))?;
    let settings = binary.settings(overrides)?;
    let system = workspace.system(binary, &settings)?;
    let random = || RandomState::new().hash_one(()) >> 32;
    let (seconds, seed) = (options.seconds, options.seed.unwrap_or_else(random));
    println!("soak: seed {seed}, for {seconds} s");
    let job = Job {
        arguments: &[seconds.to_string(), seed.to_string()],
        ..Job::default()
    };
    let mut progress = Progress::default();
    let cause = match progress.follow(Machine::start(&system, &settings, job)?) {
        Ok(Ending::Exited(0)) if progress.has_verdict => return Ok(true),
        Ok(Ending::Exited(0)) => "the program ended early".into(),
        Ok(Ending::TimedOut(limit)) => format!("it stalled for {} s", limit.as_secs()),
        Ok(ending) => format!("the program {ending}"),
        Err(error) => format!("{error:#}"),
    };
    let round = progress.round.as_deref().unwrap_or("the start");
    let flags = overrides.flags();
    let command = format!("./x soak --seconds {seconds} --seed {seed} {flags}");
    println!("soak FAILED in {round}: {cause}");
    println!("Run the same input again with: {}", command.trim_end());
    Ok(false)
}

#[derive(Default)]
struct Progress {
    round: Option<String>,
    has_verdict: bool,
}

impl Progress {
    fn follow(&mut self, mut machine: Machine) -> Result<Ending> {
        let mut unfinished = Vec::new();
        loop {
            match machine.next_event()? {
                Event::Output(bytes) => {
                    unfinished.extend(bytes);
                    while let Some(end) = unfinished.iter().position(|&byte| byte == b'\n') {
                        self.show(&Vec::from_iter(unfinished.drain(..=end)));
                    }
                }
                Event::Test(line) => {
                    if let Some(Report::Started(round)) = Report::parse(&line, &mut [0; _]) {
                        self.round = Some(round.into());
                    }
                }
                Event::Ended(ending) => {
                    self.show(&unfinished);
                    return Ok(ending);
                }
            }
        }
    }

    fn show(&mut self, line: &[u8]) {
        let line = String::from_utf8_lossy(line);
        self.has_verdict |= line.starts_with(VERDICT);
        // Random invocations start many threads that have no code, and the kernel reports each.
        if !(line.contains(" stopped: ") && line.contains("thread ")) {
            print!("{line}");
        }
    }
}
