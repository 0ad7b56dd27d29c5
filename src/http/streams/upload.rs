//! A request's body on its way to a route, and the time limit that it keeps putting off.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::ending::{Ending, until};
use crate::{api::route::Body, base::error::Error};

/// When a handler last got a piece of its body, or else when it began.
#[derive(Clone)]
pub(crate) struct Progress(Arc<Mutex<Instant>>);

impl Progress {
    pub(crate) fn start() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    /// The body, each piece of which counts as progress.
    pub(crate) fn follow(&self, body: Incoming, ending: Ending, max_bytes: usize) -> Body {
        let is_absent = body.is_end_stream();
        let latest = self.0.clone();
        let pieces = body.into_data_stream().map(move |piece| {
            *latest.lock() = Instant::now();
            piece.map_err(|error| Error::bad_request("the body was cut short").with_source(error))
        });
        Body::new(until(pieces, ending), is_absent, max_bytes)
    }

    /// Returns once there has been none for `limit`, from now on.
    pub(crate) async fn stopped_for(&self, limit: Duration) {
        *self.0.lock() = Instant::now();
        loop {
            let deadline = *self.0.lock() + limit;
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}
