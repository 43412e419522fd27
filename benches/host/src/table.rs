//! The rows as text.

use crate::row::{Bench, Row};

type Column = (&'static str, fn(&Row, &[Row]) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("mode", |row, _| Some(row.key.mode.name().into())),
    ("workload", |row, _| {
        Some(
            serde_json::to_value(row.key.workload?)
                .ok()?
                .as_str()?
                .into(),
        )
    }),
    ("in flight", |row, _| Some(row.key.concurrency.to_string())),
    ("machine", |row, _| Some(row.key.machine?.into())),
    ("spaces", |row, _| Some(row.key.spaces?.to_string())),
    ("work µs", |row, _| {
        let work = row.key.server_work.filter(|_| row.key.is_in_sweep())?;
        Some(work.to_string())
    }),
    ("ns/op", |row, _| whole(row.figures.ns_per_op)),
    ("spread", |row, _| {
        Some(format!("±{:.0}%", row.spread? * 100.0))
    }),
    ("ops/s", |row, _| whole(Some(1e9 / row.figures.ns_per_op?))),
    ("MB/s", |row, _| {
        let rate = (row.key.workload.map(|own| own.bytes())).or(row.key.block_bytes)? as f64 * 1e3
            / row.figures.ns_per_op?;
        Some(format!("{rate:.1}"))
    }),
    ("speed", |row, rows| {
        Some(format!("{:.2}x", row.speed(rows)?))
    }),
    ("instructions", |row, _| {
        whole(row.figures.instructions_per_op)
    }),
    ("entries", |row, _| fine(row.figures.kernel_entries_per_op)),
    ("doorbells", |row, _| fine(row.figures.doorbells_per_op)),
    ("p50 µs", |row, _| whole(Some(row.figures.p50_ns? / 1e3))),
    ("p99 µs", |row, _| whole(Some(row.figures.p99_ns? / 1e3))),
    ("allocations", |row, _| fine(row.figures.allocations_per_op)),
    ("bytes/task", |row, _| {
        whole(row.figures.heap_bytes_per_task)
    }),
];

fn whole(figure: Option<f64>) -> Option<String> {
    Some(format!("{:.0}", figure?))
}

fn fine(figure: Option<f64>) -> Option<String> {
    Some(format!("{:.4}", figure?))
}

/// Prints one table for each number of cores and of words, and one for the sweep.
pub fn print(bench: Bench, rows: &[Row]) {
    if let Some(row) = rows.iter().find(|row| row.repeats_async(rows)) {
        println!("\n`async` is `{}`.", row.key.mode.name());
    }
    let topic = |row: &Row| {
        (
            row.key.cores,
            row.key.words,
            row.key.is_in_sweep(),
            row.key.block_bytes,
        )
    };
    for group in rows.chunk_by(|a, b| topic(a) == topic(b)) {
        let (cores, words, is_sweep, block_bytes) = topic(&group[0]);
        let words = words.map(|words| format!(", words: {words}"));
        println!(
            "\n{}, cores: {cores}{}{} (per {})",
            bench.name(),
            words.unwrap_or_default(),
            if is_sweep { ", paced client" } else { "" },
            block_bytes.map_or(bench.operation().into(), |bytes| format!(
                "{} KiB echoed",
                bytes >> 10
            ))
        );
        let mut group = group.to_vec();
        group.retain(|row| !row.repeats_async(rows));
        group.sort_by_key(|row| row.key.mode);
        let mut lines = vec![Vec::new(); group.len() + 1];
        for (title, cell) in COLUMNS {
            let cells = Vec::from_iter(group.iter().map(|row| cell(row, rows)));
            if cells.iter().all(Option::is_none) {
                continue;
            }
            let cells = cells.into_iter().map(|cell| cell.unwrap_or("-".into()));
            for (line, cell) in lines
                .iter_mut()
                .zip([title.to_string()].into_iter().chain(cells))
            {
                line.push(cell);
            }
        }
        println!("{}", align(&lines));
    }
}

/// Lays lines of cells out in columns, the first to the left and the others to the right.
pub fn align(lines: &[Vec<String>]) -> String {
    let pad = |(index, cell): (usize, &String)| {
        let widths = lines.iter().map(|line| line[index].chars().count());
        let width = widths.max().unwrap_or(0);
        match index {
            0 => format!("{cell:width$}"),
            _ => format!("  {cell:>width$}"),
        }
    };
    let text = |line: &Vec<String>| {
        let text = String::from_iter(line.iter().enumerate().map(pad));
        text.trim_end().to_owned()
    };
    Vec::from_iter(lines.iter().map(text)).join("\n")
}
