//! A closed-loop load generator.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::future::join_all;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::{order, support::Client};

/// One thread, so that the generator leaves a core to the server.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// How many objects patches and applies take turns over, so that they seldom meet.
pub(crate) const SMALL: u64 = 200;

#[derive(Clone)]
pub(crate) enum Work {
    Get(String),
    Table(String),
    /// In a namespace, with a value for the label `tier`.
    Create(&'static str, &'static str),
    Patch,
    Apply,
    /// A create and its delete.
    Churn(&'static str),
    Post(&'static str, Value),
}

pub(crate) enum Until {
    Count(u64),
    Elapsed(Duration),
}

impl Work {
    /// Keeps `at_once` requests in flight, and returns how long each took.
    pub(crate) fn run(&self, client: &Client, at_once: usize, until: Until) -> Vec<Duration> {
        let client = match self {
            Self::Table(_) => {
                client.with_header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
            }
            _ => client.clone(),
        };
        self.spread(&[client], at_once, until)
    }

    /// As [`run`](Self::run), with an equal share of the requests in flight on each client.
    pub(crate) fn spread(&self, clients: &[Client], at_once: usize, until: Until) -> Vec<Duration> {
        let (start, begun) = (Instant::now(), AtomicU64::new(0));
        let worker = async |client| {
            let mut latencies = Vec::new();
            while match until {
                Until::Count(count) => begun.fetch_add(1, Relaxed) < count,
                Until::Elapsed(time) => start.elapsed() < time,
            } {
                let sent = Instant::now();
                self.send(client).await;
                latencies.push(sent.elapsed());
            }
            latencies
        };
        RUNTIME
            .block_on(join_all(clients.iter().cycle().take(at_once).map(worker)))
            .concat()
    }

    async fn send(&self, client: &Client) {
        let n = new_number();
        let one = || {
            format!(
                "{}/order-{}?fieldManager=bench",
                order::path("small"),
                n % SMALL
            )
        };
        let request = match self {
            Self::Churn(namespace) => {
                let (path, name) = (order::path(namespace), format!("brief-{n}"));
                let body = order::sample(json!({"name": name}), n);
                exchange(client, ("POST", path.clone(), "application/json", body)).await;
                ("DELETE", format!("{path}/{name}"), "", Value::Null)
            }
            Self::Get(path) | Self::Table(path) => ("GET", path.clone(), "", Value::Null),
            Self::Create(namespace, tier) => {
                let metadata = json!({"generateName": "order-", "labels": {"tier": tier}});
                (
                    "POST",
                    format!("{}?fieldManager=bench", order::path(namespace)),
                    "application/json",
                    order::sample(metadata, n),
                )
            }
            Self::Patch => (
                "PATCH",
                one(),
                "application/merge-patch+json",
                json!({"spec": {"total": n}}),
            ),
            Self::Apply => (
                "PATCH",
                one() + "&force=true",
                "application/apply-patch+yaml",
                order::sample(json!({}), n),
            ),
            Self::Post(path, body) => ("POST", path.to_string(), "application/json", body.clone()),
        };
        exchange(client, request).await;
    }
}

async fn exchange(
    client: &Client,
    (method, path, content_type, body): (&str, String, &str, Value),
) {
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    let mut response = client
        .open(method, &path, content_type, body.into())
        .unwrap()
        .await
        .unwrap();
    assert!(
        response.status().is_success(),
        "{method} {path}: {}",
        response.status()
    );
    while response.frame().await.transpose().unwrap().is_some() {}
}

/// Every write has a new value, so that none is a no-op.
pub(crate) fn new_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}
