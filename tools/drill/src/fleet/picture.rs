//! The two parts side by side, as SVG.

use anyhow::Result;
use plotters::prelude::*;

use super::Part;
use crate::picture::{COLOURS, GRID, bold, plain};

pub(super) fn draw(parts: &[Part; 2]) -> Result<String> {
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, (960, 320)).into_drawing_area();
        root.fill(&WHITE)?;
        for (area, part) in root.split_evenly((1, 2)).iter().zip(parts) {
            let points = part.lines.iter().flat_map(|line| &line.points);
            let (end, top) = points.fold((1.0, 1.0), |(x, y), at| (at.0.max(x), at.1.max(y)));
            area.draw_text(part.title, &bold(17), (16, 14))?;
            let mut chart = ChartBuilder::on(area);
            chart.margin_top(80).margin_right(22).x_label_area_size(28).y_label_area_size(50);
            let mut chart = chart.build_cartesian_2d(0.0..end, 0.0..1.05 * top)?;
            let whole = |number: &f64| format!("{number:.0}");
            let mut mesh = chart.configure_mesh();
            mesh.disable_x_mesh().max_light_lines(0).bold_line_style(GRID).label_style(plain(15));
            mesh.x_label_formatter(&whole).y_label_formatter(&whole).y_labels(6).draw()?;
            for ((line, colour), y) in part.lines.iter().zip([COLOURS[0], COLOURS[3]]).zip([44, 62])
            {
                chart.draw_series(LineSeries::new(line.points.clone(), colour.stroke_width(2)))?;
                area.draw(&PathElement::new([(16, y), (32, y)], colour.stroke_width(4)))?;
                area.draw_text(line.name, &plain(16), (38, y - 5))?;
            }
        }
        root.present()?;
    }
    Ok(svg)
}
