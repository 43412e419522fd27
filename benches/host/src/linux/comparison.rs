//! The results of the same cases on Linux and on our Linux server, with their goals.

use std::collections::BTreeMap;
use std::fmt;

use super::root::SIDES;
use crate::row::{Bench, Figures, Key, Mode, Row, Samples};
use crate::table::align;

#[derive(Clone, Copy)]
pub enum Goal {
    /// At most this many instructions.
    Instructions(f64),
    /// Less than Linux's cost.
    Ahead,
    /// At most this many times Linux's cost.
    Within(f64),
}

pub const NEAR_LINUX: Goal = Goal::Within(1.5);

impl Goal {
    fn is_missed(self, ours: f64, linux: Option<f64>) -> bool {
        match self {
            Self::Instructions(most) => ours > most,
            Self::Ahead => linux.is_some_and(|linux| ours >= linux),
            Self::Within(factor) => linux.is_some_and(|linux| ours > linux * factor),
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Instructions(most) => write!(f, "≤ {most}"),
            Self::Ahead => write!(f, "< 1x"),
            Self::Within(factor) => write!(f, "≤ {factor}x"),
        }
    }
}

/// What a figure is shown in.
#[derive(Clone, Copy)]
pub enum Unit {
    Instructions,
    /// Its name, and its nanoseconds.
    Time(&'static str, f64),
}

impl Unit {
    fn name(self) -> &'static str {
        match self {
            Self::Instructions => "instructions",
            Self::Time(name, _) => name,
        }
    }

    fn cost(self, figures: Figures) -> Option<f64> {
        match self {
            Self::Instructions => figures.instructions_per_op,
            Self::Time(_, nanos) => Some(figures.ns_per_op? / nanos),
        }
    }

    fn show(self, cost: f64) -> String {
        let decimals = if cost < 100.0 { 2 } else { 0 };
        format!("{cost:.decimals$}")
    }
}

pub struct Comparison {
    title: &'static str,
    cases: Vec<(&'static str, Unit, Goal)>,
    samples: Samples,
    failures: BTreeMap<Key, String>,
}

pub fn key(case: &'static str, cores: usize, side: Mode) -> Key {
    Key {
        case: Some(case),
        ..Key::new(Bench::Linux, cores, side, 1)
    }
}

impl Comparison {
    pub fn new(title: &'static str, cases: Vec<(&'static str, Unit, Goal)>) -> Self {
        Self {
            title,
            cases,
            samples: Samples::default(),
            failures: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, key: Key, figures: Figures) {
        self.samples.add(key, false, figures);
    }

    /// The row loses its figures, also those of earlier samples.
    pub fn fail(&mut self, key: Key, error: &anyhow::Error) {
        self.add(key, Figures::default());
        self.failures.insert(key, format!("{error:#}"));
    }

    pub fn has_failed(&self, key: Key) -> bool {
        self.failures.contains_key(&key)
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut rows = self.samples.clone().into_rows();
        for row in rows.iter_mut().filter(|row| self.has_failed(row.key)) {
            (row.figures, row.spread) = (Figures::default(), None);
        }
        rows
    }

    fn table(&self, rows: &[Row]) -> String {
        let titles = [
            "case",
            "unit",
            "linux",
            "inside",
            "ratio",
            "separate",
            "ratio",
            "goal",
            "missed by",
        ];
        let mut lines = vec![titles.map(String::from).to_vec()];
        for &(case, unit, goal) in &self.cases {
            let cost = |side| {
                let is_wanted = |row: &&Row| (row.key.case, row.key.mode) == (Some(case), side);
                unit.cost(rows.iter().find(is_wanted)?.figures)
            };
            let show = |side| cost(side).map_or("failed".into(), |cost| unit.show(cost));
            let mut line = vec![case.into(), unit.name().into(), show(Mode::Linux)];
            let (linux, mut misses) = (cost(Mode::Linux), Vec::new());
            for &side in &SIDES[1..] {
                let ratio = cost(side).zip(linux).map(|(ours, linux)| ours / linux);
                line.extend([
                    show(side),
                    ratio.map_or("-".into(), |own| format!("{own:.2}x")),
                ]);
                if cost(side).is_some_and(|ours| goal.is_missed(ours, linux)) {
                    misses.push(side.name());
                }
            }
            line.extend([goal.to_string(), misses.join(", ")]);
            lines.push(line);
        }
        align(&lines)
    }
}

/// One table for each number of cores, and then the causes of the failures.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for rows in self.rows().chunk_by(|a, b| a.key.cores == b.key.cores) {
            let (title, cores) = (self.title, rows[0].key.cores);
            writeln!(
                f,
                "\nlinux, {title}, cores: {cores} (ratio: our cost over Linux's)"
            )?;
            writeln!(f, "{}", self.table(rows))?;
        }
        // A boot that fails is the cause for all its cases.
        let mut causes = BTreeMap::<_, Vec<_>>::new();
        for (key, cause) in &self.failures {
            let cases = causes.entry((key.cores, key.mode, cause)).or_default();
            cases.extend(key.case);
        }
        for ((cores, side, cause), cases) in causes {
            let (side, cases) = (side.name(), cases.join(", "));
            writeln!(f, "\nFailed on {side}, cores: {cores}: {cases}: {cause}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_shows_ratios_misses_and_failures() {
        let goals = [
            ("count", Goal::Instructions(900.0)),
            ("ahead", Goal::Ahead),
            ("near", NEAR_LINUX),
            ("broken", NEAR_LINUX),
        ];
        let cases = goals.map(|(name, goal)| (name, Unit::Instructions, goal));
        let mut comparison = Comparison::new("test", cases.into());
        let counts = [[300, 900, 901], [200, 200, 198], [200, 300, 302], [200; 3]];
        for ((case, _), counts) in goals.into_iter().zip(counts) {
            for (side, count) in SIDES.into_iter().zip(counts) {
                let figures = Figures {
                    instructions_per_op: Some(count.into()),
                    ..Figures::default()
                };
                comparison.add(key(case, 1, side), figures);
            }
        }
        let broken = key("broken", 1, Mode::Inside);
        comparison.fail(broken, &anyhow::anyhow!("wrong output"));
        let text = comparison.to_string();
        let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        assert_eq!(
            Vec::from_iter(text.lines().skip(3).map(words)),
            [
                "count instructions 300 900 3.00x 901 3.00x ≤ 900 separate",
                "ahead instructions 200 200 1.00x 198 0.99x < 1x inside",
                "near instructions 200 300 1.50x 302 1.51x ≤ 1.5x separate",
                "broken instructions 200 failed - 200 1.00x ≤ 1.5x",
                "",
                "Failed on inside, cores: 1: broken: wrong output",
            ]
        );
        let failed = comparison.rows().into_iter().filter(Row::has_failed);
        assert_eq!(Vec::from_iter(failed.map(|row| row.key)), [broken]);
    }
}
