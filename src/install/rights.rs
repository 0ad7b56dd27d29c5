//! Asking the cluster whether the server has the rights that `manifests` grants.
//!
//! <https://kubernetes.io/docs/reference/access-authn-authz/authorization/#checking-api-access>

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use serde_json::{Value, json};

use crate::{
    base::error::ServerError,
    cluster::untyped::{
        Cluster, Failure,
        json::{items, text},
        several_at_once,
    },
};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
/// Roles that were applied a moment ago may not count yet.
const RETRIES: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_secs(1))
    .with_max_times(3);

/// Fails, naming a right that is missing, unless the server has all of `rules`. An empty `namespace` is the cluster.
pub(crate) async fn check_rights(
    cluster: &Cluster,
    namespace: &str,
    rules: &[Value],
) -> Result<(), ServerError> {
    let questions: Vec<_> = rules
        .iter()
        .flat_map(|rule| questions(rule, namespace))
        .collect();
    let ask_all = || {
        several_at_once(
            questions
                .iter()
                .map(|question| ask(cluster, question))
                .collect(),
        )
    };
    ask_all
        .retry(RETRIES)
        .await
        .map(drop)
        .map_err(ServerError::from)
}

/// The `resourceAttributes` of everything that an RBAC rule allows.
fn questions(rule: &Value, namespace: &str) -> Vec<Value> {
    let any_name = [Value::from("")];
    let names = Some(items(&rule["resourceNames"]))
        .filter(|names| !names.is_empty())
        .unwrap_or(&any_name);
    let mut questions = Vec::new();
    for path in items(&rule["resources"]).iter().map(text) {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        for verb in items(&rule["verbs"]) {
            questions.extend(names.iter().map(|name| {
                json!({
                    "verb": verb,
                    "group": rule["apiGroups"][0],
                    "resource": resource,
                    "subresource": subresource,
                    "namespace": namespace,
                    "name": name,
                })
            }));
        }
    }
    questions
}

async fn ask(cluster: &Cluster, question: &Value) -> Result<(), Failure> {
    let review = cluster
        .create(REVIEWS, &json!({"spec": {"resourceAttributes": question}}))
        .await?;
    if review["status"]["allowed"] == true {
        return Ok(());
    }
    let part = |before: &str, field: &str| match text(&question[field]) {
        "" => String::new(),
        value => format!("{before}{value}"),
    };
    let parts = [
        ("", "verb"),
        (" ", "resource"),
        ("/", "subresource"),
        (" of ", "group"),
        (" named ", "name"),
    ];
    let right: String = parts
        .into_iter()
        .chain([(" in ", "namespace")])
        .map(|(before, field)| part(before, field))
        .collect();
    Err(Failure::new(format!(
        "the server lacks the right to {right}, without which it cannot keep the cluster from deleting what its \
         objects own; run this version's `manifests`, and apply the output again"
    )))
}
