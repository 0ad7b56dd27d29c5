//! Where YAML documents and the entries of a block sequence end, judged by how lines begin.
//!
//! No scalar may have a line that begins like a document marker, or one with less indentation than its
//! parent: <https://yaml.org/spec/1.2.2/#912-document-markers>. A cut inside quotes fails to parse.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
};

use super::{BYTE_ORDER_MARK, List, Section, Span};

/// How much of a line is looked at.
const HEAD_BYTES: u64 = 256;

struct Lines<'a> {
    reader: BufReader<Section<'a>>,
    /// From the start of the current line.
    rest: Span,
    length: u64,
    head: Vec<u8>,
}

impl<'a> Lines<'a> {
    fn new(file: &'a File, span: Span) -> Self {
        Self {
            reader: Section::buffered(file, span.start..span.end),
            rest: span,
            length: 0,
            head: Vec::new(),
        }
    }

    /// Goes to the next line, if there is one.
    fn advance(&mut self) -> io::Result<bool> {
        self.rest.start += self.length;
        self.rest.line += usize::from(self.length > 0);
        self.head.clear();
        self.length = self
            .reader
            .by_ref()
            .take(HEAD_BYTES)
            .read_until(b'\n', &mut self.head)? as u64;
        if !self.head.ends_with(b"\n") {
            self.length += self.reader.skip_until(b'\n')? as u64;
        }
        Ok(self.length > 0)
    }

    fn text(&self) -> &[u8] {
        self.head
            .strip_prefix(BYTE_ORDER_MARK)
            .unwrap_or(&self.head)
    }

    /// From the start of `span` up to the current line.
    fn since(&self, span: Span) -> Span {
        Span {
            end: self.rest.start,
            ..span
        }
    }

    fn after(&self) -> Span {
        Span {
            start: self.rest.start + self.length,
            end: self.rest.end,
            line: self.rest.line + 1,
        }
    }
}

fn is_blank(text: &[u8]) -> bool {
    text.trim_ascii_start()
        .first()
        .is_none_or(|first| *first == b'#')
}

/// What follows `word`, if the text begins with it and it is not the start of a longer one.
fn after_word<'a>(text: &'a [u8], word: &[u8]) -> Option<&'a [u8]> {
    text.strip_prefix(word)
        .filter(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
}

/// The indentation of a line that begins an entry of a sequence.
fn entry_indent(text: &[u8]) -> Option<usize> {
    let indent = text.iter().position(|byte| *byte != b' ')?;
    after_word(&text[indent..], b"-").map(|_| indent)
}

pub(super) struct Document {
    pub(super) all: Span,
    /// Without the comments, directives and marker that come first.
    pub(super) content: Span,
}

pub(super) struct Documents<'a> {
    lines: Lines<'a>,
    /// Whether the current line is the first of the next document.
    is_ahead: bool,
}

impl<'a> Documents<'a> {
    pub(super) fn new(file: &'a File, span: Span) -> Self {
        Self {
            lines: Lines::new(file, span),
            is_ahead: false,
        }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Document>> {
        let lines = &mut self.lines;
        if !self.is_ahead && !lines.advance()? {
            return Ok(None);
        }
        let start = lines.rest;
        let mut content = None;
        loop {
            let marker = after_word(lines.text(), b"---");
            if marker.is_some() && content.is_some() {
                self.is_ahead = true;
                break;
            }
            let is_last = after_word(lines.text(), b"...").is_some();
            let is_directive = lines.text().starts_with(b"%");
            if content.is_none() && !is_directive && !is_blank(marker.unwrap_or(lines.text())) {
                content = Some(lines.rest);
            }
            self.is_ahead = lines.advance()?;
            if is_last || !self.is_ahead {
                break;
            }
        }
        Ok(Some(Document {
            all: lines.since(start),
            content: lines.since(content.unwrap_or(start)),
        }))
    }
}

/// The first line on which a key that every list has comes again, not indented.
pub(super) fn find_repeated_key(
    file: &File,
    document: Span,
) -> io::Result<Option<(usize, &'static str)>> {
    let mut lines = Lines::new(file, document);
    let mut keys = ["apiVersion", "items", "kind"].map(|key| (key, false));
    while lines.advance()? {
        for (key, is_seen) in &mut keys {
            let is_here = lines
                .text()
                .strip_prefix(key.as_bytes())
                .and_then(|rest| after_word(rest, b":"))
                .is_some();
            if is_here && std::mem::replace(is_seen, true) {
                return Ok(Some((lines.rest.line, key)));
            }
        }
    }
    Ok(None)
}

/// `None` unless the document has a block sequence under a key `items` that is not indented.
pub(super) fn find_items(file: &File, document: Span) -> io::Result<Option<List>> {
    let mut lines = Lines::new(file, document);
    while !after_word(lines.text(), b"items:").is_some_and(is_blank) {
        if !lines.advance()? {
            return Ok(None);
        }
    }
    let items = lines.after();
    let mut has_entries = false;
    while lines.advance()? {
        match lines.text() {
            text if is_blank(text) => {}
            text if entry_indent(text).is_some() => has_entries = true,
            text if has_entries && text.starts_with(b" ") => {}
            _ => break,
        }
    }
    let before = Span {
        end: items.start,
        ..document
    };
    Ok(has_entries.then(|| List {
        before,
        items: lines.since(items),
        after: lines.rest,
    }))
}

pub(super) struct Entries<'a> {
    lines: Lines<'a>,
    /// That of the first entry.
    indent: Option<usize>,
}

impl<'a> Entries<'a> {
    pub(super) fn new(file: &'a File, sequence: Span) -> Self {
        Self {
            lines: Lines::new(file, sequence),
            indent: None,
        }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Span>> {
        let start = self.lines.rest;
        while self.indent.is_none() && self.lines.advance()? {
            self.indent = entry_indent(self.lines.text());
        }
        while self.lines.advance()? && entry_indent(self.lines.text()) != self.indent {}
        Ok(Some(self.lines.since(start)).filter(|entry| entry.len() > 0))
    }
}

/// Text inside a string may look like an anchor too.
pub(super) fn may_have_anchor(file: &File, entry: Span) -> io::Result<bool> {
    let mut text = Vec::new();
    Section::append(file, entry.start..entry.end, &mut text)?;
    let starts_word = |at: usize| at > 0 && b" [{,".contains(&text[at - 1]);
    let has_name = |at: usize| {
        text.get(at + 1)
            .is_some_and(|next| !next.is_ascii_whitespace() && *next != b'&')
    };
    Ok(memchr::memchr_iter(b'&', &text).any(|at| starts_word(at) && has_name(at)))
}
