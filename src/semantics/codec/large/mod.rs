//! Manifest files of any size, in bounded memory.
//!
//! This only finds where each document and each item of a list begins and ends. Every piece goes to the
//! usual parsers, so a file means the same here as it does to [`documents`](super::documents).

mod json;
mod section;
#[cfg(test)]
mod tests;
mod yaml;

use std::{
    fs::File,
    io::{self, BufRead, BufWriter, Read, Write},
    path::Path,
};

use flate2::read::MultiGzDecoder;
use serde_json::Value;

pub(crate) use self::section::Section;
use super::{
    files::{self, ItemType},
    repeated_key,
};
use crate::base::error::ServerError;

/// A document up to this size is not split.
const SMALL_BYTES: u64 = 1 << 20;
/// The most that is parsed at once. It leaves room for the largest object to be indented.
const MAX_PIECE_BYTES: u64 = 256 << 20;
/// How much is kept of a list's items that define anchors, for the later ones that refer to them.
const MAX_ANCHORED_BYTES: u64 = 1 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// Gives `visit` each object with its place, until that fails. `file` must be a regular one, and may be
/// compressed with gzip.
///
/// Returns `false` if the file holds nothing but white space.
pub(crate) fn each_object(
    name: &Path,
    file: &File,
    visit: &mut dyn FnMut(String, Value) -> io::Result<()>,
) -> Result<bool, ServerError> {
    split(name, file, SMALL_BYTES, visit)
        .map_err(|error| ServerError::new(format!("{}: {error}", name.display())))
}

fn split(
    name: &Path,
    file: &File,
    small: u64,
    visit: &mut dyn FnMut(String, Value) -> io::Result<()>,
) -> io::Result<bool> {
    let unpacked = from_gzip(file)?;
    let file = unpacked.as_ref().unwrap_or(file);
    let recoded = from_utf16(file)?;
    let file = recoded.as_ref().unwrap_or(file);
    let all = Span {
        start: 0,
        end: file.metadata()?.len(),
        line: 1,
    };
    let mut splitter = Splitter {
        name,
        file,
        small,
        visit,
    };
    let mut documents = yaml::Documents::new(file, all);
    while let Some(document) = documents.next()? {
        splitter.document(document)?;
    }
    Ok(json::Scanner::new(file, all).peek()?.is_some())
}

/// A range of the file's bytes, and the line on which it starts.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    line: usize,
}

impl Span {
    fn len(self) -> u64 {
        self.end - self.start
    }
}

/// A document, cut around the value of its `items`.
struct List {
    before: Span,
    items: Span,
    after: Span,
}

struct Splitter<'a> {
    name: &'a Path,
    file: &'a File,
    small: u64,
    visit: &'a mut dyn FnMut(String, Value) -> io::Result<()>,
}

impl Splitter<'_> {
    fn document(&mut self, yaml::Document { all, content }: yaml::Document) -> io::Result<()> {
        if all.len() <= self.small {
            return self.whole(all);
        }
        let mut scanner = json::Scanner::new(self.file, content);
        if !matches!(scanner.peek()?, Some(b'{' | b'[')) {
            return self.yaml_document(all);
        }
        while let Some(first @ (b'{' | b'[')) = scanner.peek()? {
            let value = scanner.value()?;
            match first {
                _ if value.len() <= self.small => self.whole(value)?,
                b'[' => self.json_items(value, value.line, &ItemType::default())?,
                _ => self.json_object(value)?,
            }
        }
        self.whole(scanner.rest())
    }

    fn json_object(&mut self, object: Span) -> io::Result<()> {
        if let Some(list) = json::find_items(self.file, object)?
            && let Some((line, item_type)) = self.header(&list)?
        {
            return self.json_items(list.items, line, &item_type);
        }
        self.whole(object)
    }

    fn json_items(&mut self, array: Span, line: usize, item_type: &ItemType) -> io::Result<()> {
        let mut scanner = json::Scanner::inside(self.file, array);
        let mut number = 0;
        while scanner.peek()?.is_some() {
            if number > 0 && !scanner.eat(b',')? {
                return Err(fault(scanner.rest().line, "expected `,` or `]`"));
            }
            number += 1;
            let is_array = scanner.peek()? == Some(b'[');
            let value = scanner.value()?;
            for (_, item) in self.parse(&[value])? {
                // By itself a dash is a YAML sequence, which it is not between brackets.
                if item.is_array() && !is_array {
                    return Err(fault(value.line, "expected a JSON value"));
                }
                self.item(line, number, item_type, item)?;
            }
        }
        Ok(())
    }

    fn yaml_document(&mut self, document: Span) -> io::Result<()> {
        // The parser would find this too, but only with all of the second list in memory.
        if let Some((line, key)) = yaml::find_repeated_key(self.file, document)? {
            return Err(fault(line, &repeated_key(key, true)));
        }
        if let Some(list) = yaml::find_items(self.file, document)?
            && let Some((line, item_type)) = self.header(&list)?
        {
            return self.yaml_items(list.items, line, &item_type);
        }
        self.whole(document)
    }

    fn yaml_items(&mut self, sequence: Span, line: usize, item_type: &ItemType) -> io::Result<()> {
        let mut entries = yaml::Entries::new(self.file, sequence);
        let mut anchored: Vec<Span> = Vec::new();
        let mut anchored_bytes = 0;
        let mut number = 0;
        while let Some(entry) = entries.next()? {
            let mut parsed = self.parse(&[entry]);
            let mut expected = 1;
            if parsed.is_err() && anchored_bytes <= MAX_ANCHORED_BYTES {
                // It may have an alias of something in an earlier item.
                parsed = self.parse(&[&anchored[..], &[entry][..]].concat());
                expected += anchored.len();
            }
            let item = match parsed?.as_mut_slice() {
                [(_, Value::Array(items))] if items.len() == expected => {
                    items.pop().unwrap_or_default()
                }
                _ => {
                    return Err(fault(
                        entry.line,
                        "this item is not indented as the others are",
                    ));
                }
            };
            number += 1;
            self.item(line, number, item_type, item)?;
            if anchored_bytes <= MAX_ANCHORED_BYTES && yaml::may_have_anchor(self.file, entry)? {
                anchored_bytes += entry.len();
                anchored.push(entry);
            }
        }
        Ok(())
    }

    /// The line of a list, and the type of its items. `None` for an object that happens to have `items`.
    fn header(&self, list: &List) -> io::Result<Option<(usize, ItemType)>> {
        let Ok([(line, header)]) = <[_; 1]>::try_from(self.parse(&[list.before, list.after])?)
        else {
            return Ok(None);
        };
        if header["kind"].is_null() {
            // kubectl writes the kind after the items.
            return Err(fault(
                line,
                "this has items but no kind; the file may have been cut short",
            ));
        }
        Ok(ItemType::of_list(&header)
            .map_err(|why| fault(line, &why))?
            .map(|item_type| (line, item_type)))
    }

    fn whole(&mut self, span: Span) -> io::Result<()> {
        for (line, value) in self.parse(&[span])? {
            self.emit(format!("line {line}"), value)?;
        }
        Ok(())
    }

    fn item(
        &mut self,
        line: usize,
        number: usize,
        item_type: &ItemType,
        mut item: Value,
    ) -> io::Result<()> {
        item_type.fill(&mut item);
        self.emit(format!("line {line}, item {number}"), item)
    }

    fn emit(&mut self, place: String, value: Value) -> io::Result<()> {
        let mut objects = Vec::new();
        files::flatten(place, value, &mut objects).map_err(io::Error::other)?;
        objects.into_iter().try_for_each(|(place, object)| {
            (self.visit)(format!("{}, {place}", self.name.display()), object)
        })
    }

    /// The documents in the text that these parts make together. Lines are numbered as in the file.
    fn parse(&self, parts: &[Span]) -> io::Result<Vec<(usize, Value)>> {
        let mut text = Vec::new();
        // For each part, its first line in the text and in the file.
        let mut starts = Vec::new();
        let mut line = 1;
        for part in parts {
            if part.len() > MAX_PIECE_BYTES {
                let why = format!(
                    "over {} MiB, and neither a JSON list nor a YAML one in block style",
                    MAX_PIECE_BYTES >> 20
                );
                return Err(fault(part.line, &why));
            }
            let filled = text.len();
            Section::append(self.file, part.start..part.end, &mut text)?;
            starts.push((line, part.line));
            line += memchr::memchr_iter(b'\n', &text[filled..]).count();
        }
        let in_file = |line: usize| {
            let start = starts.iter().rfind(|(in_text, _)| *in_text <= line);
            start.map_or(line, |(in_text, in_file)| line - in_text + in_file)
        };
        match files::read(self.name, &text) {
            Ok(documents) => Ok(documents
                .into_iter()
                .map(|(line, value)| (in_file(line), value))
                .collect()),
            Err(why) => Err(io::Error::other(renumber(&why, in_file))),
        }
    }
}

fn fault(line: usize, why: &str) -> io::Error {
    io::Error::other(format!("line {line}: {why}"))
}

/// Changes the first line number in a parser's message.
fn renumber(message: &str, in_file: impl Fn(usize) -> usize) -> String {
    let Some((before, after)) = message.split_once("line ") else {
        return message.to_owned();
    };
    let rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
    match after[..after.len() - rest.len()].parse() {
        Ok(line) => format!("{before}line {}{rest}", in_file(line)),
        Err(_) => message.to_owned(),
    }
}

/// A temporary copy that is unpacked, if the file is compressed.
fn from_gzip(file: &File) -> io::Result<Option<File>> {
    let mut reader = Section::buffered(file, 0..file.metadata()?.len());
    if !reader.fill_buf()?.starts_with(files::GZIP_MAGIC) {
        return Ok(None);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut MultiGzDecoder::new(reader), &mut copy).map_err(files::not_unpacked)?;
    Ok(Some(copy))
}

/// A temporary copy in UTF-8, if the file starts with UTF-16's byte order mark.
fn from_utf16(file: &File) -> io::Result<Option<File>> {
    let length = file.metadata()?.len();
    let mut reader = Section::buffered(file, 0..length);
    let mut next_pair = || {
        let mut pair = [0; 2];
        reader.read_exact(&mut pair).map(|()| pair)
    };
    let unit: fn([u8; 2]) -> u16 = match next_pair() {
        Ok([0xFF, 0xFE]) => u16::from_le_bytes,
        Ok([0xFE, 0xFF]) => u16::from_be_bytes,
        _ => return Ok(None),
    };
    let invalid = || io::Error::other("invalid UTF-16");
    if length % 2 == 1 {
        return Err(invalid());
    }
    let mut failure = None;
    let units = (1..length / 2).map_while(|_| {
        next_pair()
            .map(unit)
            .map_err(|error| failure = Some(error))
            .ok()
    });
    let mut copy = BufWriter::new(tempfile::tempfile()?);
    for c in char::decode_utf16(units) {
        copy.write_all(
            c.map_err(|_| invalid())?
                .encode_utf8(&mut [0; 4])
                .as_bytes(),
        )?;
    }
    match failure {
        Some(error) => Err(error),
        None => Ok(Some(copy.into_inner()?)),
    }
}
