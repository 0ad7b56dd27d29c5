//! A program's own metrics, which follow the server's on `/metrics`.
//!
//! They arrive as text, so that any metrics crate can supply them. They leave in Prometheus' text format,
//! which every scraper reads: <https://prometheus.io/docs/instrumenting/exposition_formats/>

use std::{
    collections::HashMap,
    fmt::Write,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use crate::base::error::{BoxError, chain};

type Source = Arc<dyn Fn() -> Result<String, BoxError> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct OwnMetrics(Vec<Source>);

impl OwnMetrics {
    pub(crate) fn add(
        &mut self,
        source: impl Fn() -> Result<String, BoxError> + Send + Sync + 'static,
    ) {
        self.0.push(Arc::new(source));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A source that fails is left out, so that it does not take the server's metrics with it.
    pub(super) fn append_to(&self, out: &mut String) {
        for source in &self.0 {
            match catch_unwind(AssertUnwindSafe(|| source()))
                .unwrap_or_else(|_| Err("it panicked".into()))
            {
                Ok(text) if text.trim_end().ends_with("# EOF") => from_open_metrics(&text, out),
                Ok(text) => out.extend(text.lines().flat_map(|line| [line, "\n"])),
                Err(error) => tracing::warn!(
                    error = chain(&*error),
                    "the program's own metrics are left out"
                ),
            }
        }
    }
}

/// OpenMetrics names a family without its suffix, and has types, units and exemplars that the older format lacks.
fn from_open_metrics(text: &str, out: &mut String) {
    let types: HashMap<_, _> = text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '))
        .collect();
    for line in text.lines() {
        let Some(comment) = line.strip_prefix("# ") else {
            out.extend([without_exemplar(line), "\n"]);
            continue;
        };
        let mut words = comment.splitn(3, ' ');
        let keyword = words.next().unwrap_or_default();
        let family = words.next().unwrap_or_default();
        let (suffix, older_type) = match types.get(family).copied().unwrap_or_default() {
            "counter" => ("_total", "counter"),
            "info" => ("_info", "gauge"),
            "stateset" => ("", "gauge"),
            same @ ("gauge" | "histogram" | "summary") => ("", same),
            _ => ("", "untyped"),
        };
        // Writing to a String cannot fail.
        let _ = match keyword {
            "HELP" => writeln!(
                out,
                "# HELP {family}{suffix} {}",
                words.next().unwrap_or_default()
            ),
            "TYPE" => writeln!(out, "# TYPE {family}{suffix} {older_type}"),
            _ => Ok(()),
        };
    }
}

/// An exemplar begins at the first `#` that is not inside a label's value.
fn without_exemplar(sample: &str) -> &str {
    let mut quoted = false;
    let mut characters = sample.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '"' => quoted = !quoted,
            '#' if !quoted => return sample[..at].trim_end(),
            _ => {}
        }
    }
    sample
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_format_comes_out_as_the_older_one_and_a_failure_is_left_out() {
        let mut own = OwnMetrics::default();
        own.add(|| Ok("# TYPE plain_total counter\r\nplain_total 1".into()));
        own.add(|| Err("no answer".into()));
        own.add(|| panic!("no answer"));
        own.add(|| {
            let head = "# HELP work_seconds Time spent.\n# TYPE work_seconds counter\n# UNIT work_seconds seconds\n";
            Ok(format!("{head}work_seconds_total 2 # {{trace=\"a\"}} 1\n# EOF\n"))
        });
        let mut out = String::new();
        own.append_to(&mut out);
        let expected = [
            "# TYPE plain_total counter",
            "plain_total 1",
            "# HELP work_seconds_total Time spent.",
            "# TYPE work_seconds_total counter",
            "work_seconds_total 2\n",
        ];
        assert_eq!(out, expected.join("\n"));
    }

    #[test]
    fn no_label_value_is_taken_for_an_exemplar() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "é", " ", "#", "{", "}", r#"\""#, r"\\", r"\n"];
        for _ in 0..2_000 {
            let value: String = (0..random.usize(..8))
                .filter_map(|_| random.choice(pieces))
                .collect();
            let sample = format!("m{{label=\"{value}\"}} 1");
            assert_eq!(without_exemplar(&sample), sample);
            assert_eq!(
                without_exemplar(&format!("{sample} # {{trace=\"{value}\"}} 2")),
                sample
            );
        }
    }
}
