//! Keeps a StoredResource for each resource in the server's namespace, and an Event for each change of it.
//!
//! They are in etcd, so they can be read before the move, and while the database is held or down. Every replica writes
//! them, when what it knows has changed. Each write names the version that was read, so only one makes the Events.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{ResourceStatus, Source};
use crate::{
    cluster::untyped::{Cluster, Failure, Result, json, unless},
    install::{STATUS_GROUP, Service},
    semantics::codec,
};

const PERIOD: Duration = Duration::from_secs(1);
/// How often the numbers of objects are brought up to date.
const REFRESH: Duration = Duration::from_secs(60);
/// A CRD that has just been made is not served at once.
const QUIET_FAILURES: usize = 5;
const MAX_MESSAGE_BYTES: usize = 1024;

type Statuses = BTreeMap<String, ResourceStatus>;

/// It never returns. A failure costs only the status.
pub(crate) async fn publish(cluster: Cluster, service: Service, sources: Arc<[Source]>) {
    let (mut told, mut told_at, mut failures) = (None, Instant::now(), 0);
    loop {
        sleep(if failures > QUIET_FAILURES {
            REFRESH
        } else {
            PERIOD
        })
        .await;
        let statuses: Statuses = sources.iter().flat_map(Source::resources).collect();
        let mut news = statuses.clone();
        news.values_mut().for_each(|status| status.objects = 0);
        if told.as_ref() == Some(&news) && told_at.elapsed() < REFRESH {
            continue;
        }
        match write_all(&cluster, &service, statuses, told.is_none()).await {
            Ok(()) => (told, told_at, failures) = (Some(news), Instant::now(), 0),
            Err(failure) if failure.code() == Some(409) => {}
            Err(failure) => {
                (told, failures) = (None, failures + 1);
                if failures == QUIET_FAILURES {
                    tracing::warn!(
                        "cannot write the StoredResources: {failure}; `manifests` prints the rights that this needs"
                    );
                }
            }
        }
    }
}

async fn write_all(
    cluster: &Cluster,
    service: &Service,
    mut statuses: Statuses,
    makes_crd: bool,
) -> Result<()> {
    if makes_crd {
        let crd = codec::yaml::parse(
            include_bytes!("crd.yaml"),
            crate::base::object_size::DEFAULT,
        )
        .map_err(Failure::new)?
        .value;
        cluster
            .apply(
                &format!(
                    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}",
                    json::name(&crd)
                ),
                &crd,
            )
            .await?;
    }
    let collection = format!(
        "/apis/{STATUS_GROUP}/v1/namespaces/{}/storedresources",
        service.namespace
    );
    let ours = cluster
        .get(&format!(
            "{collection}?labelSelector=app.kubernetes.io%2Fname%3D{}",
            service.name
        ))
        .await?;
    for mut object in json::items(&ours["items"]).iter().cloned() {
        let path = format!("{collection}/{}", json::name(&object));
        let before = ResourceStatus::deserialize(&object["status"]).unwrap_or_default();
        match statuses.remove(json::name(&object)) {
            None => cluster.delete(&path, None).await?,
            Some(status) if status == before => {}
            Some(status) => {
                object["status"] = json!(status);
                tell(
                    cluster,
                    service,
                    &cluster.replace(&path, &object).await?,
                    events(&before, &status),
                )
                .await?;
            }
        }
    }
    for (name, status) in statuses {
        let object = service.object(
            &format!("{STATUS_GROUP}/v1"),
            "StoredResource",
            &name,
            json!({"status": status}),
        );
        // Another replica has been quicker, or another server in this namespace has a resource of this name.
        if let Some(made) = unless(409, cluster.create(&collection, &object).await)? {
            tell(
                cluster,
                service,
                &made,
                events(&ResourceStatus::default(), &status),
            )
            .await?;
        }
    }
    Ok(())
}

struct Event {
    r#type: &'static str,
    reason: String,
    message: String,
}

fn events(before: &ResourceStatus, now: &ResourceStatus) -> Vec<Event> {
    let mut events = Vec::new();
    let mut add = |r#type, reason: &str, message: &str| {
        events.push(Event {
            r#type,
            reason: reason.into(),
            message: message.into(),
        })
    };
    let meaning = match &*now.phase {
        "Copying" => Some("The objects are being copied, and etcd still serves them"),
        "Draining" => Some("The database serves the objects, and etcd still has copies"),
        "Cleaning" => Some("The copies in etcd are being removed"),
        "Adopted" => Some("The objects are in the database, and no longer in etcd"),
        "Releasing" => Some("Requests get 503 while the objects move back to etcd"),
        "Released" => Some("etcd serves the objects again"),
        "Served" => Some("The database serves the objects"),
        _ => None,
    };
    if let Some(meaning) = meaning.filter(|_| now.phase != before.phase) {
        add("Normal", &now.phase, meaning);
    }
    match (before.sealed, now.sealed) {
        (Some(false) | None, Some(true)) => add(
            "Normal",
            "Sealed",
            "kube-apiserver cannot serve the CRD from etcd",
        ),
        (Some(true), Some(false)) if now.phase == "Adopted" => add(
            "Warning",
            "Unsealed",
            "kube-apiserver could serve the CRD from the empty etcd",
        ),
        _ => {}
    }
    if let Some(problem) = now
        .problem
        .as_ref()
        .filter(|_| now.problem != before.problem)
    {
        add(
            "Warning",
            if now.held {
                "Held"
            } else if now.phase == "Blocked" {
                "Blocked"
            } else {
                "Failing"
            },
            problem,
        );
    }
    if before.held && !now.held {
        add("Normal", "Resumed", "The hold has ended");
    }
    for key in now
        .unused_keys
        .iter()
        .filter(|key| !before.unused_keys.contains(key))
    {
        add(
            "Normal",
            "KeyUnused",
            &format!("No row needs the encryption key {key:?}"),
        );
    }
    events
}

async fn tell(
    cluster: &Cluster,
    service: &Service,
    about: &Value,
    events: Vec<Event>,
) -> Result<()> {
    let (namespace, now) = (&service.namespace, format!("{:.0}", jiff::Timestamp::now()));
    for Event {
        r#type,
        reason,
        message,
    } in events
    {
        let event = json!({
            "metadata": {"generateName": format!("{}-", service.name)},
            "involvedObject": {
                "apiVersion": about["apiVersion"], "kind": about["kind"], "namespace": namespace,
                "name": json::name(about), "uid": json::uid(about),
            },
            "type": r#type, "reason": reason, "message": message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)],
            "source": {"component": service.name}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        cluster
            .create(&format!("/api/v1/namespaces/{namespace}/events"), &event)
            .await?;
    }
    Ok(())
}
