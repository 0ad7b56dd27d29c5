//! A list, written a chunk at a time so that its size costs no memory.

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    object::{Renderer, push},
    reply::{Content, Reply, laid_out},
};
use crate::{
    base::{
        error::{Error, Result},
        object::quote,
        unsent::Charge,
    },
    http::request::accept::{Form, Format},
    rest::{Page, Syntax},
    semantics::codec,
};

/// Large enough to keep the cost per write low, and small enough to stay in the CPU's cache.
const CHUNK_BYTES: usize = 128 * 1024;
/// Room for the object that goes past the end of a chunk, which is seldom larger.
const SLACK_BYTES: usize = 16 * 1024;

pub(crate) async fn reply(
    page: Page,
    api_version: &str,
    list_kind: &str,
    renderer: Renderer,
    format: Format,
    unsent: Charge,
) -> Result<Reply> {
    let (api_version, kind, key) = match renderer.form {
        Form::Table(api_version, _) => (api_version, "Table", "rows"),
        Form::MetadataList(api_version) => (api_version, "PartialObjectMetadataList", "items"),
        _ => (api_version, list_kind, "items"),
    };
    let mut head = Vec::with_capacity(2 * SLACK_BYTES);
    push(
        &mut head,
        [
            r#"{"apiVersion":"#,
            &quote(api_version),
            r#","kind":"#,
            &quote(kind),
        ],
    );
    if key == "rows" {
        push(
            &mut head,
            [r#","columnDefinitions":"#, renderer.table.definitions()],
        );
    }
    match format.syntax {
        Syntax::Json => push(&mut head, [",\"", key, "\":"]),
        Syntax::Yaml => {
            push(&mut head, ["}"]);
            head = codec::yaml::to_string(&parse(&head)?).into();
            push(&mut head, [key, ":"]);
        }
    }
    let mut writer = Writer {
        page,
        renderer,
        unsent,
        syntax: format.syntax,
        now: jiff::Timestamp::now(),
        empty: true,
        done: false,
    };
    // The first chunk is written before the headers, so that a short list that fails gets its Status.
    let first = writer.fill(head, 0).await?;
    if writer.done && format.syntax == Syntax::Json {
        return Reply::document(StatusCode::OK, first, format);
    }
    let compress = format.gzip && !writer.done;
    let rest = stream::try_unfold(writer, |mut writer| async {
        if writer.done {
            return Ok(None);
        }
        // A fast reader must not keep a thread to itself.
        tokio::task::yield_now().await;
        let chunk = writer.fill(Vec::new(), CHUNK_BYTES + SLACK_BYTES).await?;
        Ok(Some((chunk, writer)))
    });
    let chunks = stream::iter([Ok(first)]).chain(rest);
    let reply = Reply::new(
        StatusCode::OK,
        format.content_type(),
        Content::Stream(chunks.boxed()),
    );
    Ok(if compress { reply.compressed() } else { reply })
}

struct Writer {
    page: Page,
    renderer: Renderer,
    unsent: Charge,
    syntax: Syntax,
    now: jiff::Timestamp,
    empty: bool,
    done: bool,
}

impl Writer {
    async fn fill(&mut self, mut out: Vec<u8>, capacity: usize) -> Result<Bytes> {
        if let Some(room) = self.unsent.clear() {
            room.await;
        }
        while out.len() < CHUNK_BYTES {
            let Some(object) = self.page.next().await.transpose()? else {
                self.finish(&mut out);
                out.shrink_to_fit();
                break;
            };
            out.reserve(capacity.saturating_sub(out.len()));
            let first = std::mem::take(&mut self.empty);
            if self.syntax == Syntax::Json {
                push(&mut out, [if first { "[" } else { "," }]);
                self.renderer.write_item(&object, self.now, &mut out)?;
            } else {
                let mut item = Vec::new();
                self.renderer.write_item(&object, self.now, &mut item)?;
                push(&mut out, [if first { "\n" } else { "" }]);
                match laid_out(&item, |item| {
                    codec::yaml::to_string(&Value::Array(vec![item]))
                })? {
                    Some(yaml) => push(&mut out, [&yaml]),
                    None => push(&mut out, ["- ", &codec::yaml::from_json(&item)]),
                }
            }
        }
        self.unsent.set(out.len());
        Ok(out.into())
    }

    /// The metadata comes last, since only the end of the page tells whether another follows.
    fn finish(&mut self, out: &mut Vec<u8>) {
        let page = self.page.meta().clone();
        let mut metadata = json!({ "resourceVersion": page.resource_version });
        if page.continue_token.is_some() || self.renderer.form == Form::Object {
            metadata["continue"] = page.continue_token.unwrap_or_default().into();
        }
        if let Some(remaining) = page.remaining {
            metadata["remainingItemCount"] = remaining.into();
        }
        let nothing = if matches!(self.renderer.form, Form::MetadataList(_)) {
            "null"
        } else {
            "[]"
        };
        match (self.syntax, self.empty) {
            (Syntax::Json, empty) => push(
                out,
                [
                    if empty { nothing } else { "]" },
                    r#","metadata":"#,
                    &metadata.to_string(),
                    "}\n",
                ],
            ),
            (Syntax::Yaml, empty) => {
                if empty {
                    push(out, [" ", nothing, "\n"]);
                }
                push(
                    out,
                    [&codec::yaml::to_string(&json!({ "metadata": metadata }))],
                );
            }
        }
        self.done = true;
    }
}

fn parse(json: &[u8]) -> Result<Value> {
    serde_json::from_slice(json).map_err(Error::internal)
}
