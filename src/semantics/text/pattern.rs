//! Go's regular expressions, respelled for the `regex` crate where the two disagree.

use std::fmt::Write;

use regex::{Regex, RegexBuilder};

const MAX_REPEAT: u32 = 1000;

#[derive(Debug)]
pub(crate) struct Pattern {
    pub source: String,
    pub regex: Regex,
}

impl Pattern {
    /// For a pattern in a CRD or a policy: room for whatever Go accepts in practice.
    pub(crate) const LARGE: usize = 256 << 20;

    /// Compiles `source` into at most `size_limit` bytes.
    pub(crate) fn new(source: &str, size_limit: usize) -> Result<Self, String> {
        let refuse = |why: &str| format!("error parsing regexp: {why}: `{source}`");
        let respelled = Translator {
            rest: source,
            out: String::new(),
        }
        .translate()
        .map_err(refuse)?;
        let regex = RegexBuilder::new(&respelled)
            .size_limit(size_limit)
            .nest_limit(100)
            .build()
            .map_err(|error| {
                let error = error.to_string();
                refuse(
                    error
                        .lines()
                        .last()
                        .unwrap_or_default()
                        .trim_start_matches("error: "),
                )
            })?;
        Ok(Self {
            source: source.to_owned(),
            regex,
        })
    }
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
}

type Step<T = ()> = Result<T, &'static str>;

impl Translator<'_> {
    fn translate(mut self) -> Step<String> {
        let mut repeated = false;
        while let Some(c) = self.next() {
            let repeats = matches!(c, '*' | '+' | '?') || (c == '{' && self.bounds()?);
            match c {
                _ if repeats && repeated => return Err("invalid nested repetition operator"),
                _ if repeats => {
                    self.out.extend((c != '{').then_some(c));
                    if self.eat("?") {
                        self.out.push('?');
                    }
                }
                '(' => self.group()?,
                '[' => self.class()?,
                '\\' => self.escape()?,
                ')' | '|' | '^' | '$' | '.' => self.out.push(c),
                _ => self.literal(c),
            }
            repeated = repeats;
        }
        Ok(self.out)
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn literal(&mut self, c: char) {
        if c.is_ascii_punctuation() {
            let _ = write!(self.out, "\\x{:02x}", u32::from(c));
        } else {
            self.out.push(c);
        }
    }

    /// Copies `{n}`, `{n,}` or `{n,m}`. Any other brace is a literal in Go.
    fn bounds(&mut self) -> Step<bool> {
        let inside = &self.rest[..self
            .rest
            .find(|c: char| !c.is_ascii_digit() && c != ',')
            .unwrap_or(0)];
        let Some(rest) = self.rest[inside.len()..].strip_prefix('}') else {
            return Ok(false);
        };
        let (min, max) = inside.split_once(',').unwrap_or((inside, ""));
        if min.is_empty()
            || max.contains(',')
            || [min, max].iter().any(|n| n.len() > 1 && n.starts_with('0'))
        {
            return Ok(false);
        }
        if [min, max]
            .iter()
            .any(|n| !n.is_empty() && !n.parse().is_ok_and(|n: u32| n <= MAX_REPEAT))
        {
            return Err("invalid repeat count");
        }
        let _ = write!(self.out, "{{{inside}}}");
        self.rest = rest;
        Ok(true)
    }

    /// Nothing reads captures, so every group becomes a plain one.
    fn group(&mut self) -> Step {
        if self.eat("?P<") || self.eat("?<") {
            let is_name = |name: &str| {
                !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
            };
            self.rest = self
                .rest
                .split_once('>')
                .filter(|(name, _)| is_name(name))
                .ok_or("invalid named capture")?
                .1;
        } else if self.eat("?") {
            let end = self
                .rest
                .find(|c| !"imsU-".contains(c))
                .filter(|&end| self.rest[end..].starts_with([':', ')']));
            let (flags, rest) = self
                .rest
                .split_at(end.ok_or("invalid or unsupported Perl syntax")? + 1);
            if flags != ")" {
                let _ = write!(self.out, "(?{flags}");
            }
            self.rest = rest;
            return Ok(());
        }
        self.out.push_str("(?:");
        Ok(())
    }

    fn escape(&mut self) -> Step {
        if self.eat("Q") {
            let (quoted, rest) = self.rest.split_once("\\E").unwrap_or((self.rest, ""));
            quoted.chars().for_each(|c| self.literal(c));
            self.rest = rest;
            return Ok(());
        }
        let anchors = [
            ("b", r"(?-u:\b)"),
            ("B", r"(?-u:\B)"),
            ("A", r"\A"),
            ("z", r"\z"),
        ];
        if let Some((_, anchor)) = anchors.into_iter().find(|(name, _)| self.eat(name)) {
            self.out.push_str(anchor);
        } else if !self.named_class()? {
            let c = self.escaped_char()?;
            self.literal(c);
        }
        Ok(())
    }

    /// What follows a backslash, if it names a class. Go's Perl classes are ASCII only.
    fn named_class(&mut self) -> Step<bool> {
        let perl = [
            ("d", "[0-9]"),
            ("D", "[^0-9]"),
            ("w", "[0-9A-Za-z_]"),
            ("W", "[^0-9A-Za-z_]"),
            ("s", r"[\t\n\f\r ]"),
            ("S", r"[^\t\n\f\r ]"),
        ];
        if let Some((_, class)) = perl.into_iter().find(|(name, _)| self.eat(name)) {
            self.out.push_str(class);
            return Ok(true);
        }
        let mut negated = self.eat("P");
        if !negated && !self.eat("p") {
            return Ok(false);
        }
        let split = if self.eat("{") {
            negated ^= self.eat("^");
            self.rest.split_once('}')
        } else {
            self.rest.split_at_checked(1)
        };
        let (name, rest) = split.ok_or("invalid character class range")?;
        let _ = match name {
            "Cs" => write!(self.out, "[{}\\x{{d7ff}}]", if negated { "^" } else { "" }),
            _ => write!(self.out, "\\{}{{{name}}}", if negated { 'P' } else { 'p' }),
        };
        self.rest = rest;
        Ok(true)
    }

    fn escaped_char(&mut self) -> Step<char> {
        let start = self.rest;
        // No string holds a surrogate, so the unassigned character just below them can stand in.
        let code = |digits: &str, radix| match u32::from_str_radix(digits, radix).ok()? {
            0xd800..=0xdfff => Some('\u{d7ff}'),
            code => char::from_u32(code),
        };
        let c = match self
            .next()
            .ok_or("trailing backslash at end of expression")?
        {
            first @ '0'..='7' => {
                let length = start
                    .bytes()
                    .take(3)
                    .take_while(|c| matches!(c, b'0'..=b'7'))
                    .count();
                self.rest = &start[length..];
                // One digit alone would be a back-reference.
                code(&start[..length], 8).filter(|_| first == '0' || length > 1)
            }
            'x' => {
                let split = if self.eat("{") {
                    self.rest.split_once('}')
                } else {
                    self.rest.split_at_checked(2)
                };
                split.and_then(|(digits, rest)| {
                    self.rest = rest;
                    code(digits, 16)
                })
            }
            'a' => Some('\x07'),
            'f' => Some('\x0c'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'v' => Some('\x0b'),
            c => (c.is_ascii() && !c.is_ascii_alphanumeric()).then_some(c),
        };
        c.ok_or("invalid escape sequence")
    }

    /// Go has no nested classes or set operators, and reads `-` as a literal wherever it ends no range.
    fn class(&mut self) -> Step {
        self.out.push('[');
        if self.eat("^") {
            self.out.push('^');
        }
        let mut first = true;
        while std::mem::take(&mut first) || !self.eat("]") {
            if let Some((name, rest)) = self
                .rest
                .strip_prefix("[:")
                .and_then(|rest| rest.split_once(":]"))
            {
                const POSIX: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
                if !POSIX
                    .split(' ')
                    .any(|known| known == name.strip_prefix('^').unwrap_or(name))
                {
                    return Err("invalid character class range");
                }
                let _ = write!(self.out, "[:{name}:]");
                self.rest = rest;
                continue;
            }
            let start = self.rest;
            if self.eat("\\") && self.named_class()? {
                continue;
            }
            self.rest = start;
            self.class_char()?;
            if !self.rest.starts_with("-]") && self.eat("-") {
                self.out.push('-');
                self.class_char()?;
            }
        }
        self.out.push(']');
        Ok(())
    }

    fn class_char(&mut self) -> Step {
        let c = if self.eat("\\") {
            self.escaped_char()?
        } else {
            self.next().ok_or("missing closing ]")?
        };
        self.literal(c);
        Ok(())
    }
}
