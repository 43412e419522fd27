//! Prints an error as one line.

use std::io::{self, ErrorKind};

use clap::error::ContextKind;

/// What stands for a flag of `cargo run` that the tool does not have.
fn counterpart(usage: &clap::Error) -> Option<&'static str> {
    match &*usage.get(ContextKind::InvalidArg)?.to_string() {
        "--release" | "--profile" => Some("the tool builds for release, unless it gets --debug"),
        "--bin" | "--package" | "-p" => Some("name it without a flag: `run PROGRAM`"),
        _ => None,
    }
}

pub fn report(error: &anyhow::Error) {
    use clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand as NoCommand;
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        if !usage.use_stderr() || usage.kind() == NoCommand {
            usage.exit();
        }
        // Keep the cause and any guess at what was meant, on one line.
        let text = usage.to_string();
        let mut paragraphs = text.split("\n\n");
        let cause = paragraphs.next().unwrap_or_default().split_whitespace();
        let guess = paragraphs
            .flat_map(str::lines)
            .find(|line| line.contains("similar"));
        let guess = guess.map(|line| line.trim().trim_start_matches("tip: "));
        let guess = counterpart(usage).or(guess).map(|tip| format!(" ({tip})"));
        eprintln!(
            "{}{}",
            Vec::from_iter(cause).join(" "),
            guess.unwrap_or_default()
        );
    } else if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != ErrorKind::BrokenPipe)
    {
        eprintln!("error: {error:#}");
    }
}
