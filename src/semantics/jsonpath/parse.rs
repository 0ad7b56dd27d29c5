use std::str::FromStr;

use serde_json::Value;

use super::{JsonPath, Operator, Step};

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut steps, mut rest) = (Vec::new(), text);
        while let Some(first) = rest.chars().next() {
            let after = &rest[first.len_utf8()..];
            rest = match first {
                ' ' | '@' | '$' => after,
                // Kubernetes wraps the path in braces, and a column shows only what the first pair finds.
                '}' => break,
                '.' if after.starts_with('.') => {
                    if steps.last() == Some(&Step::Descendants) {
                        return Err("invalid multiple recursive descent".into());
                    }
                    steps.push(Step::Descendants);
                    let named = after[1..].starts_with(|c: char| c == '_' || c.is_alphanumeric());
                    if named {
                        field(&after[1..], &mut steps)
                    } else {
                        &after[1..]
                    }
                }
                '.' => field(after, &mut steps),
                '[' if after.starts_with("?(") => filter(&after[2..], &mut steps)?,
                '[' => {
                    let (inside, after) = after.split_once(']').ok_or("unterminated array")?;
                    steps.extend(subscript(inside)?.0);
                    after
                }
                '"' | '\'' => {
                    let (inside, after) = quoted(after, first)?;
                    steps.push(Step::Literal(unescape(inside)?.into()));
                    after
                }
                _ => {
                    let (word, after) = rest.split_at(rest.find(ends_word).unwrap_or(rest.len()));
                    let named = word.starts_with(|c: char| c == '_' || c.is_alphabetic());
                    let step = literal(word)
                        .map(Step::Literal)
                        .or(named.then_some(Step::Unknown));
                    steps.push(step.ok_or_else(|| format!("cannot understand {rest:?}"))?);
                    after
                }
            };
        }
        Ok(Self(steps))
    }
}

fn ends_word(c: char) -> bool {
    " \t\r\n,[]$@{}".contains(c)
}

/// A backslash takes the meaning from the character after it.
fn find_unescaped(text: &str, wanted: impl Fn(char) -> bool) -> Option<usize> {
    let mut escaped = false;
    text.find(|c| {
        let found = !escaped && wanted(c);
        escaped = !escaped && c == '\\';
        found
    })
}

/// Each of these parsers starts just after its opening mark, and returns the text that it leaves.
fn field<'a>(text: &'a str, steps: &mut Vec<Step>) -> &'a str {
    let (name, rest) =
        text.split_at(find_unescaped(text, |c| c == '.' || ends_word(c)).unwrap_or(text.len()));
    steps.push(if name == "*" {
        Step::Children
    } else {
        Step::Field(name.replace('\\', ""))
    });
    rest
}

fn filter<'a>(text: &'a str, steps: &mut Vec<Step>) -> Result<&'a str, String> {
    let mut rest = text;
    let rest = loop {
        let (mark, after) = rest
            .split_at(rest.find([')', '"', '\'']).ok_or("unterminated filter")?)
            .1
            .split_at(1);
        match mark.chars().next() {
            Some(quote @ ('"' | '\'')) => rest = quoted(after, quote)?.1,
            _ => break after,
        }
    };
    let condition = &text[..text.len() - rest.len() - 1];
    let is_operator = |c| matches!(c, '!' | '<' | '>' | '=');
    steps.push(match condition.find(is_operator) {
        None => Step::Filter(condition.parse()?, None),
        Some(at) => {
            let right = condition[at..].trim_start_matches(is_operator);
            let operator = match &condition[at..condition.len() - right.len()] {
                "==" => Operator::Equal,
                "!=" => Operator::NotEqual,
                "<" => Operator::Less,
                "<=" => Operator::LessOrEqual,
                ">" => Operator::Greater,
                ">=" => Operator::GreaterOrEqual,
                _ => Operator::Unknown,
            };
            Step::Filter(condition[..at].parse()?, Some((operator, right.parse()?)))
        }
    });
    rest.strip_prefix(']')
        .ok_or_else(|| "unclosed array expect ]".into())
}

/// What stands between square brackets.
fn subscript(text: &str) -> Result<JsonPath, String> {
    if text.contains(',') {
        let paths = text
            .split(',')
            .map(|part| subscript(part.trim_matches(' ')))
            .collect::<Result<_, _>>()?;
        return Ok(JsonPath(vec![Step::Union(paths)]));
    }
    // The quotes protect nothing: a dot in the name still needs its backslash.
    if let Some(name) = text
        .strip_prefix('\'')
        .and_then(|text| text.strip_suffix('\''))
    {
        return format!(".{name}").parse();
    }
    let invalid = || format!("invalid array index {text}");
    let bound = |part: &str| {
        (!part.is_empty())
            .then(|| part.parse().map_err(|_| invalid()))
            .transpose()
    };
    let bounds: Vec<_> = if text == "*" { ":" } else { text }
        .split(':')
        .map(bound)
        .collect::<Result<_, _>>()?;
    Ok(JsonPath(vec![match bounds[..] {
        [index] => Step::Index(index.unwrap_or(0)),
        [start, end] => Step::Slice {
            start,
            end,
            stride: None,
        },
        [start, end, stride] => Step::Slice { start, end, stride },
        _ => return Err(invalid()),
    }]))
}

fn quoted(text: &str, quote: char) -> Result<(&str, &str), String> {
    let end = find_unescaped(text, |c| c == quote).ok_or("unterminated quoted string")?;
    Ok((&text[..end], &text[end + 1..]))
}

fn unescape(text: &str) -> Result<String, String> {
    let json = text
        .replace("\\'", "'")
        .replace("\\\"", "\"")
        .replace('"', "\\\"");
    serde_json::from_str(&format!("\"{json}\"")).map_err(|_| format!("invalid escape in {text:?}"))
}

fn literal(word: &str) -> Option<Value> {
    let float = || {
        word.parse::<f64>()
            .ok()
            .filter(|float| float.is_finite())
            .map(Value::from)
    };
    word.parse::<bool>()
        .map(Value::from)
        .or_else(|_| word.parse::<i64>().map(Value::from))
        .ok()
        .or_else(float)
}
