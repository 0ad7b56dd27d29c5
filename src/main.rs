//! Serves CRD manifests and Tokens. It is the library's command line, with no resources of its own.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<(), kube_delegate::ServerError> {
    kube_delegate::Server::builder().run().await
}
