//! `cargo run --example hello -- dev`, and then `kubectl get greeting world -o yaml`.

use kube::CustomResource;
use kube_delegate::{Context, Delegate, Result, Server, ServerError, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "demo.example.com", version = "v1", kind = "Greeting")]
#[kube(printcolumn(name = "Text", type_ = "string", json_path = ".spec.text"))]
struct GreetingSpec {
    text: String,
}

struct Greeter;

impl Store<Greeting> for Greeter {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Greeting> {
        let text = format!("hello {name}, from {}", ctx.user().name);
        Ok(Greeting::new(name, GreetingSpec { text }))
    }
}

#[tokio::main]
async fn main() -> Result<(), ServerError> {
    Server::builder()
        .resource(Delegate::new(Greeter))
        .run()
        .await
}
