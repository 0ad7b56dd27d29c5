//! Sends the same random writes to us and to kube-apiserver, and compares every answer and stored object.
//!
//! `DIFFERENTIAL_SEEDS=100..2000` runs other seeds.

mod crd;
mod requests;
mod shapes;
mod values;
mod websocket;

use std::ops::Range;

use jiff::Timestamp;
use requests::{APPLY, Request, Requests, Target};
use serde_json::{Value, json};

use crate::support::{Client, ControlPlane, binary, scratch, unique_group};

const SEEDS: Range<u64> = 0..25;
const STEPS: usize = 30;

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn random_writes_have_the_same_results_as_on_kube_apiserver() {
    let plane = ControlPlane::shared();
    let (group, namespace) = (unique_group(), plane.namespace());
    let crd = crd::crd(&group);
    plane.install_crd(&crd);
    let file = scratch().write("crd.json", crd.to_string());
    let server = plane.serve(
        binary(),
        &["--store=memory", &format!("--crd={}", file.display())],
    );

    let mut run = Run {
        clients: [&plane.admin, &server.admin],
        group: &group,
        namespace: &namespace,
        codes: Vec::new(),
    };
    let differences: Vec<_> = seeds()
        .filter_map(|seed| run.sequence(seed).err())
        .collect();
    assert!(
        differences.is_empty(),
        "{} sequences differ:\n\n{}",
        differences.len(),
        differences.join("\n\n")
    );
    let accepted = run.codes.iter().filter(|code| **code < 300).count();
    assert!(
        accepted * 3 > run.codes.len(),
        "only {accepted} of {} requests were accepted",
        run.codes.len()
    );
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("DIFFERENTIAL_SEEDS") else {
        return SEEDS;
    };
    let (first, end) = range
        .split_once("..")
        .expect("DIFFERENTIAL_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

struct Run<'a> {
    /// kube-apiserver, then us.
    clients: [&'a Client; 2],
    group: &'a str,
    namespace: &'a str,
    codes: Vec<u16>,
}

impl Run<'_> {
    /// Times are compared too, and they order managedFields. So if the clock ticks between the two
    /// servers' writes and they then differ, the sequence starts again on a new object.
    fn sequence(&mut self, seed: u64) -> Result<(), String> {
        'attempt: for attempt in 0..20 {
            let name = format!("seed-{seed}-{attempt}");
            let path = format!(
                "/apis/{}/v1/namespaces/{}/rigs/{name}",
                self.group, self.namespace
            );
            let mut requests = Requests::new(self.group, seed);
            let mut live = [Value::Null, Value::Null];
            for step in 0..STEPS {
                let request = requests.next(&Target {
                    namespace: self.namespace,
                    name: &name,
                    live: &live[0],
                });
                let (before, second) = (live[0].clone(), start_of_step());
                let Some(answer) = send(self.clients[0], &request, &live[0])
                    .filter(|answer| !is_scale_fault(answer))
                else {
                    continue;
                };
                let answers = [
                    answer,
                    send(self.clients[1], &request, &live[1]).expect("an answer from our server"),
                ];
                let ticked = Timestamp::now().as_second() != second;
                let stored = self.clients.map(|client| {
                    Some(client.get(&path))
                        .filter(|reply| reply.code != 404)
                        .map(|reply| reply.ok())
                });
                let stored = stored.map(Option::unwrap_or_default);
                let written = [0, 1]
                    .map(|side| resource_version(&stored[side]) != resource_version(&live[side]));
                let [expected, mut actual] = [0, 1].map(|side| {
                    let (code, body) = answers[side].clone();
                    // kube-apiserver does not tidy its answer to an apply that takes off the last finalizer.
                    let finalized = code == 200 && request.content_type == APPLY && stored[0].is_null();
                    let body = if finalized { Value::Null } else { body };
                    json!({"code": code, "body": comparable(body), "stored": comparable(stored[side].clone())})
                });
                // Not the reverse: kube-apiserver stores empty metadata fields that it never shows, and so at
                // times moves to a new version with no visible change.
                if written == [false, true] {
                    actual["needlessWrite"] = true.into();
                }
                live = stored;
                if expected != actual && ticked {
                    continue 'attempt;
                }
                if let Some(difference) = first_difference(&expected, &actual) {
                    let Request {
                        method,
                        path,
                        content_type,
                        body,
                    } = request;
                    let [(code, answer), (our_code, our_answer)] = answers;
                    return Err(format!(
                        "seed {seed}, step {step}: {difference}\n  {method} {path} {content_type} {body}\n  \
                         before: {before}\n  kube-apiserver: {code} {answer}\n  ours: {our_code} {our_answer}"
                    ));
                }
                self.codes.push(answers[0].0);
            }
            return Ok(());
        }
        Err(format!(
            "seed {seed}: the servers never answered within the same second"
        ))
    }
}

fn resource_version(object: &Value) -> &Value {
    &object["metadata"]["resourceVersion"]
}

/// The current second, once enough of it is left for two writes.
fn start_of_step() -> i64 {
    let left = 1000 - Timestamp::now().subsec_millisecond().unsigned_abs();
    if left < 50 {
        std::thread::sleep(std::time::Duration::from_millis(left.into()));
    }
    Timestamp::now().as_second()
}

/// kube-apiserver fails on an apply to a custom resource's scale that would change it. We carry it out.
fn is_scale_fault((code, body): &(u16, Value)) -> bool {
    *code == 500
        && body["message"]
            .as_str()
            .is_some_and(|text| text.ends_with("invalid group/version: autoscaling/v1"))
}

/// A body made from kube-apiserver's object gets this server's own uid and resourceVersion.
///
/// There is no answer if the handler panics, as kube-apiserver's does on a few JSON patches.
fn send(client: &Client, request: &Request, live: &Value) -> Option<(u16, Value)> {
    let mut body = request.body.clone();
    for key in ["uid", "resourceVersion"] {
        if let Some(value) = body.pointer_mut(&format!("/metadata/{key}")) {
            *value = live["metadata"][key].clone();
        }
    }
    // kube-apiserver's JSON patch `test` compares spellings, and this is how Go spells these.
    let body = body
        .to_string()
        .replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026");
    let reply = client
        .try_send(request.method, &request.path, request.content_type, body)
        .ok()?;
    Some((reply.code, reply.json()))
}

/// Without opaque values, and without the prose of refusals other than conflicts.
fn comparable(mut body: Value) -> Value {
    for path in ["/metadata/uid", "/metadata/resourceVersion", "/details/uid"] {
        body.pointer_mut(path).map(Value::take);
    }
    if body["status"] != "Failure" {
        return body;
    }
    if body["reason"] != "Conflict" {
        return json!({"reason": body["reason"]});
    }
    if let Some(Value::Array(causes)) = body.pointer_mut("/details/causes") {
        causes.sort_by_key(Value::to_string);
    }
    body
}

fn first_difference(expected: &Value, actual: &Value) -> Option<String> {
    let below = match (expected, actual) {
        _ if expected == actual => return None,
        (Value::Object(a), Value::Object(b)) => {
            let mut keys = a.keys().chain(b.keys());
            keys.find_map(|key| {
                Some(format!(
                    ".{key}{}",
                    first_difference(&expected[key], &actual[key])?
                ))
            })
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).find_map(|at| Some(format!("[{at}]{}", first_difference(&a[at], &b[at])?)))
        }
        _ => None,
    };
    below.or_else(|| {
        Some(format!(
            " is {expected} on kube-apiserver, but here {actual}"
        ))
    })
}
