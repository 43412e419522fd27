//! The `linux` experiment: Debian's kernel and ours on the same machine, in parts that can run alone.

mod boot;
mod clients;
mod comparison;
mod echo;
mod image;
mod programs;
mod root;
mod syscalls;

use anyhow::{Result, ensure};
use cargo_rel4::Workspace;
use clap::{Args, ValueEnum};

use crate::row::{Bench, Row};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Part {
    /// `examples/tcp-server` against echo servers for Linux
    Echo,
    /// Instructions for Linux's operations, on Linux and on our Linux server
    Syscalls,
    /// The times of Debian's programs, on Linux and on our Linux server
    Programs,
}

/// What of the experiment is to run.
#[derive(Args)]
pub struct Selection {
    /// With `linux`: only this part; can be repeated
    #[arg(long = "part", value_name = "PART")]
    parts: Vec<Part>,
    /// With `linux`: only this row of the parts `syscalls` and `programs`; can be repeated
    #[arg(long = "case", value_name = "NAME")]
    cases: Vec<String>,
}

impl Part {
    fn cases(self) -> Vec<&'static str> {
        match self {
            Self::Echo => Vec::new(),
            Self::Syscalls => syscalls::CASES.iter().map(|(name, _)| *name).collect(),
            Self::Programs => programs::CASES.iter().map(|case| case.name).collect(),
        }
    }
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.cases.is_empty()
    }

    /// The parts that have something to run. It fails if a case is in none of them.
    pub fn parts(&self) -> Result<Vec<Part>> {
        let mut parts = Part::value_variants().to_vec();
        parts.retain(|part| self.parts.is_empty() || self.parts.contains(part));
        let known = Vec::from_iter(parts.iter().flat_map(|part| part.cases()));
        for case in &self.cases {
            ensure!(!known.is_empty(), "the part `echo` takes no `--case`");
            ensure!(
                known.contains(&&**case),
                "there is no case `{case}`: expected one of: {}",
                known.join(", ")
            );
        }
        parts.retain(|part| self.cases.is_empty() || part.cases().iter().any(|own| self.has(own)));
        Ok(parts)
    }

    fn has(&self, case: &str) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|own| own == case)
    }
}

/// Measures one part, and prints its tables.
pub fn run(
    workspace: &Workspace,
    part: Part,
    selection: &Selection,
    quick: bool,
) -> Result<Vec<Row>> {
    let comparison = match part {
        Part::Echo => {
            let rows = echo::measure(workspace, quick)?;
            crate::table::print(Bench::Linux, &rows);
            return Ok(rows);
        }
        Part::Syscalls => syscalls::measure(workspace, selection)?,
        Part::Programs => programs::measure(workspace, selection, quick)?,
    };
    print!("{comparison}");
    Ok(comparison.rows())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(parts: &[Part], cases: &[&str]) -> Result<Vec<Part>, String> {
        let selection = Selection {
            parts: parts.into(),
            cases: cases.iter().map(ToString::to_string).collect(),
        };
        selection.parts().map_err(|error| error.to_string())
    }

    #[test]
    fn cases_choose_their_parts_and_must_be_in_a_chosen_one() {
        assert_eq!(parts(&[], &[]).unwrap(), Part::value_variants());
        assert_eq!(parts(&[], &["futex"]).unwrap(), [Part::Syscalls]);
        let error = parts(&[Part::Programs], &["futex"]).unwrap_err();
        assert!(error.starts_with("there is no case `futex`"), "{error}");
        assert!(parts(&[Part::Echo], &["lua"]).is_err());
    }
}
