//! Durations as Go writes them, and ages as kubectl shows them.

use std::{sync::LazyLock, time::Duration};

use regex::Regex;

use crate::base::error::ServerError;

/// Reads `0`, `300ms`, `1.5h` or `2h45m`. Negative durations are refused.
///
/// It suits a flag: `#[arg(long, value_parser = kube_delegate::parse_duration)]`.
///
/// ```
/// assert_eq!(kube_delegate::parse_duration("1m30s")?.as_secs(), 90);
/// # Ok::<(), kube_delegate::ServerError>(())
/// ```
pub fn parse(text: &str) -> Result<Duration, ServerError> {
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    // kube also takes an empty text, several signs, and a bare 0 after a unit. Go does not.
    let is_well_formed = unsigned == "0"
        || (!unsigned.starts_with(['+', '-']) && unsigned.ends_with(['h', 'm', 's']));
    let parsed = unsigned
        .parse::<kube::core::Duration>()
        .ok()
        .map(Duration::from);
    parsed
        .filter(|duration| is_well_formed && duration.as_nanos() <= i64::MAX as u128)
        .ok_or_else(|| {
            ServerError::new(format!(
                "{text:?} is not a duration such as 500ms, 10s or 1h30m"
            ))
        })
}

/// Reads `90m`, `2d3h` or `1y`. A day is 24 hours, and a year 365 days.
pub(crate) fn parse_age(text: &str) -> Option<Duration> {
    static PART: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([0-9]+(?:\.[0-9]+)?)(ms|[smhdwy])").expect("it is a regular expression")
    });
    let (mut rest, mut seconds) = (text, None);
    while !rest.is_empty() {
        let (part, [count, unit]) = PART.captures(rest)?.extract();
        let unit = match unit {
            "ms" => 0.001,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            "d" => 86_400.0,
            "w" => 7.0 * 86_400.0,
            _ => 365.0 * 86_400.0,
        };
        *seconds.get_or_insert(0.0) += count.parse::<f64>().ok()? * unit;
        rest = &rest[part.len()..];
    }
    seconds.map(|seconds| Duration::from_micros((seconds * 1e6) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNITS: [(&str, u128); 8] = [
        ("ns", 1),
        ("us", 1_000),
        ("µs", 1_000),
        ("μs", 1_000),
        ("ms", 1_000_000),
        ("s", 1_000_000_000),
        ("m", 60_000_000_000),
        ("h", 3_600_000_000_000),
    ];

    #[test]
    fn reads_go_syntax() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("+10s", 10_000),
            (".5s", 500),
            ("1.5h30m", 7_200_000),
        ] {
            assert_eq!(
                parse(text).unwrap(),
                Duration::from_millis(millis),
                "{text}"
            );
        }
        for text in [
            "",
            "10",
            "s",
            ".s",
            "-1s",
            "1d",
            "1 s",
            "1.2.3s",
            "1s5",
            "1s0",
            "++1s",
            "9999999999h",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn terms_add_up_and_noise_never_panics() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let terms: Vec<_> = (0..rng.usize(1..4))
                .map(|_| (rng.u128(..9999), UNITS[rng.usize(..8)]))
                .collect();
            let text: String = terms
                .iter()
                .map(|(count, (unit, _))| format!("{count}{unit}"))
                .collect();
            assert_eq!(
                parse(&text).unwrap().as_nanos(),
                terms
                    .iter()
                    .map(|(count, (_, scale))| count * scale)
                    .sum::<u128>()
            );
            let noise: String = (0..rng.usize(..50))
                .map(|_| rng.choice(['9', '9', '.', 'h', 'µ', 's']).unwrap())
                .collect();
            assert!(parse(&noise).is_err() || noise.ends_with(['h', 's']));
        }
    }
}
