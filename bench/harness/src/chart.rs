//! Draws the ratios that have a target as a bar chart in SVG.

use std::fmt::Write;

use crate::rows::Row;

const MET: &str = "#0b7285";
const MISSED: &str = "#e8590c";
/// Where the bars start.
const LEFT: f64 = 440.0;
const LONGEST_BAR: f64 = 380.0;
const ROW_HEIGHT: usize = 26;
const TOP: usize = 44;

/// Returns the chart's SVG. The bars have one scale, which starts at zero.
pub fn draw(rows: &[Row]) -> String {
    let bars: Vec<_> = rows.iter().filter_map(|row| Some((&row.label, row.ratio()?.max(0.0), row.target?))).collect();
    let unit = LONGEST_BAR / bars.iter().fold(1.0, |longest: f64, &(_, ratio, target)| longest.max(ratio).max(target));
    let height = TOP + bars.len() * ROW_HEIGHT + 10;
    let one = LEFT + unit;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 {height}" font-family="sans-serif" font-size="13" fill="#212529">
<title>Oarlock over controller-runtime: ratios of medians, where less is better</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="24" fill="#495057">Less is better. A black mark is the target; an orange bar misses it.</text>
<text x="{one:.1}" y="24" text-anchor="middle" fill="#495057">equal</text>
<path d="M{one:.1} 32V{height}" stroke="#adb5bd"/>
"##
    );
    for (place, (label, ratio, target)) in bars.into_iter().enumerate() {
        let label = label.rsplit_once(", ").map_or(&**label, |(without_unit, _)| without_unit);
        let colour = if ratio > target { MISSED } else { MET };
        let _ = writeln!(
            svg,
            r##"<g transform="translate({LEFT} {})"><text x="-10" y="13" text-anchor="end">{label}</text>
<rect width="{:.1}" height="17" fill="{colour}"/><path d="M{:.1} -2v21" stroke="#000" stroke-width="2"/>
<text x="{:.1}" y="13">{ratio:.2}</text></g>"##,
            TOP + place * ROW_HEIGHT,
            ratio * unit,
            target * unit,
            ratio.max(target) * unit + 6.0,
        );
    }
    svg + "</svg>\n"
}
