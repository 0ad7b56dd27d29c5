//! No logger gets what users send, even one of the program's own that takes everything. It needs a process to itself.

mod support;

use std::sync::{LazyLock, Mutex};

use kube_delegate::{
    Server, Storage, User,
    route::{Request, Response, Route},
    testing::TestServer,
};
use serde_json::{Value, json};
use support::{Client, Postgres};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

const SECRET: &str = "hunter2";
const SERVER_THREAD: &str = "server";

#[derive(
    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(group = "test.example.com", version = "v1", kind = "Note")]
struct NoteSpec {
    text: String,
}

static LOG: Mutex<String> = Mutex::new(String::new());

struct Everything;

impl<S: tracing::Subscriber> Layer<S> for Everything {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        // The test's own WebSocket client does log its messages.
        if std::thread::current().name() == Some(SERVER_THREAD) {
            let line = format!("{event:?}\n");
            LOG.lock().unwrap().push_str(&line);
        }
    }
}

fn check(storage: Storage) {
    static SUBSCRIBER: LazyLock<()> =
        LazyLock::new(|| tracing_subscriber::registry().with(Everything).init());
    LazyLock::force(&SUBSCRIBER);
    let notes =
        storage
            .delegate::<Note>()
            .subresource(Route::get("console"), |_, _, _: Request| async {
                Ok(Response::websocket(&[], |mut socket| async move {
                    while let Some(message) = socket.receive().await? {
                        socket.send(message).await?;
                    }
                    Ok(())
                }))
            });
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .thread_name(SERVER_THREAD)
        .enable_all()
        .build()
        .unwrap();
    let server = runtime
        .block_on(TestServer::start(Server::builder().resource(notes)))
        .unwrap();
    let kubeconfig = server.kubeconfig(User::new("alice")).unwrap();
    let alice = Client::of_kubeconfig(&kubeconfig);
    let config: Value = serde_json::from_str(&kubeconfig).unwrap();
    let token = config["users"][0]["user"]["token"].as_str().unwrap();

    let path = "/apis/test.example.com/v1/notes";
    let mut events = alice
        .with_header("origin", "https://localhost")
        .websocket(&format!("{path}?watch=true"));
    for (name, client) in [("a", &alice), ("b", &alice.http1())] {
        let note = json!({"apiVersion": "test.example.com/v1", "kind": "Note", "metadata": {"name": name}, "spec": {"text": SECRET}});
        client.post(path, &note).ok();
        assert_eq!(events.event()["object"]["spec"]["text"], SECRET);
    }
    let mut console = alice.websocket(&format!("{path}/a/console"));
    console.send(SECRET);
    assert_eq!(console.text(), SECRET);

    let log = LOG.lock().unwrap();
    assert!(
        log.contains("TRACE") || log.contains("Trace"),
        "the logger takes everything"
    );
    let in_hex: String = SECRET.bytes().map(|byte| format!("{byte:02x}")).collect();
    let as_numbers = format!("{:?}", SECRET.as_bytes());
    for spelling in [SECRET, &in_hex, as_numbers.trim_matches(['[', ']']), token] {
        assert_eq!(log.lines().find(|line| line.contains(spelling)), None);
    }
    let mut statements = log
        .lines()
        .filter(|line| line.contains("with parameters: ["));
    assert_eq!(
        statements.find(|line| line.contains("parameters: [[")),
        None
    );
}

#[test]
fn nothing_that_is_sent_is_logged() {
    check(Storage::memory());
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn nothing_that_is_stored_in_postgres_is_logged() {
    check(Storage::postgres(Postgres::shared().new_database()));
}
