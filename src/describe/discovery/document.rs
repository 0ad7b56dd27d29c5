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
        let body = format!("{value}\n");
        let hash: String = digest(&SHA256, body.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
        Self { content_type, body: body.into(), etag: format!("\"{hash}\"") }
    }
}
