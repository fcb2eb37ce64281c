//! The origin's load over time, as SVG: a panel for each scenario and a line for each defence.

use std::time::Duration;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::plan::{OUTAGE, Scenario};
use crate::report::grouped;
use crate::trial::Trial;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 960;
const HEADING_HEIGHT: u32 = 40;
const ROW_HEIGHT: u32 = 270;
const TITLE_HEIGHT: i32 = 36;
const LEGEND_LINE: i32 = 18;
const INDENT: i32 = 16;
const BIN: Duration = Duration::from_millis(250);

/// From Okabe and Ito's palette, which colour-blind readers can tell apart. The weakest defence is
/// always the first, and the strongest the last.
pub(crate) const COLOURS: [RGBColor; 4] =
    [RGBColor(213, 94, 0), RGBColor(230, 159, 0), RGBColor(204, 121, 167), RGBColor(0, 114, 178)];
const INK: RGBColor = RGBColor(36, 41, 47);
pub(crate) const GRID: RGBColor = RGBColor(228, 231, 235);
const SHADE: RGBColor = RGBColor(243, 244, 246);

const ROWS: [&[Scenario]; 3] = [
    &[Scenario::AbsentId, Scenario::RandomIds],
    &[Scenario::HotKey, Scenario::SetExpires],
    &[Scenario::Flushed, Scenario::Frozen, Scenario::Killed],
];

pub(crate) fn draw(trials: &[Trial]) -> Result<String> {
    let panels: Vec<_> = trials.chunk_by(|a, b| a.scenario == b.scenario).collect();
    let row = |row: &[Scenario]| -> Vec<_> {
        panels.iter().filter(|panel| row.contains(&panel[0].scenario)).collect()
    };
    let rows: Vec<_> = ROWS.into_iter().map(row).filter(|row| !row.is_empty()).collect();

    let mut svg = String::new();
    let size = (WIDTH, HEADING_HEIGHT + ROW_HEIGHT * u32::try_from(rows.len())?);
    {
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        let (heading, body) = root.split_vertically(HEADING_HEIGHT);
        let title = "Database queries a second, by defence (lower is better)";
        heading.draw_text(title, &bold(22), (INDENT, 14))?;
        for (area, row) in body.split_evenly((rows.len(), 1)).iter().zip(&rows) {
            for (area, trials) in area.split_evenly((1, row.len())).iter().zip(row) {
                let key_height = TITLE_HEIGHT + LEGEND_LINE * i32::try_from(trials.len())?;
                let (key, chart) = area.split_vertically(key_height);
                draw_key(&key, trials)?;
                draw_chart(&chart, trials)?;
            }
        }
        root.present()?;
    }
    Ok(svg)
}

/// Good defences all lie on the axis, so the legend gives the figure that tells them apart.
fn draw_key(area: &Area, trials: &[Trial]) -> Result<()> {
    let scenario = trials[0].scenario;
    let title = format!("{}: {}", scenario.failure(), scenario.title());
    area.draw_text(&title, &bold(19), (INDENT, 14))?;
    for (place, trial) in (0..).zip(trials) {
        let (x, y) = (INDENT, TITLE_HEIGHT + 7 + LEGEND_LINE * place);
        area.draw(&PathElement::new([(x, y), (x + 16, y)], colour(trial).stroke_width(4)))?;
        let text = format!("{}: {}", trial.defence.label(), summary(trial));
        area.draw_text(&text, &plain(16), (x + 22, y - 5))?;
    }
    Ok(())
}

fn summary(Trial { scenario, figures, .. }: &Trial) -> String {
    let (queries, peak) = (grouped(figures.queries()), grouped(figures.peak_rate()));
    match scenario {
        Scenario::AbsentId | Scenario::RandomIds => format!("{queries} queries"),
        Scenario::HotKey => format!("{queries} in all, {} readers waited", grouped(figures.waited)),
        Scenario::SetExpires => format!("peak {peak}/s"),
        Scenario::Flushed | Scenario::Frozen | Scenario::Killed => {
            format!("peak {peak}/s, {} errors", grouped(figures.errors))
        }
    }
}

fn draw_chart(area: &Area, trials: &[Trial]) -> Result<()> {
    let scenario = trials[0].scenario;
    let lines: Vec<_> = trials.iter().map(rates).collect();
    let top = 1.05 * lines.iter().flatten().map(|&(_, rate)| rate).fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(area)
        .margin_top(6)
        .margin_right(22)
        .x_label_area_size(28)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..scenario.duration().as_secs_f64(), 0.0..top)?;

    if let Scenario::Frozen | Scenario::Killed = scenario {
        let corners = [(OUTAGE.start.as_secs_f64(), 0.0), (OUTAGE.end.as_secs_f64(), top)];
        chart.draw_series([Rectangle::new(corners, SHADE.filled())])?;
    }
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(INK)
        .label_style(plain(15))
        .x_labels(8)
        .y_labels(6)
        .x_label_formatter(&|seconds| format!("{seconds} s"))
        .y_label_formatter(&|rate| grouped(*rate as usize))
        .draw()?;
    for (trial, line) in trials.iter().zip(lines) {
        chart.draw_series(LineSeries::new(line, colour(trial).stroke_width(2)))?;
    }
    Ok(())
}

/// Seconds from the start, and queries a second.
fn rates(trial: &Trial) -> Vec<(f64, f64)> {
    let bins = (0..).map(|bin| BIN * bin).take_while(|&from| from < trial.scenario.duration());
    let rate = |from| trial.figures.queries_in(from, BIN) as f64 / BIN.as_secs_f64();
    bins.map(|from| ((from + BIN / 2).as_secs_f64(), rate(from))).collect()
}

fn colour(trial: &Trial) -> RGBColor {
    let defences = trial.scenario.defences();
    let place = defences.iter().take_while(|&&defence| defence != trial.defence).count();
    COLOURS[place * (COLOURS.len() - 1) / (defences.len() - 1)]
}

pub(crate) fn plain(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

pub(crate) fn bold(size: u32) -> TextStyle<'static> {
    ("sans-serif", size, FontStyle::Bold).into_font().color(&INK)
}
