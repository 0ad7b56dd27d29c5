//! A bar chart as SVG, on a logarithmic scale.

use std::fmt::Write;

use crate::table::figure;

const LEFT: f64 = 250.0;
const DECADE: f64 = 140.0;
const ROW: usize = 26;

pub(crate) fn bars(title: &str, ratios: &[(&str, f64)]) -> String {
    let bottom = 44 + ROW * ratios.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='740' height='{}' font-family='sans-serif' font-size='13' fill='#222'>\n\
         <title>{title}</title><rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='12' y='24' font-size='15' font-weight='bold'>{title}</text>\n",
        bottom + 28
    );
    for decade in 0..4u32 {
        let (x, label) = (LEFT + DECADE * f64::from(decade), 10u32.pow(decade));
        let _ = writeln!(
            svg,
            "<path d='M{x} 38V{bottom}' stroke='#ddd'/><text x='{x}' y='{}' text-anchor='middle'>{label}×</text>",
            bottom + 16
        );
    }
    for (n, (name, ratio)) in ratios.iter().enumerate() {
        let (y, width) = (44 + ROW * n, (ratio.log10() * DECADE).max(1.0).round());
        let name = name.rsplit_once(", ").map_or(*name, |(name, _unit)| name);
        let _ = writeln!(
            svg,
            "<text x='{}' y='{text}' text-anchor='end'>{name}</text><rect x='{LEFT}' y='{y}' width='{width}' height='18' fill='#326ce5'/>\
             <text x='{}' y='{text}'>{}×</text>",
            LEFT - 8.0,
            LEFT + width + 6.0,
            figure(*ratio),
            text = y + 14,
        );
    }
    svg + "</svg>\n"
}
