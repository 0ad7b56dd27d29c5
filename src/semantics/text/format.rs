//! The string formats that Kubernetes knows, each as lax or as strict as it is there.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    sync::LazyLock,
};

use jiff::civil::Date;
use regex::Regex;

use super::uri::Uri;

macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("a constant pattern"));
        &*REGEX
    }};
}

/// The test for a format. Kubernetes ignores formats that it does not know.
pub(crate) fn checker(name: &str) -> Option<fn(&str) -> bool> {
    Some(match name.replace('-', "").as_str() {
        "bsonobjectid" => |text| text.len() == 24 && is_hex(text),
        "byte" => is_base64,
        "cidr" => is_cidr,
        "creditcard" => is_credit_card,
        "date" => |text| date(text).is_some(),
        "datetime" => is_date_time,
        "duration" => |text| duration(text).is_some(),
        "email" => is_email,
        "hexcolor" => |text| regex!("^#?([0-9a-fA-F]{3}){1,2}$").is_match(text),
        "hostname" => is_hostname,
        "ipv4" => |text| text.contains('.') && address_bits(text).is_some(),
        "ipv6" => |text| text.parse::<Ipv6Addr>().is_ok(),
        "isbn" => |text| is_isbn10(text) || is_isbn13(text),
        "isbn10" => is_isbn10,
        "isbn13" => is_isbn13,

        "mac" => is_mac,
        "password" => |_| true,
        "rgbcolor" => is_rgb_color,
        "ssn" => |text| regex!("^[0-9]{3}[- ][0-9]{2}[- ][0-9]{4}$").is_match(text),
        "uri" => |text| Uri::parse(text).is_some(),
        "uuid" => |text| uuid(text).is_some(),
        "uuid3" => |text| matches!(uuid(text), Some((b'3', _))),
        "uuid4" => |text| matches!(uuid(text), Some((b'4', b'8' | b'9' | b'a' | b'b'))),
        "uuid5" => |text| matches!(uuid(text), Some((b'5', b'8' | b'9' | b'a' | b'b'))),
        _ => return None,
    })
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|c| c.is_ascii_hexdigit())
}

fn number(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

fn is_base64(text: &str) -> bool {
    let data = text.trim_end_matches('=');
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && text.len() - data.len() <= 2
        && data
            .bytes()
            .all(|c| c.is_ascii_alphanumeric() || c == b'+' || c == b'/')
}

/// The width of an address, which may have leading zeros.
fn address_bits(text: &str) -> Option<u32> {
    let mut groups = text.split(':').map(|group| {
        if group.contains('.') {
            let octets = group
                .split('.')
                .map(|octet| Some(number(octet)?.to_string()));
            Some(octets.collect::<Option<Vec<_>>>()?.join("."))
        } else {
            Some(
                group[group.len() - group.trim_start_matches('0').len().max(1).min(group.len())..]
                    .to_owned(),
            )
        }
    });
    if text.contains(':') {
        groups
            .collect::<Option<Vec<_>>>()?
            .join(":")
            .parse::<Ipv6Addr>()
            .ok()
            .map(|_| 128)
    } else {
        groups.next()??.parse::<Ipv4Addr>().ok().map(|_| 32)
    }
}

fn is_cidr(text: &str) -> bool {
    let parts = text
        .split_once('/')
        .and_then(|(address, prefix)| address_bits(address).zip(number(prefix)));
    parts.is_some_and(|(bits, prefix)| prefix <= bits)
}

fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)]
        .into_iter()
        .any(|(separator, width)| {
            text.split(separator)
                .all(|group| group.len() == width && is_hex(group))
                && matches!(text.split(separator).count() * width, 12 | 16 | 40)
        })
}

/// A UUID's version and variant digits. Its hyphens are optional.
fn uuid(text: &str) -> Option<(u8, u8)> {
    let mut rest = text;
    let mut leading = [0; 5];
    for (index, width) in [8, 4, 4, 4, 12].into_iter().enumerate() {
        let unhyphenated = rest.strip_prefix('-').filter(|_| index > 0).unwrap_or(rest);
        let (group, after) = unhyphenated
            .split_at_checked(width)
            .filter(|(group, _)| is_hex(group))?;
        (leading[index], rest) = (group.as_bytes()[0].to_ascii_lowercase(), after);
    }
    rest.is_empty().then_some((leading[2], leading[3]))
}

fn is_hostname(text: &str) -> bool {
    let single = regex!(r"^[0-9\pS\pL]-?[0-9\pS\pL]*$");
    let dotted = regex!(r"^([0-9\pS\pL]([-0-9\pS\pL]*[0-9\pS\pL])?\.)+\pL{2,}$");
    text.len() <= 255
        && text.split('.').all(|label| label.len() <= 63)
        && (single.is_match(text) || dotted.is_match(text))
}

/// An RFC 5322 mailbox: `a@b`, `a@b (Name)` or `Name <a@b>`.
fn is_email(text: &str) -> bool {
    regex!(&{
        let atom = r#"[^\x00-\x20\x7f()<>\[\]:;@\\,".]+"#;
        let quoted = r#""([^\x00-\x08\x0a-\x1f\x7f"\\]|\\[^\x00-\x08\x0a-\x1f\x7f])+""#;
        let dotted = format!(r"{atom}(\.{atom})*");
        let address = format!(r"[ \t]*({dotted}|{quoted})@[ \t]*({dotted}|\[[0-9a-fA-F:.]+\])");
        let mailbox = format!(r#"({address}|({atom}|{quoted}|""|[. \t]|\([^()]*\))*<{address}>)"#);
        format!(r"^({mailbox}|({atom}|[ \t])+:{mailbox}[ \t]*;)([ \t]|\([^()]*\))*$")
    })
    .is_match(text)
}

fn is_rgb_color(text: &str) -> bool {
    let is_channel = |channel: &str| {
        channel
            .parse::<u8>()
            .is_ok_and(|value| value.to_string() == channel)
    };
    let channels = text
        .strip_prefix("rgb(")
        .and_then(|text| text.strip_suffix(')'));
    channels.is_some_and(|all| {
        all.split(',').count() == 3 && all.split(',').map(str::trim_ascii).all(is_channel)
    })
}

fn isbn_digits(text: &str) -> Vec<u32> {
    let marks = text
        .chars()
        .filter(|c| *c != '-' && !c.is_ascii_whitespace());
    let digit = |(index, c): (usize, char)| {
        if (index, c) == (9, 'X') {
            Some(10)
        } else {
            c.to_digit(10)
        }
    };
    marks
        .enumerate()
        .map(digit)
        .collect::<Option<_>>()
        .unwrap_or_default()
}

fn is_isbn10(text: &str) -> bool {
    let digits = isbn_digits(text);
    digits.len() == 10
        && digits
            .iter()
            .zip(1..)
            .map(|(digit, weight)| digit * weight)
            .sum::<u32>()
            % 11
            == 0
}

fn is_isbn13(text: &str) -> bool {
    let digits = isbn_digits(text);
    let weighted = digits
        .iter()
        .zip([1, 3].iter().cycle())
        .map(|(digit, weight)| digit * weight);
    digits.len() == 13 && digits[9] < 10 && weighted.sum::<u32>() % 10 == 0
}

fn is_credit_card(text: &str) -> bool {
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    let prefixes: &[&str] = match digits.len() {
        13 => &["4"],
        14 => &["300", "301", "302", "303", "304", "305", "36", "38"],
        15 => &["34", "37", "2131", "1800"],
        16 => &["4", "51", "52", "53", "54", "55", "6011", "65", "35"],
        _ => &[],
    };
    let weighted = digits
        .bytes()
        .rev()
        .zip([1, 2].iter().cycle())
        .map(|(c, weight)| u32::from(c - b'0') * weight);
    prefixes.iter().any(|prefix| digits.starts_with(prefix))
        && weighted.map(|n| n / 10 + n % 10).sum::<u32>() % 10 == 0
}

/// `2006-01-02`.
pub(crate) fn date(text: &str) -> Option<Date> {
    let is_shaped = text.len() == 10
        && text
            .bytes()
            .enumerate()
            .all(|(at, c)| (c == b'-') == (at == 4 || at == 7));
    text.parse().ok().filter(|_| is_shaped)
}

fn is_date_time(text: &str) -> bool {
    let mut parts = text.split(['T', 't']);
    let clock =
        regex!(r"^([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](.[0-9]+)?([zZ]|[+-][0-9]{2}:[0-9]{2})$");
    parts.next().and_then(date).is_some() && parts.next().is_some_and(|time| clock.is_match(time))
}

/// The nanoseconds in a duration as Go writes it: `-1h30.5m`.
pub(crate) fn go_duration(text: &str) -> Option<i64> {
    let (sign, size) = text
        .strip_prefix('-')
        .filter(|size| !size.starts_with('+'))
        .map_or((1, text), |size| (-1, size));
    crate::base::duration::parse(size)
        .ok()
        .map(|size| sign * size.as_nanos() as i64)
}

const SECOND: i64 = 1_000_000_000;

/// The nanoseconds in a `format: duration` string, which is Go's or anything with counts and units in it: `3 days`.
pub(crate) fn duration(text: &str) -> Option<i64> {
    const UNITS: [(&[&str], &str, i64); 8] = [
        (&["ns"], "nano", 1),
        (&["us", "µs"], "micro", 1_000),
        (&["ms"], "milli", 1_000_000),
        (&["s"], "sec", SECOND),
        (&["m"], "min", 60 * SECOND),
        (&["h", "hr"], "hour", 3600 * SECOND),
        (&["d"], "day", 86_400 * SECOND),
        (&["w", "wk"], "week", 604_800 * SECOND),
    ];
    go_duration(text).or_else(|| {
        let mut total = None;
        for term in regex!(r"([0-9]+)[\t\n\f\r ]*([A-Za-zµ]+)").captures_iter(text) {
            let (count, word) = (term[1].parse::<i64>().ok()?, term[2].to_ascii_lowercase());
            if let Some((.., unit)) = UNITS
                .iter()
                .find(|(short, stem, _)| short.contains(&&*word) || word.starts_with(stem))
            {
                total = Some(count.wrapping_mul(*unit).wrapping_add(total.unwrap_or(0)));
            }
        }
        total
    })
}
