//! Serves CRD manifests and Tokens. It is the library's command line, with no resources of its own.

use std::time::Duration;

use kube_delegate::{Server, ServerError};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), ServerError> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // One core is left to the storage's thread and the kernel. Workers that compete with those only
    // pass work back and forth between caches.
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        runtime.worker_threads(
            std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1)),
        );
    }
    // Long computing hands its worker's duties to a spare thread, and spares are used in rotation.
    // Each keeps megabytes of what it has freed, so those that a burst has started must not stay.
    runtime.thread_keep_alive(Duration::from_millis(10));
    let runtime = runtime
        .enable_all()
        .build()
        .map_err(|error| ServerError::caused_by("cannot start threads", error))?;
    runtime.block_on(Server::builder().run())
}
