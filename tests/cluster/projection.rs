//! A projection of ConfigMaps, for what the examples do not use.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::ObjectMeta;
use kube_delegate::{Projection, Server};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    embedded::start,
    support::{Client, ControlPlane, Events, eventually},
};

#[derive(
    kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[kube(
    group = "projection.example.com",
    version = "v1",
    kind = "Memo",
    namespaced
)]
struct MemoSpec {
    text: String,
}

fn memo(source: ConfigMap) -> Option<Memo> {
    let text = source.data?.remove("text")?;
    assert_ne!(text, "poison");
    Some(Memo {
        metadata: source.metadata,
        spec: MemoSpec { text },
    })
}

/// What becomes of the projection's watches of its source.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    Up,
    Down,
    /// The next one is told that its version is too old.
    Expired,
}

struct Memos {
    client: Client,
    path: String,
    sources: String,
    label: String,
    link: Arc<watch::Sender<Link>>,
    _server: Server,
}

impl Memos {
    async fn serve() -> Self {
        let (plane, link) = (
            ControlPlane::shared(),
            Arc::new(watch::Sender::new(Link::Up)),
        );
        let namespace = plane.namespace();
        let labels = Some([(namespace.clone(), String::new())].into());
        let projection = Projection::new(faulty(plane.kube("admin").await, link.clone()), memo)
            .labelled(&namespace)
            .create(|_, memo| async move {
                let (metadata, data) = (
                    ObjectMeta {
                        labels,
                        ..Default::default()
                    },
                    [("text".into(), memo.spec.text)],
                );
                Ok(ConfigMap {
                    metadata,
                    data: Some(data.into()),
                    ..Default::default()
                })
            })
            .update(|_, memo, mut source| async move {
                source
                    .data
                    .get_or_insert_default()
                    .insert("text".into(), memo.spec.text);
                Ok(source)
            })
            .delete()
            .field_selector("starts", |start| {
                Ok(move |memo: &Memo| memo.spec.text.starts_with(&start))
            });
        let (_server, client) = start(Server::builder().resource(projection.delegate()), &[])
            .await
            .unwrap();
        eventually("the cache is filled", || client.code("/readyz") == 200);
        let path = format!("/apis/projection.example.com/v1/namespaces/{namespace}/memos");
        Self {
            client,
            path,
            sources: format!("/api/v1/namespaces/{namespace}/configmaps"),
            label: namespace,
            link,
            _server,
        }
    }

    fn create(&self, name: &str, text: &str) -> Value {
        let memo = json!({"apiVersion": "projection.example.com/v1", "kind": "Memo", "metadata": {"name": name}, "spec": {"text": text}});
        self.client.post(&self.path, &memo).ok()
    }

    fn change_source(&self, name: &str, patch: Value) -> Value {
        ControlPlane::shared()
            .admin
            .patch(&format!("{}/{name}", self.sources), &patch)
            .ok()
    }

    fn watch(&self, after: &Value, selector: &str) -> Events {
        self.client.watch(&format!(
            "{}?watch=true&resourceVersion={}&{selector}",
            self.path,
            version(after)
        ))
    }
}

/// The real cluster, except that watches suffer what `link` says.
fn faulty(real: kube::Client, link: Arc<watch::Sender<Link>>) -> kube::Client {
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (real, link) = (real.clone(), link.clone());
        async move {
            let (is_watch, mut state) = (
                request.uri().to_string().contains("watch=true"),
                link.subscribe(),
            );
            if is_watch
                && *state.wait_for(|link| *link != Link::Down).await.unwrap() == Link::Expired
            {
                link.send_replace(Link::Up);
                let status = json!({"kind": "Status", "status": "Failure", "reason": "Expired", "message": "too old", "code": 410});
                let line = Full::new(Bytes::from(format!(
                    "{}\n",
                    json!({"type": "ERROR", "object": status})
                )));
                return Ok(http::Response::new(UnsyncBoxBody::new(
                    line.map_err(|never| match never {}),
                )));
            }
            let cut =
                async move { drop(state.wait_for(|link| is_watch && *link != Link::Up).await) };
            let frames = |body| http_body_util::BodyStream::new(body).take_until(cut);
            real.send(request)
                .await
                .map(|response| response.map(|body| StreamBody::new(frames(body)).boxed_unsync()))
        }
    });
    kube::Client::new(service, "default")
}

fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

fn summary(event: Value) -> String {
    format!(
        "{} {}",
        event["type"].as_str().unwrap(),
        event["object"]["spec"]["text"].as_str().unwrap()
    )
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn writes_keep_the_rest_of_the_source_and_honour_preconditions() {
    let memos = Memos::serve().await;
    let (created, path) = (memos.create("a", "one"), format!("{}/a", memos.path));
    let source = memos.change_source(
        "a",
        json!({"data": {"other": "kept"}, "metadata": {"finalizers": ["example.com/hold"]}}),
    );
    assert_eq!(memos.client.put(&path, &created).code, 409);
    let patched = memos
        .client
        .patch(&path, &json!({"spec": {"text": "two"}}))
        .ok();
    assert_eq!(patched["metadata"]["uid"], created["metadata"]["uid"]);
    assert_eq!(
        memos.change_source("a", json!({}))["data"],
        json!({"text": "two", "other": "kept"})
    );
    assert_eq!(
        memos.client.get(&memos.path).ok()["items"],
        json!([patched])
    );

    for text in ["three", "four"] {
        let memo = json!({"apiVersion": "projection.example.com/v1", "kind": "Memo", "metadata": {"name": "b"}, "spec": {"text": text}});
        let applied = memos
            .client
            .apply(&format!("{}/b?fieldManager=kubectl", memos.path), &memo)
            .ok();
        assert_eq!(applied["spec"]["text"], text);
    }
    memos.client.delete(&format!("{}/b", memos.path)).ok();

    let delete = |given: Value| {
        memos.client.send(
            "DELETE",
            &path,
            "application/json",
            json!({"preconditions": given}).to_string(),
        )
    };
    assert_eq!(delete(json!({"uid": source["metadata"]["uid"]})).code, 409);
    assert_eq!(
        delete(json!({"resourceVersion": version(&created)})).code,
        409
    );
    let going =
        delete(json!({"uid": created["metadata"]["uid"], "resourceVersion": version(&patched)}))
            .ok();
    assert!(going["metadata"]["deletionTimestamp"].is_string());
    memos.change_source("a", json!({"metadata": {"finalizers": null}}));
    assert_ne!(
        memos.create("a", "one")["metadata"]["uid"],
        created["metadata"]["uid"]
    );
    assert_eq!(memos.client.delete(&path).ok()["status"], "Success");
    assert_eq!(memos.client.get(&memos.path).ok()["items"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn objects_enter_and_leave_claims_and_selectors() {
    let memos = Memos::serve().await;
    let created = memos.create("a", "x1");
    let watches = ["", "labelSelector=tier=gold", "fieldSelector=starts=y"]
        .map(|selector| memos.watch(&created, selector));
    let labels = |labels: Value| json!({"metadata": {"labels": labels}});
    let text = |text: Value| json!({"data": {"text": text}});
    memos.change_source("a", labels(json!({"tier": "gold"})));
    memos.change_source("a", text("y2".into()));
    memos.change_source("a", labels(json!({"tier": null})));
    memos.change_source("a", text("x3".into()));
    for hide in [
        text(Value::Null),
        text("poison".into()),
        labels(json!({&memos.label: null})),
    ] {
        memos.change_source("a", hide);
        let path = format!("{}/a", memos.path);
        assert_eq!(
            [memos.client.code(&path), memos.client.delete(&path).code],
            [404; 2]
        );
        assert_eq!(
            memos
                .client
                .patch(&path, &json!({"spec": {"text": "taken"}}))
                .code,
            404
        );
        memos.change_source("a", text("x4".into()));
    }
    let expected = [
        "MODIFIED x1,MODIFIED y2,MODIFIED y2,MODIFIED x3,DELETED x3,ADDED x4,DELETED x4,ADDED x4,DELETED x4",
        "ADDED x1,MODIFIED y2,DELETED y2",
        "ADDED y2,MODIFIED y2,DELETED y2",
    ];
    for (watch, expected) in watches.into_iter().zip(expected) {
        assert_eq!(
            watch
                .take(expected.split(',').count())
                .map(summary)
                .collect::<Vec<_>>()
                .join(","),
            expected
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn a_broken_watch_resumes_and_a_relist_expires_every_client() {
    let memos = Memos::serve().await;
    let (_, last) = (memos.create("a", "one"), memos.create("b", "one"));
    let (mut watch, first_page) = (
        memos.watch(&last, ""),
        memos.client.get(&format!("{}?limit=1", memos.path)).ok(),
    );
    let second_page = format!(
        "{}?limit=1&continue={}",
        memos.path,
        first_page["metadata"]["continue"].as_str().unwrap()
    );

    memos.link.send_replace(Link::Down);
    let changed = memos.change_source("b", json!({"data": {"text": "two"}}));
    assert_eq!(
        memos.client.get(&format!("{}/b", memos.path)).ok()["spec"]["text"],
        "two"
    );
    memos.link.send_replace(Link::Up);
    assert_eq!(version(&watch.event()["object"]), version(&changed));
    assert_eq!(summary(memos.watch(&last, "").event()), "MODIFIED two");
    assert_eq!(memos.client.get(&second_page).ok()["items"], json!([last]));

    memos.link.send_replace(Link::Down);
    ControlPlane::shared()
        .admin
        .delete(&format!("{}/a", memos.sources))
        .ok();
    memos.link.send_replace(Link::Expired);
    for mut expired in [watch]
        .into_iter()
        .chain(std::iter::once_with(|| memos.watch(&changed, "")))
    {
        assert_eq!(expired.event()["object"]["code"], 410);
    }
    assert_eq!(memos.client.code(&second_page), 410);
    let list = memos.client.get(&memos.path).ok();
    assert_eq!(list["items"].as_array().unwrap().len(), 1);
    memos.create("c", "three");
    assert_eq!(summary(memos.watch(&list, "").event()), "ADDED three");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a control plane; use tests/run"]
async fn a_projection_that_cannot_work_stops_the_server() {
    let refusal = async |server| start(server, &[]).await.err().unwrap().to_string();
    let (server, client) = (Server::builder, || Server::builder().client());
    let unscoped = Projection::new(client(), |_: Namespace| None::<Memo>)
        .in_namespace("default")
        .delegate();
    assert!(
        refusal(server().resource(unscoped))
            .await
            .contains("namespaces have no namespace")
    );
    let malformed = Projection::new(client(), memo).labelled("a in").delegate();
    assert!(
        refusal(server().resource(malformed))
            .await
            .contains("label selector is malformed")
    );

    let (unbound, _) = start(
        server().resource(Projection::new(client(), memo).delegate()),
        &[],
    )
    .await
    .unwrap();
    assert!(
        unbound
            .serve_until(std::future::pending())
            .await
            .unwrap_err()
            .to_string()
            .contains("has no cluster")
    );
}
