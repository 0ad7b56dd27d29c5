//! The watch events that go out in one write, one to a line.

use std::cell::RefCell;

use bytes::Bytes;
use serde_json::json;

use super::object::{Renderer, push};
use crate::{
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    http::request::accept::Form,
};

const END_OF_LINE: &str = "}\n";

/// A type of event, and its object.
type Plain = (&'static str, Encoded);

thread_local! {
    /// The watchers of a change are woken together, so they can share one copy of its line.
    static LAST_LINE: RefCell<Option<(Plain, Bytes)>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct Events {
    /// Left unwritten for as long as it is the only event.
    lone: Option<Plain>,
    lines: Vec<u8>,
}

impl Events {
    pub(crate) fn written_bytes(&self) -> usize {
        self.lines.len()
    }

    pub(crate) fn add(
        &mut self,
        kind: &'static str,
        object: Encoded,
        renderer: &Renderer,
        with_columns: bool,
    ) -> Result<()> {
        if renderer.form == Form::Object && self.lone.is_none() && self.lines.is_empty() {
            self.lone = Some((kind, object));
            return Ok(());
        }
        let lines = self.lines();
        open_line(kind, &object, lines);
        renderer.write_alone(&object, with_columns, lines)?;
        push(lines, [END_OF_LINE]);
        Ok(())
    }

    /// Takes back any event that was half written.
    pub(crate) fn add_error(&mut self, error: &Error) {
        let lines = self.lines();
        lines.truncate(memchr::memrchr(b'\n', lines).map_or(0, |end| end + 1));
        push(
            lines,
            [
                &json!({ "type": "ERROR", "object": error.to_status() }).to_string(),
                "\n",
            ],
        );
    }

    pub(crate) fn into_bytes(self) -> Option<Bytes> {
        let Some(event) = self.lone else {
            return (!self.lines.is_empty()).then(|| self.lines.into());
        };
        LAST_LINE.with_borrow_mut(|last| {
            last.take_if(|((kind, object), _)| {
                *kind != event.0 || !std::ptr::eq(object.json(), event.1.json())
            });
            let (_, line) = last.get_or_insert_with(|| {
                let line = line(&event).into();
                (event, line)
            });
            Some(line.clone())
        })
    }

    fn lines(&mut self) -> &mut Vec<u8> {
        if let Some(event) = self.lone.take() {
            self.lines = line(&event);
        }
        &mut self.lines
    }
}

fn line((kind, object): &Plain) -> Vec<u8> {
    let mut line = Vec::new();
    open_line(kind, object, &mut line);
    push(&mut line, [object.json(), END_OF_LINE]);
    line
}

/// Writes what comes before `object`, and makes room for it.
fn open_line(kind: &str, object: &Encoded, out: &mut Vec<u8>) {
    out.reserve(object.json().len() + 64);
    push(out, [r#"{"type":""#, kind, r#"","object":"#]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_shared_only_for_the_same_event() {
        let [a, b] =
            ["a", "b"].map(|name| Encoded::new(&json!({ "metadata": { "name": name } })).unwrap());
        let sent = |kind, object: &Encoded| {
            Events {
                lone: Some((kind, object.clone())),
                lines: Vec::new(),
            }
            .into_bytes()
            .unwrap()
        };
        let lines = [
            ("ADDED", &a),
            ("ADDED", &a),
            ("MODIFIED", &a),
            ("MODIFIED", &b),
        ]
        .map(|(kind, object)| {
            let line = sent(kind, object);
            assert_eq!(
                line,
                format!("{{\"type\":\"{kind}\",\"object\":{}}}\n", object.json())
            );
            line
        });
        assert_eq!(lines[0].as_ptr(), lines[1].as_ptr());
    }
}
