//! How large an object may be, and so a request's body too.
//!
//! The limit is the process's, since it also binds the writes that no request asked for.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::quantity;

/// kube-apiserver's limit on a body.
const DEFAULT: usize = 3 << 20;
/// A batch of writes must stay well within the 1 GiB that PostgreSQL takes in one message.
const LARGEST: usize = 128 << 20;

static LIMIT: AtomicUsize = AtomicUsize::new(DEFAULT);

/// In bytes of JSON.
pub(crate) fn limit() -> usize {
    LIMIT.load(Relaxed)
}

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct ObjectSizeOption {
    /// The largest object, and request body, from 3Mi to 128Mi
    #[arg(id = "limit-max-object-size", long = "max-object-size", value_name = "QUANTITY", default_value = "3Mi")]
    #[arg(value_parser = parse, help_heading = "Limits")]
    bytes: usize,
}

impl ObjectSizeOption {
    /// Of several servers in one process, the one with the largest limit sets it.
    pub(crate) fn apply(&self) {
        LIMIT.fetch_max(self.bytes, Relaxed);
    }
}

fn parse(text: &str) -> Result<usize, String> {
    let bytes = quantity::parse(text)? as usize;
    if (DEFAULT..=LARGEST).contains(&bytes) { Ok(bytes) } else { Err("it must be from 3Mi to 128Mi".into()) }
}
