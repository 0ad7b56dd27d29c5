use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use serde_json::Value;

/// A reply that never changes.
#[derive(Debug)]
pub(crate) struct Document {
    pub content_type: &'static str,
    pub body: Bytes,
    /// With its quotes, as the header has it.
    pub etag: String,
}

impl Document {
    pub(crate) fn json(value: &Value) -> Self {
        Self::new("application/json", value)
    }

    pub(super) fn new(content_type: &'static str, value: &Value) -> Self {
        Self::from_bytes(content_type, format!("{value}\n").into_bytes())
    }

    pub(crate) fn from_bytes(content_type: &'static str, body: Vec<u8>) -> Self {
        let hash: String = digest(&SHA256, &body)
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02X}"))
            .collect();
        Self {
            content_type,
            body: body.into(),
            etag: format!("\"{hash}\""),
        }
    }
}
