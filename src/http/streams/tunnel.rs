//! Joins a caller's upgraded connection to that of a proxy's target.

use std::{io, pin::pin};

use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{GRACE, PATIENCE, ending::Ending};

const BUFFER_BYTES: usize = 16 * 1024;

pub(super) async fn run(caller: OnUpgrade, target: Upgraded, ending: Ending) {
    let Ok(caller) = caller.await else { return };
    let (from_caller, to_caller) = tokio::io::split(TokioIo::new(caller));
    let (from_target, to_target) = tokio::io::split(TokioIo::new(target));
    let mut up = pin!(copy(from_caller, to_target));
    let mut down = pin!(copy(from_target, to_caller));
    // Once one side has finished, the other has a moment for its last words. kube-apiserver gives it none.
    tokio::select! {
        _ = &mut up => drop(timeout(GRACE, down).await),
        _ = &mut down => drop(timeout(GRACE, up).await),
        _ = ending => {}
    }
}

/// Unlike tokio's, it gives up on a reader that has stopped.
async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    // A TLS peer that closes without notice is an error here, and an end all the same.
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let writing = async {
            to.write_all(&buffer[..length]).await?;
            to.flush().await
        };
        timeout(PATIENCE, writing).await??;
    }
    timeout(GRACE, to.shutdown()).await?
}
