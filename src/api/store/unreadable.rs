//! An object that is there, and cannot be read.

use std::fmt;

use futures::future::BoxFuture;

use crate::base::{error::Result, object::Encoded};

/// The source of the error that a get of the object gives, so that it passes through any Store in between.
#[derive(thiserror::Error)]
#[error("{key:?} cannot be read")]
pub(crate) struct Unreadable {
    pub key: String,
    /// Gives an object with only the name.
    pub delete: Box<dyn Fn() -> BoxFuture<'static, Result<Encoded>> + Send + Sync>,
}

impl fmt::Debug for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
