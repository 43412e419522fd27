//! The rows as SVG plots against concurrency, with one panel for each number of cores.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::row::{Bench, Figures, Mode, Row};

/// Colours that stay apart for colour-blind readers. `async` repeats a backend, so it has no line.
const LINES: [(Mode, RGBColor); 5] = [
    (Mode::Sync, RGBColor(0xd5, 0x5e, 0x00)),
    (Mode::SyncSlowpath, RGBColor(0xe6, 0x9f, 0x00)),
    (Mode::AsyncNotify, RGBColor(0x00, 0x72, 0xb2)),
    (Mode::AsyncAia, RGBColor(0x00, 0x9e, 0x73)),
    (Mode::AsyncUintc, RGBColor(0xcc, 0x79, 0xa7)),
];
/// A logarithmic axis has no zero, so anything smaller is drawn here.
const FLOOR: f64 = 1e-5;
const MOST_IN_FLIGHT: usize = 512;

type Figure = fn(&Figures) -> Option<f64>;

/// Writes the plots of cost and of kernel entries, and returns their paths. Rows without times get none.
pub fn write(folder: &Path, bench: Bench, rows: &[Row]) -> Result<Vec<PathBuf>> {
    let plots: [(&str, &str, Figure); 2] = [
        ("cost", "µs", |figures| Some(figures.ns_per_op? / 1e3)),
        ("entries", "kernel entries", |figures| {
            figures.kernel_entries_per_op
        }),
    ];
    let is_drawn = |row: &&Row| {
        row.figures.ns_per_op.is_some()
            && row.key.words.is_none_or(|words| words == 1)
            && row.key.workload.is_none()
            && row.key.block_bytes.is_none()
            && !row.key.is_in_sweep()
            && row.key.concurrency <= MOST_IN_FLIGHT
    };
    let rows = Vec::from_iter(rows.iter().filter(is_drawn));
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let write = |(name, unit, figure): (&str, &str, Figure)| {
        let path = folder.join(format!("{}-{name}.svg", bench.name()));
        let label = format!("{unit} per {}", bench.operation());
        draw(&path, bench, &label, figure, &rows)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    };
    plots.into_iter().map(write).collect()
}

fn draw(path: &Path, bench: Bench, label: &str, figure: Figure, rows: &[&Row]) -> Result<()> {
    let area = SVGBackend::new(path, (880, 340)).into_drawing_area();
    area.fill(&WHITE)?;
    let panels = area.split_evenly((1, crate::CORES.len()));
    for (panel, cores) in panels.iter().zip(crate::CORES) {
        let plural = if cores == 1 { "" } else { "s" };
        let title = format!("{}, {cores} core{plural}", bench.name());
        let points = rows.iter().filter_map(|row| {
            let point = (
                (row.key.concurrency as f64).log2(),
                figure(&row.figures)?.max(FLOOR),
            );
            (row.key.cores == cores).then_some((row.key.mode, point))
        });
        let has_legend = cores == crate::CORES[0];
        draw_panel(panel, &title, label, has_legend, &Vec::from_iter(points))?;
    }
    Ok(area.present()?)
}

fn draw_panel(
    panel: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    label: &str,
    has_legend: bool,
    points: &[(Mode, (f64, f64))],
) -> Result<()> {
    let right = points.iter().map(|(_, (x, _))| *x).fold(1.0, f64::max);
    let heights = || points.iter().map(|(_, (_, y))| *y);
    let (low, high) = (
        heights().fold(f64::MAX, f64::min),
        heights().fold(FLOOR, f64::max),
    );
    let mut chart = ChartBuilder::on(panel)
        .caption(title, ("sans-serif", 18))
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..right, (low / 2.0..high * 2.0).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(("sans-serif", 14))
        .x_labels(right as usize + 1)
        .x_label_formatter(&|bits| bits.exp2().to_string())
        .y_label_formatter(&|value| (*value as f32).to_string())
        .x_desc("in flight")
        .y_desc(label)
        .draw()?;
    for (mode, colour) in LINES {
        let own = points.iter().filter(|(of, _)| *of == mode);
        let mut line = Vec::from_iter(own.map(|(_, point)| *point));
        match line[..] {
            [] => continue,
            // A thread has one trap in flight, whatever the load.
            [(_, height)] => line.push((right, height)),
            _ => {}
        }
        let style = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(line, style))?
            .label(mode.name())
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    if !has_legend {
        return Ok(());
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerLeft)
        .label_font(("sans-serif", 13))
        .background_style(WHITE.mix(0.8))
        .draw()?;
    Ok(())
}
