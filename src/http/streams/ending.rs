//! What ends a stream from our side: a shutdown, or credentials that have been revoked.

use std::time::Duration;

use futures::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, Shared},
    stream::{self, BoxStream},
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::GRACE;
use crate::base::error::{Error, Result};

/// As often as for an idle watch.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Completes, with the reason, when a request's streams must end. Its two directions share one.
pub(crate) type Ending = Shared<BoxFuture<'static, Error>>;

/// `is_valid` is given if the caller's credentials can be revoked.
pub(crate) fn ending<F>(
    shutdown: CancellationToken,
    is_valid: Option<impl Fn() -> F + Send + 'static>,
) -> Ending
where
    F: Future<Output = bool> + Send,
{
    let revoked = async move {
        let Some(is_valid) = is_valid else {
            return std::future::pending().await;
        };
        loop {
            sleep(RECHECK_INTERVAL).await;
            if !is_valid().await {
                return;
            }
        }
    };
    let stopped = async move {
        shutdown.cancelled().await;
        // Many streams are short, such as a proxied list, and these get to finish.
        sleep(GRACE).await;
    };
    let first = async move {
        tokio::select! {
            () = revoked => Error::unauthorized(),
            () = stopped => Error::unavailable("the server is shutting down"),
        }
    };
    first.boxed().shared()
}

/// `items`, or as many as come before `ending` and then its error.
pub(super) fn until<T: Send + 'static>(
    items: impl Stream<Item = Result<T>> + Send + Unpin + 'static,
    ending: Ending,
) -> BoxStream<'static, Result<T>> {
    let cut = stream::unfold(Some((items, ending)), |open| async move {
        let (mut items, mut ending) = open?;
        let item = tokio::select! {
            biased;
            why = &mut ending => return Some((Err(why), None)),
            item = items.next() => item?,
        };
        Some((item, Some((items, ending))))
    });
    cut.fuse().boxed()
}
