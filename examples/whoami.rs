//! A review: a resource that can only be created, and is never stored.
//!
//! `cargo run --example whoami -- dev`, and then `kubectl create -o yaml -f -` with
//! `{"apiVersion": "whoami.example.com/v1", "kind": "WhoAmI", "spec": {}}`.

use kube::CustomResource;
use kube_delegate::{Context, Delegate, Result, Server, ServerError, Store, User};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "whoami.example.com",
    version = "v1",
    kind = "WhoAmI",
    plural = "whoamis",
    status = "User"
)]
struct WhoAmISpec {}

struct Mirror;

impl Store<WhoAmI> for Mirror {
    async fn create(&self, ctx: &Context, review: WhoAmI) -> Result<WhoAmI> {
        Ok(WhoAmI {
            status: Some(ctx.user().clone()),
            ..review
        })
    }
}

#[tokio::main]
async fn main() -> Result<(), ServerError> {
    Server::builder()
        .resource(Delegate::new(Mirror))
        .run()
        .await
}
