//! From parser events to values, in two passes: a document is measured before any alias is expanded.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    fmt::Display,
    ops::Range,
};

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{
    ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, StrInput, Tag,
};

use super::scalar::{Scalar, short};
use crate::{
    base::{object_size, weight},
    semantics::codec::{MAX_DEPTH, MAX_DUPLICATES, MAX_FILE_DEPTH, Parsed, repeated_key, too_deep},
};

/// Each repair means reading the text again, so there is a limit both to their number and to the reading.
const MAX_REPAIRS: usize = 64;
const MAX_REREAD_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Input {
    /// Only the first document counts, and the last of two equal keys wins.
    Request { max_bytes: usize },
    /// Every document counts, and two equal keys are refused.
    File,
}

/// The documents, each with the line on which it starts.
pub(super) fn documents(text: &str, input: Input) -> Result<Vec<(usize, Parsed)>, String> {
    let (max_depth, limit) = match input {
        Input::Request { .. } => (MAX_DEPTH, 1),
        Input::File => (MAX_FILE_DEPTH, usize::MAX),
    };
    let (mut text, mut repairs) = (Cow::Borrowed(text), 0);
    loop {
        let mut reader = Reader::new(&text, max_depth);
        let read: Result<_, _> = std::iter::from_fn(|| reader.document(input).transpose())
            .take(limit)
            .collect();
        let Some((range, replacement)) = reader
            .syntax_error
            .take()
            .and_then(|error| repair(&error, &text))
        else {
            return read;
        };
        drop(reader);
        repairs += 1;
        if repairs > MAX_REPAIRS || repairs * text.len() > MAX_REREAD_BYTES.max(2 * text.len()) {
            return read;
        }
        text.to_mut().replace_range(range, replacement);
    }
}

/// How to spell what Kubernetes accepts and YAML 1.2 does not: `[cat, -]` and `"text"#comment`.
fn repair(error: &ScanError, text: &str) -> Option<(Range<usize>, &'static str)> {
    let at = error.marker().byte_offset()?;
    match (error.kind(), text.as_bytes().get(at)?) {
        (ErrorKind::PlainScalarStartsWithDashFlowIndicator, b'-') => Some((at..at + 1, "'-'")),
        (ErrorKind::CommentNotSeparated, b'#') => Some((at..at, " ")),
        _ => None,
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    max_depth: usize,
    syntax_error: Option<ScanError>,
}

/// A document is a flat list of these, each with its line.
enum Token {
    Scalar(Scalar),
    /// The key `<<`.
    Merge,
    /// Where the anchored node starts.
    Alias(usize),
    Sequence,
    Mapping,
    End,
}

/// How much a document holds so far, or one node does, with aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    mappings: usize,
}

impl Size {
    fn add(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.bytes += other.bytes;
        self.mappings += other.mappings;
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            nodes: self.nodes - earlier.nodes,
            bytes: self.bytes - earlier.bytes,
            mappings: self.mappings - earlier.mappings,
        }
    }
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, max_depth: usize) -> Self {
        let mut options = Options::default();
        options.emit_comments = false;
        options.block_scalar_eof_without_line_feed = true;
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            max_depth,
            syntax_error: None,
        }
    }

    fn document(&mut self, input: Input) -> Result<Option<(usize, Parsed)>, String> {
        let tokens = self.tokens(input)?;
        let Some(&(line, _)) = tokens.first() else {
            return Ok(None);
        };
        let mut builder = Builder {
            tokens: &tokens,
            input,
            max_depth: self.max_depth,
            duplicates: Vec::new(),
        };
        let value = builder.value(&mut 0, 0)?;
        Ok(Some((
            line,
            Parsed {
                value,
                duplicates: builder.duplicates,
            },
        )))
    }

    /// The next document's tokens, which are none at the end of the text.
    fn tokens(&mut self, input: Input) -> Result<Vec<(usize, Token)>, String> {
        let max_aliased_bytes = match input {
            Input::Request { max_bytes } => max_bytes,
            Input::File => object_size::LARGEST,
        };
        let (mut tokens, mut open, mut anchors) =
            (Vec::new(), Vec::new(), HashMap::<_, (usize, Size)>::new());
        let (mut total, mut aliased) = (Size::default(), Size::default());
        for event in &mut self.parser {
            let (event, span) = event.map_err(|error| {
                let error = self.syntax_error.insert(error);
                at(error.marker().line(), error.info())
            })?;
            let (line, start, before) = (span.start.line(), tokens.len(), total);
            let token = match event {
                Event::Scalar(text, style, anchor, tag) => {
                    total.add(Size {
                        nodes: 1,
                        bytes: text.len() + 1,
                        mappings: 0,
                    });
                    if anchor != 0 {
                        anchors.insert(anchor, (start, total.since(before)));
                    }
                    scalar(&text, style, tag.as_deref()).map_err(|why| at(line, why))?
                }
                Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                    if open.len() == self.max_depth {
                        return Err(at(line, too_deep(self.max_depth)));
                    }
                    total.add(Size {
                        nodes: 1,
                        bytes: 2,
                        mappings: usize::from(matches!(event, Event::MappingStart(..))),
                    });
                    open.push((anchor, start, before));
                    if matches!(event, Event::MappingStart(..)) {
                        Token::Mapping
                    } else {
                        Token::Sequence
                    }
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    if let Some((anchor @ 1.., start, before)) = open.pop() {
                        anchors.insert(anchor, (start, total.since(before)));
                    }
                    Token::End
                }
                Event::Alias(anchor) => {
                    let &(target, size) = anchors
                        .get(&anchor)
                        .ok_or_else(|| at(line, "an anchor contains itself"))?;
                    total.add(size);
                    aliased.add(size);
                    // Kubernetes also refuses a document that is nearly all aliases.
                    let written = start.max(10);
                    if aliased.bytes > max_aliased_bytes || aliased.nodes > 100 * written {
                        return Err(at(line, "document contains excessive aliasing"));
                    }
                    Token::Alias(target)
                }
                Event::DocumentEnd => break,
                _ => continue,
            };
            if total.mappings > weight::limit(max_aliased_bytes) / weight::MAP_BYTES {
                return Err(at(line, "the document has too many mappings"));
            }
            tokens.push((line, token));
        }
        Ok(tokens)
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Token, String> {
    let standard = tag.map(|tag| {
        tag.suffix_in_namespace("tag:yaml.org,2002:")
            .unwrap_or_default()
    });
    Ok(match (standard.as_deref(), style) {
        (None, ScalarStyle::Plain) | (Some("merge"), _) if text == "<<" => Token::Merge,
        (None, ScalarStyle::Plain) => {
            Token::Scalar(Scalar::plain(text).unwrap_or_else(|| Scalar::Text(text.into())))
        }
        (None, _) => Token::Scalar(Scalar::Text(text.into())),
        (Some(tag), _) => Token::Scalar(Scalar::tagged(tag, text)?),
    })
}

fn at(line: usize, why: impl Display) -> String {
    format!("line {line}: {why}")
}

struct Builder<'a> {
    tokens: &'a [(usize, Token)],
    input: Input,
    max_depth: usize,
    duplicates: Vec<String>,
}

impl<'a> Builder<'a> {
    fn take(&self, next: &mut usize) -> (usize, &'a Token) {
        *next += 1;
        self.tokens
            .get(*next - 1)
            .map_or((0, &Token::End), |(line, token)| (*line, token))
    }

    /// Steps past the end of a collection, if that is what comes next.
    fn ends(&self, next: &mut usize) -> bool {
        let ends = matches!(self.take(&mut { *next }).1, Token::End);
        *next += usize::from(ends);
        ends
    }

    fn value(&mut self, next: &mut usize, depth: usize) -> Result<Value, String> {
        match self.take(next) {
            (line, Token::Scalar(scalar)) => scalar.to_value().map_err(|why| at(line, why)),
            (_, Token::Merge) => Ok("<<".into()),
            (_, Token::Alias(target)) => self.value(&mut { *target }, depth),
            (line, Token::End) => Err(at(line, "a value is missing")),
            (line, _) if depth == self.max_depth => Err(at(line, too_deep(self.max_depth))),
            (_, Token::Sequence) => {
                let mut items = Vec::new();
                while !self.ends(next) {
                    items.push(self.value(next, depth + 1)?);
                }
                Ok(items.into())
            }
            (_, Token::Mapping) => self.mapping(next, depth + 1).map(Value::Object),
        }
    }

    fn mapping(&mut self, next: &mut usize, depth: usize) -> Result<Map<String, Value>, String> {
        let mut fields = Map::new();
        // The keys that only a merge has set so far. Overriding those is what a merge is for.
        let mut inherited = HashSet::new();
        while !self.ends(next) {
            let key_line = self.take(&mut { *next }).0;
            let key = self.key(next)?;
            if let Some(key) = &key
                && self.input == Input::File
                && fields.contains_key(key)
                && !inherited.remove(key)
            {
                return Err(at(key_line, repeated_key(key, depth == 1)));
            }
            let line = self.take(&mut { *next }).0;
            match (key, self.value(next, depth)?) {
                (Some(key), value) => self.set(&mut fields, key, value, line),
                (None, merged) => {
                    // In Kubernetes a merge overrides the keys before it, and an earlier map of a list wins.
                    let sources = if let Value::Array(sources) = merged {
                        sources
                    } else {
                        vec![merged]
                    };
                    for source in sources.into_iter().rev() {
                        let Value::Object(source) = source else {
                            return Err(at(
                                line,
                                "map merge requires map or sequence of maps as the value",
                            ));
                        };
                        inherited.extend(
                            source
                                .keys()
                                .filter(|key| !fields.contains_key(*key))
                                .cloned(),
                        );
                        source
                            .into_iter()
                            .for_each(|(key, value)| self.set(&mut fields, key, value, line));
                    }
                }
            }
        }
        Ok(fields)
    }

    /// `None` for a merge.
    fn key(&self, next: &mut usize) -> Result<Option<String>, String> {
        match self.take(next) {
            (line, Token::Scalar(scalar)) => scalar.to_key().map(Some).map_err(|why| at(line, why)),
            (_, Token::Merge) => Ok(None),
            (_, Token::Alias(target)) => self.key(&mut { *target }),
            (line, _) => Err(at(line, "a map key may not be a map or a sequence")),
        }
    }

    fn set(&mut self, fields: &mut Map<String, Value>, key: String, value: Value, line: usize) {
        if self.duplicates.len() < MAX_DUPLICATES && fields.contains_key(&key) {
            self.duplicates.push(at(
                line,
                format_args!("key {:?} already set in map", short(&key)),
            ));
        }
        fields.insert(key, value);
    }
}
