//! A panel of bars for each figure in which we meet other proxies.

use crate::figure::{Figure, rounded};

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 440;
const PANEL_HEIGHT: usize = 132;
const MARGIN: usize = 20;
const LABEL_WIDTH: usize = 80;
const LONGEST_BAR: f64 = 270.0;
const BAR_PITCH: usize = 24;

pub fn draw(figures: &[Figure]) -> String {
    let contests: Vec<_> = figures
        .iter()
        .filter(|figure| figure.readings.len() > 2)
        .collect();
    let width = COLUMNS * PANEL_WIDTH + MARGIN;
    let height = contests.len().div_ceil(COLUMNS) * PANEL_HEIGHT + MARGIN;
    let panels: String = contests.into_iter().enumerate().map(panel).collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>mcpfence beside other proxies</title>
<rect width="100%" height="100%" fill="#fff"/>
{panels}</svg>
"##
    )
}

fn panel((index, figure): (usize, &Figure)) -> String {
    let left = MARGIN + index % COLUMNS * PANEL_WIDTH;
    let top = MARGIN + index / COLUMNS * PANEL_HEIGHT;
    let (title, unit) = (&figure.title, &figure.unit);
    let better = if unit.ends_with("/s") { "more" } else { "less" };
    let proxies = || {
        figure
            .readings
            .iter()
            .filter(|reading| reading.who != "direct")
    };
    let largest = proxies().map(|reading| reading.median).fold(0.0, f64::max);

    let mut svg = format!(
        r##"<g transform="translate({left} {top})">
<text y="12" font-weight="bold">{title}</text>
<text y="29" font-size="11" fill="#59636e">median, {unit}; {better} is better</text>
"##
    );
    for (row, reading) in proxies().enumerate() {
        let (bar_top, baseline) = (38 + row * BAR_PITCH, 51 + row * BAR_PITCH);
        let length = (reading.median / largest * LONGEST_BAR).max(1.0) as usize;
        let colour = if row == 0 { "#0969da" } else { "#afb8c1" };
        let (who, value, end) = (
            &reading.who,
            rounded(reading.median),
            LABEL_WIDTH + length + 6,
        );
        svg += &format!(
            r#"<text y="{baseline}">{who}</text><rect x="{LABEL_WIDTH}" y="{bar_top}" width="{length}" height="18" fill="{colour}"/><text x="{end}" y="{baseline}">{value}</text>
"#
        );
    }
    svg + "</g>\n"
}
