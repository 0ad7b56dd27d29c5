//! Markdown tables, and the numbers in them.

use crate::rounds::Row;

pub(crate) fn print(headings: &[&str], lines: impl IntoIterator<Item = Vec<String>>) {
    println!(
        "\n| {} |\n|---|{}",
        headings.join(" | "),
        "--:|".repeat(headings.len() - 1)
    );
    for line in lines {
        println!("| {} |", line.join(" | "));
    }
}

/// For rows of two sides.
pub(crate) fn print_pairs(headings: &[&str], rows: &[Row], show: fn(f64) -> String) {
    let line = |row: &Row| [vec![row.name.clone()], pair(row, show)].concat();
    print(headings, rows.iter().map(line));
    print_worst_spread(rows);
}

/// Each side, and the ratio of the second to the first.
pub(crate) fn pair(row: &Row, show: fn(f64) -> String) -> Vec<String> {
    vec![
        show(row.median(0)),
        show(row.median(1)),
        figure(row.ratio(1, 0)),
    ]
}

pub(crate) fn print_worst_spread<'a>(rows: impl IntoIterator<Item = &'a Row>) {
    let worst = rows
        .into_iter()
        .flat_map(|row| row.spreads().map(move |spread| (&row.name, spread)))
        .filter(|(_, spread)| spread.all > 1.0)
        .max_by(|(_, one), (_, other)| one.middle.total_cmp(&other.middle));
    if let Some((name, spread)) = worst {
        println!(
            "\nWorst spread of the rounds' ratios: {}× between the quartiles and {}× in all, for \"{name}\".",
            figure(spread.middle),
            figure(spread.all)
        );
    }
}

/// Three significant digits, or the whole number.
pub(crate) fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 2.0) as usize;
    format!("{value:.decimals$}")
}

/// Microseconds, in the unit that suits them.
pub(crate) fn time(micros: f64) -> String {
    match micros {
        ..1e3 => format!("{} µs", figure(micros)),
        1e3..1e6 => format!("{} ms", figure(micros / 1e3)),
        _ => format!("{} s", figure(micros / 1e6)),
    }
}

/// With commas between the thousands.
pub(crate) fn count(n: u64) -> String {
    match n {
        ..1000 => n.to_string(),
        _ => format!("{},{:03}", count(n / 1000), n % 1000),
    }
}
