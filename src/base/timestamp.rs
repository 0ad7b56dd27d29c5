//! Times as Kubernetes reads and writes them.

use std::borrow::Cow;

use jiff::{Timestamp, civil::DateTime, fmt::temporal::Pieces, tz::Offset};

pub(crate) const UNIX_EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// What Go calls no time at all: the first second of the year 1.
pub(crate) const ZERO_SECOND: i64 = -62_135_596_800;

/// RFC 3339 only, where jiff would take much of ISO 8601. The result is in UTC. It is no `Timestamp`,
/// whose range ends before 9999-12-31, the usual way to say "never".
pub(crate) fn parse(text: &str) -> Option<DateTime> {
    let strict = match text.as_bytes() {
        [
            _,
            _,
            _,
            _,
            b'-',
            _,
            _,
            b'-',
            _,
            _,
            b'T',
            _,
            _,
            b':',
            _,
            _,
            b':',
            b'0'..=b'5',
            rest @ ..,
        ] => {
            matches!(rest, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _])
        }
        _ => false,
    };
    // Go drops digits past the nanoseconds, and jiff refuses them.
    let bytes = text.as_bytes();
    let digits = bytes
        .iter()
        .skip(20)
        .take_while(|c| c.is_ascii_digit())
        .count();
    let short = if digits > 9 {
        Cow::Owned([&bytes[..29], &bytes[20 + digits..]].concat())
    } else {
        Cow::Borrowed(bytes)
    };
    let pieces = Pieces::parse(&short).ok().filter(|_| strict)?;
    let ahead = pieces.to_numeric_offset()?.duration_since(Offset::UTC);
    pieces
        .date()
        .to_datetime(pieces.time()?)
        .checked_sub(ahead)
        .ok()
}

/// In UTC and whole seconds.
pub(crate) fn format(time: DateTime) -> String {
    format!("{time:.0}Z")
}

pub(crate) fn now() -> String {
    format(Offset::UTC.to_datetime(Timestamp::now()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rfc_3339_is_read() {
        for text in [
            "1969-12-31T23:59:58Z",
            "1969-12-31T23:59:58.9Z",
            "1970-01-01T00:59:58+01:00",
        ] {
            assert_eq!(
                parse(text).map(format).as_deref(),
                Some("1969-12-31T23:59:58Z"),
                "{text}"
            );
        }
        for text in [
            "2024-01-01 00:00:00Z",
            "2024-01-01T00:00Z",
            "2024-01-01T00:00:60Z",
            "2024-01-01T00:00:00+01:00:00",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
