//! Turns at work that fills memory for as long as it computes, such as a Store copying its whole collection.

use std::{pin::pin, task::Poll};

use tokio::sync::Semaphore;

use super::{CURRENT, memory::unless_too_long, pacer};
use crate::base::error::{Error, Result};

pub(super) fn turns() -> Semaphore {
    Semaphore::new(*pacer::LANES / 2)
}

/// Waits for a turn, and begins `computing` aside. The turn ends if that has to wait for anything,
/// so a slow database or a slow client holds up nobody.
pub(crate) async fn in_turn<T>(computing: impl Future<Output = Result<T>>) -> Result<T> {
    let Ok(work) = CURRENT.try_get() else { return computing.await };
    let turn = async {
        let own = work.account.own_turns.acquire().await.map_err(Error::internal)?;
        let server = work.account.server_turns.acquire().await.map_err(Error::internal)?;
        Ok([own, server])
    };
    let turn = unless_too_long(&work, turn).await?;
    let mut computing = pin!(computing);
    let first = std::future::poll_fn(|cx| Poll::Ready(pacer::step_aside(|| computing.as_mut().poll(cx)))).await;
    drop(turn);
    match first {
        Poll::Ready(computed) => computed,
        Poll::Pending => computing.await,
    }
}
