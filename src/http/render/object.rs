//! An object as itself, as its metadata or as a table row, by copying bytes.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    api::table::Table,
    base::{
        error::Result,
        object::{Encoded, quote},
    },
    http::request::accept::{Form, Include},
};

pub(crate) struct Renderer {
    pub form: Form,
    pub table: Arc<Table>,
}

impl Renderer {
    /// A whole reply. The plain form shares the object's bytes.
    pub(crate) fn document(&self, object: Encoded) -> Result<Bytes> {
        if self.form == Form::Object {
            return Ok(Bytes::from_owner(object));
        }
        let mut out = Vec::new();
        self.write_alone(&object, true, &mut out)?;
        Ok(out.into())
    }

    /// An object outside any list, which as a table has one row.
    pub(crate) fn write_alone(
        &self,
        object: &Encoded,
        with_columns: bool,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Form::Table(api_version, _) = self.form else {
            return self.write_item(object, jiff::Timestamp::UNIX_EPOCH, out);
        };
        let version = quote(object.resource_version().unwrap_or_default());
        let columns = if with_columns {
            self.table.definitions()
        } else {
            "null"
        };
        push(
            out,
            [
                r#"{"kind":"Table","apiVersion":""#,
                api_version,
                r#"","metadata":{"resourceVersion":"#,
                &version,
            ],
        );
        push(out, [r#"},"columnDefinitions":"#, columns, r#","rows":["#]);
        self.write_item(object, jiff::Timestamp::now(), out)?;
        push(out, ["]}"]);
        Ok(())
    }

    /// One of a list's items, or of a table's rows.
    pub(crate) fn write_item(
        &self,
        object: &Encoded,
        now: jiff::Timestamp,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match self.form {
            Form::Object | Form::Discovery(_) => push(out, [object.json()]),
            Form::Metadata(api_version) | Form::MetadataList(api_version) => {
                write_metadata(object, api_version, out)
            }
            Form::Table(api_version, include) => {
                push(out, [r#"{"cells":"#]);
                self.table.write_cells(object, now, out)?;
                push(out, [r#","object":"#]);
                match include {
                    Include::None => push(out, ["null"]),
                    Include::Metadata => write_metadata(object, api_version, out),
                    Include::Object => push(out, [object.json()]),
                }
                push(out, ["}"]);
            }
        }
        Ok(())
    }
}

fn write_metadata(object: &Encoded, api_version: &str, out: &mut Vec<u8>) {
    push(
        out,
        [
            r#"{"kind":"PartialObjectMetadata","apiVersion":""#,
            api_version,
            r#"","metadata":"#,
            object.metadata_json(),
            "}",
        ],
    );
}

#[inline]
pub(crate) fn push<const N: usize>(out: &mut Vec<u8>, pieces: [&str; N]) {
    for piece in pieces {
        out.extend_from_slice(piece.as_bytes());
    }
}
