//! Where JSON values end, judged by their brackets and quotes alone.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
};

use super::{BYTE_ORDER_MARK, List, Section, Span, fault, repeated_key};

const ITEMS: &[u8] = b"\"items\"";

pub(super) struct Scanner<'a> {
    reader: BufReader<Section<'a>>,
    rest: Span,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(file: &'a File, span: Span) -> Self {
        Self {
            reader: Section::buffered(file, span.start..span.end),
            rest: span,
        }
    }

    /// Over what is between the brackets of an array or an object.
    pub(super) fn inside(file: &'a File, span: Span) -> Self {
        Self::new(
            file,
            Span {
                start: span.start + 1,
                end: span.end - 1,
                ..span
            },
        )
    }

    /// What has not been scanned yet.
    pub(super) fn rest(&self) -> Span {
        self.rest
    }

    /// Skips white space, and gives the byte after it.
    pub(super) fn peek(&mut self) -> io::Result<Option<u8>> {
        // Files joined with `cat` each bring their own byte order mark.
        self.skip_while(|byte| byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(&byte))
    }

    pub(super) fn eat(&mut self, wanted: u8) -> io::Result<bool> {
        let found = self.peek()? == Some(wanted);
        if found {
            self.step();
        }
        Ok(found)
    }

    pub(super) fn value(&mut self) -> io::Result<Span> {
        let first = self.peek()?;
        let start = self.rest;
        let last = match first {
            Some(b'{') => b'}',
            Some(b'[') => b']',
            Some(b'"') => b'"',
            None | Some(b',' | b':') => return Err(fault(start.line, "expected a value")),
            Some(_) => {
                self.skip_while(|byte| !b",:".contains(&byte) && !byte.is_ascii_whitespace())?;
                return Ok(Span {
                    end: self.rest.start,
                    ..start
                });
            }
        };
        let mut nesting = Nesting::default();
        if self.skip_while(|byte| nesting.is_open_after(byte))? != Some(last) {
            return Err(fault(
                start.line,
                "what begins here is not closed; the file may have been cut short",
            ));
        }
        self.step();
        Ok(Span {
            end: self.rest.start,
            ..start
        })
    }

    /// Gives the first byte that is not skipped.
    fn skip_while(&mut self, mut skip: impl FnMut(u8) -> bool) -> io::Result<Option<u8>> {
        loop {
            let buffer = self.reader.fill_buf()?;
            let count = buffer
                .iter()
                .position(|byte| !skip(*byte))
                .unwrap_or(buffer.len());
            let next = buffer.get(count).copied();
            self.rest.line += memchr::memchr_iter(b'\n', &buffer[..count]).count();
            self.rest.start += count as u64;
            self.reader.consume(count);
            if next.is_some() || count == 0 {
                return Ok(next);
            }
        }
    }

    /// Passes the byte that `skip_while` gave.
    fn step(&mut self) {
        self.reader.consume(1);
        self.rest.start += 1;
    }
}

#[derive(Default)]
struct Nesting {
    depth: u64,
    in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    fn is_open_after(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' if self.in_string => self.is_escaped = true,
            _ if self.in_string => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        self.in_string || self.depth > 0
    }
}

/// `None` if the object has no array of that name, or is not JSON.
pub(super) fn find_items(file: &File, object: Span) -> io::Result<Option<List>> {
    let mut scanner = Scanner::inside(file, object);
    let mut list = None;
    while scanner.peek()? == Some(b'"') {
        let key = scanner.value()?;
        if !scanner.eat(b':')? {
            return Ok(None);
        }
        let is_array = scanner.peek()? == Some(b'[');
        let value = scanner.value()?;
        if is_items(file, key)? {
            if list.is_some() {
                return Err(fault(key.line, &repeated_key("items", false)));
            }
            // The brackets stay with the rest of the object, which then has an empty array.
            let before = Span {
                end: value.start + 1,
                ..object
            };
            let after = Span {
                start: value.end - 1,
                end: object.end,
                line: scanner.rest.line,
            };
            list = is_array.then_some(List {
                before,
                items: value,
                after,
            });
        }
        if !scanner.eat(b',')? {
            break;
        }
    }
    Ok(if scanner.peek()?.is_none() {
        list
    } else {
        None
    })
}

fn is_items(file: &File, key: Span) -> io::Result<bool> {
    let mut text = Vec::new();
    if key.len() == ITEMS.len() as u64 {
        Section::append(file, key.start..key.end, &mut text)?;
    }
    Ok(text == ITEMS)
}
