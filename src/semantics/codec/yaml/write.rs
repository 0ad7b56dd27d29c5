//! Block-style YAML that means the same in versions 1.1 and 1.2.

use serde_json::Value;

use super::scalar::Scalar;

/// YAML finds the colon of a key only this near its start.
const MAX_SIMPLE_KEY_BYTES: usize = 1000;

/// One document, laid out as kubectl prints it.
pub(crate) fn to_string(value: &Value) -> String {
    let mut out = String::new();
    write(value, 0, &mut out);
    out
}

/// JSON as one line of YAML, which it is once the characters that only JSON allows in a string are escaped.
pub(crate) fn from_json(json: &[u8]) -> String {
    let mut out = String::with_capacity(json.len());
    for c in String::from_utf8_lossy(json).chars() {
        // A bare tab or line break can only be between tokens.
        write_char(if c.is_ascii_whitespace() { ' ' } else { c }, &mut out);
    }
    out + "\n"
}

/// Writes whole lines, the first of which is already indented.
fn write(value: &Value, indent: usize, out: &mut String) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (n, (key, value)) in fields.iter().enumerate() {
                pad(if n == 0 { 0 } else { indent }, out);
                write_key(key, indent, out);
                let nested = match value {
                    Value::Object(fields) if !fields.is_empty() => Some(indent + 2),
                    Value::Array(items) if !items.is_empty() => Some(indent),
                    _ => None,
                };
                out.push(if nested.is_some() { '\n' } else { ' ' });
                pad(nested.unwrap_or(0), out);
                write(value, nested.unwrap_or(indent + 2), out);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (n, item) in items.iter().enumerate() {
                pad(if n == 0 { 0 } else { indent }, out);
                out.push_str("- ");
                write(item, indent + 2, out);
            }
        }
        Value::String(text) if indent > 0 && fits_literal(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                pad(if line.is_empty() { 0 } else { indent }, out);
                out.extend([line, "\n"]);
            }
        }
        Value::String(text) => {
            write_text(text, out);
            out.push('\n');
        }
        _ => out.extend([&value.to_string(), "\n"]),
    }
}

fn pad(width: usize, out: &mut String) {
    out.extend(std::iter::repeat_n(' ', width));
}

fn write_key(key: &str, indent: usize, out: &mut String) {
    let start = out.len();
    write_text(key, out);
    if out.len() - start > MAX_SIMPLE_KEY_BYTES {
        out.insert_str(start, "? ");
        out.push('\n');
        pad(indent, out);
    }
    out.push(':');
}

fn write_text(text: &str, out: &mut String) {
    if fits_plain(text) {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            _ => write_char(c, out),
        }
    }
    out.push('"');
}

fn write_char(c: char, out: &mut String) {
    if is_printable(c) {
        out.push(c);
    } else {
        out.push_str(&format!("\\u{:04X}", u32::from(c)));
    }
}

fn fits_plain(text: &str) -> bool {
    // Other readers take some of these for dates or for numbers in base 60.
    let numeric = text.starts_with(|c: char| c.is_ascii_digit())
        && text
            .bytes()
            .all(|c| c.is_ascii_digit() || b"-+:._ eETtZ".contains(&c));
    (text == "."
        || text.starts_with(|c: char| c.is_alphanumeric() || matches!(c, '/' | '_' | '$' | '(')))
        && !numeric
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && text.chars().all(is_printable)
        && Scalar::plain(text).is_none()
}

/// Several lines that need neither an indentation nor a keep indicator.
fn fits_literal(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text
            .split('\n')
            .all(|line| !line.ends_with(' ') && line.chars().all(is_printable))
}

/// YAML 1.1 also breaks lines at U+0085, U+2028 and U+2029.
fn is_printable(c: char) -> bool {
    !c.is_control()
        && !matches!(
            c,
            '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}'
        )
}
