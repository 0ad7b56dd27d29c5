//! The events of one request, from its arrival to the end of its response.
//!
//! <https://kubernetes.io/docs/reference/config-api/apiserver-audit.v1/#audit-k8s-io-v1-Event>

use std::{net::IpAddr, sync::Arc};

use http::{header, request::Parts};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    Auditor,
    options::Mode,
    policy::{Level, Stage, Verdict},
    response::without_managed_fields,
    sink::Receipt,
};
use crate::{
    api::{
        audit::AuditNotes,
        auth::{Attributes, User},
    },
    base::{
        blocking,
        counters::{AUDIT_EVENTS, AUDIT_REJECTIONS},
        error::{Error, Result},
        room::Claim,
        weight::while_parsed,
    },
    semantics::codec,
};

/// A larger response is left out of its event.
const MAX_RESPONSE_BYTES: usize = 8 << 20;
const MAX_STATUS_BYTES: usize = 256 << 10;
const MAX_USER_AGENT_BYTES: usize = 1024;
const MAX_SOURCE_IPS: usize = 32;
/// The code of a request whose client went before there was an answer.
const CLIENT_GONE: u16 = 499;

/// A request, once its caller is known.
pub(crate) struct Arrival<'a> {
    pub head: &'a Parts,
    pub attributes: &'a Attributes,
    pub audit_id: &'a str,
    pub address: IpAddr,
    /// Before impersonation. `None` if authentication has failed.
    pub user: Option<&'a User>,
    pub impersonated: Option<&'a User>,
    /// A watch or a route, whose response is not recorded.
    pub is_long_running: bool,
    pub secrecy: Secrecy,
}

/// What no policy can have recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Secrecy {
    Nothing,
    /// It holds a secret that is shown once.
    Response,
    /// A client may send that secret back.
    Bodies,
}

/// Dropping it sends the last event, unless that has been sent.
pub(crate) struct Trail {
    pub notes: Arc<AuditNotes>,
    auditor: Arc<Auditor>,
    verdict: Verdict,
    secrecy: Secrecy,
    is_long_running: bool,
    /// The fields that are known from the start.
    fields: Map<String, Value>,
    status: Value,
    response: Response,
    /// `None` once it has been sent.
    last_stage: Option<Stage>,
}

enum Response {
    Unwanted,
    Kept {
        bytes: Vec<u8>,
        is_yaml: bool,
        claim: Claim,
    },
    TooLarge,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    #[serde(flatten)]
    fields: &'a Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_object: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_object: Option<&'a RawValue>,
}

impl Trail {
    /// Fails if a sink is `blocking-strict`, and cannot take the first event.
    pub(super) async fn begin(
        auditor: Arc<Auditor>,
        verdict: Verdict,
        arrival: Arrival<'_>,
    ) -> Result<Self> {
        let Arrival {
            secrecy,
            is_long_running,
            ..
        } = arrival;
        let wants_body = verdict.level >= Level::Request && secrecy != Secrecy::Bodies;
        let wants_response = verdict.level == Level::RequestResponse
            && secrecy == Secrecy::Nothing
            && !is_long_running
            && arrival.attributes.path().is_none();
        let mut trail = Self {
            notes: Arc::new(AuditNotes::new(wants_body, verdict.omits_managed_fields)),
            fields: first_fields(&arrival, verdict.level),
            status: Value::Null,
            response: match wants_response {
                true => Response::Kept {
                    bytes: Vec::new(),
                    is_yaml: false,
                    claim: auditor.responses.claim_nothing(),
                },
                false => Response::Unwanted,
            },
            // kube-apiserver has this one event for a caller whom it does not know.
            last_stage: Some(if arrival.user.is_some() {
                Stage::ResponseComplete
            } else {
                Stage::ResponseStarted
            }),
            auditor,
            verdict,
            secrecy,
            is_long_running: is_long_running && arrival.user.is_some(),
        };
        let receipts = if arrival.user.is_some() {
            trail.send(Stage::RequestReceived)
        } else {
            Vec::new()
        };
        if !trail.wait_for(receipts).await {
            AUDIT_REJECTIONS.add([]);
            trail.last_stage = None;
            return Err(Error::internal_shown("failed to store audit event"));
        }
        trail.fields.extend(
            arrival
                .impersonated
                .map(|user| ("impersonatedUser".into(), json!(user))),
        );
        trail.status = json!({"metadata": {}, "code": CLIENT_GONE});
        Ok(trail)
    }

    /// If so, the response must not be compressed, and is to be given to [`keep`](Self::keep).
    pub(crate) fn wants_response(&self) -> bool {
        matches!(self.response, Response::Kept { .. })
    }

    /// Notes the head of the response. `whole` is its body, if that may be a `Status`.
    pub(crate) fn respond(&mut self, code: u16, is_yaml: bool, whole: Option<&[u8]>) {
        let parsed =
            whole
                .filter(|it| it.len() <= MAX_STATUS_BYTES)
                .and_then(|body| match is_yaml {
                    true => codec::yaml::parse(body, MAX_STATUS_BYTES).ok(),
                    false => codec::json::parse(body).ok(),
                });
        self.status = json!({"metadata": {}, "code": code});
        if let Some(status) = parsed
            .map(|it| it.value)
            .filter(|it| it["kind"] == "Status" && it["apiVersion"] == "v1")
        {
            // A refusal may quote the body.
            let fields =
                &["status", "reason", "message", "details"][..if self.secrecy == Secrecy::Bodies {
                    2
                } else {
                    4
                }];
            for field in fields.iter().filter(|field| !status[**field].is_null()) {
                self.status[field] = status[field].clone();
            }
        }
        if let Response::Kept {
            is_yaml: kept_as_yaml,
            ..
        } = &mut self.response
        {
            *kept_as_yaml = is_yaml;
        }
        if self.is_long_running {
            self.send(Stage::ResponseStarted);
        }
    }

    /// The next part of the response's body.
    pub(crate) fn keep(&mut self, chunk: &[u8]) {
        if let Response::Kept { bytes, claim, .. } = &mut self.response {
            let size = bytes.len() + chunk.len();
            match size <= MAX_RESPONSE_BYTES && claim.resize(size) {
                true => bytes.extend_from_slice(chunk),
                false => self.response = Response::TooLarge,
            }
        }
    }

    pub(crate) fn note_panic(&mut self) {
        self.last_stage = Some(Stage::Panic);
    }

    /// Sends the last event, and waits for the sinks that block.
    pub(crate) async fn end(&mut self) {
        let receipts = self.send_last();
        self.wait_for(receipts).await;
    }

    fn send_last(&mut self) -> Vec<Receipt> {
        self.last_stage
            .take()
            .map(|stage| self.send(stage))
            .unwrap_or_default()
    }

    /// False if a strict sink has not written the event.
    async fn wait_for(&self, receipts: Vec<Receipt>) -> bool {
        let mut is_written = true;
        for (sink, receipt) in self.auditor.sinks.iter().zip(receipts) {
            is_written &= sink.wait_for(receipt).await || sink.mode != Mode::BlockingStrict;
        }
        is_written
    }

    /// Gives a receipt for each sink, or none if the stage is omitted.
    fn send(&self, stage: Stage) -> Vec<Receipt> {
        if self.verdict.omitted_stages.contains(&stage) {
            return Vec::new();
        }
        AUDIT_EVENTS.add([]);
        let is_answered = stage != Stage::RequestReceived;
        let response = match &self.response {
            Response::Kept { bytes, is_yaml, .. } if is_answered && !bytes.is_empty() => {
                Some(blocking::if_large(bytes.len(), || {
                    self.response_object(bytes, *is_yaml)
                }))
            }
            Response::TooLarge => Some(None),
            _ => None,
        };
        let (fields, noted) = (self.fields_at(stage), self.notes.noted.lock());
        let line = |request_object, response_object, is_truncated| {
            let mut fields = fields.clone();
            if is_truncated {
                fields.entry("annotations").or_insert(json!({}))["audit.k8s.io/truncated"] =
                    "true".into();
            }
            let event = serde_json::to_string(&Event {
                fields: &fields,
                request_object,
                response_object,
            });
            // In JSON, a line can only end between tokens.
            Arc::<str>::from(event.unwrap_or_default().replace(['\n', '\r'], " "))
        };
        let whole = line(
            noted.body.as_deref(),
            response.as_ref().and_then(|it| it.as_deref()),
            matches!(response, Some(None)),
        );
        let for_sink = |max_bytes| {
            if whole.len() <= max_bytes {
                whole.clone()
            } else {
                line(None, None, true)
            }
        };
        self.auditor
            .sinks
            .iter()
            .map(|sink| sink.send(for_sink(sink.max_event_bytes)))
            .collect()
    }

    fn fields_at(&self, stage: Stage) -> Map<String, Value> {
        let (mut fields, noted) = (self.fields.clone(), self.notes.noted.lock());
        fields.insert("stage".into(), json!(stage));
        fields.insert("stageTimestamp".into(), now());
        if let Some(Value::Object(reference)) = fields.get_mut("objectRef") {
            for (field, value) in &noted.reference {
                reference.entry(field).or_insert_with(|| value.clone());
            }
        }
        let mut annotations = noted.annotations.clone();
        if !noted.validation_failures.is_empty() {
            annotations.insert(
                "validation.policy.admission.k8s.io/validation_failure".into(),
                json!(noted.validation_failures).to_string(),
            );
        }
        // Admission may quote the body too.
        annotations.retain(|key, _| {
            self.secrecy != Secrecy::Bodies || key.starts_with("authorization.k8s.io/")
        });
        fields
            .extend((!annotations.is_empty()).then(|| ("annotations".into(), json!(annotations))));
        fields.extend(
            (!self.status.is_null()).then(|| ("responseStatus".into(), self.status.clone())),
        );
        fields
    }

    /// `None` if the response was cut short.
    fn response_object(&self, bytes: &[u8], is_yaml: bool) -> Option<Box<RawValue>> {
        let json: Box<RawValue> = match is_yaml {
            true => while_parsed(bytes, || {
                let parsed = codec::yaml::parse(bytes, MAX_RESPONSE_BYTES).ok();
                Ok(parsed.and_then(|it| serde_json::value::to_raw_value(&it.value).ok()))
            })
            .ok()??,
            false => serde_json::from_slice(bytes).ok()?,
        };
        if self.verdict.omits_managed_fields {
            without_managed_fields(&json)
        } else {
            Some(json)
        }
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        self.send_last();
    }
}

fn first_fields(arrival: &Arrival<'_>, level: Level) -> Map<String, Value> {
    let Arrival {
        head,
        attributes: request,
        ..
    } = arrival;
    let mut fields = json!({
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "level": level,
        "auditID": arrival.audit_id,
        "requestURI": head.uri.path_and_query().map_or("", |it| it.as_str()),
        "verb": request.verb(),
        "user": arrival.user.map_or(json!({}), |user| json!(user)),
        "sourceIPs": source_ips(arrival),
        "requestReceivedTimestamp": now(),
    });
    if let Some(agent) = head.headers.get(header::USER_AGENT) {
        let (start, rest) = agent
            .as_bytes()
            .split_at(agent.len().min(MAX_USER_AGENT_BYTES));
        fields["userAgent"] = (String::from_utf8_lossy(start)
            + if rest.is_empty() { "" } else { "...TRUNCATED" })
        .into();
    }
    let reference = [
        ("resource", request.resource()),
        ("namespace", request.namespace()),
        ("name", request.name()),
        ("apiGroup", request.group()),
        ("apiVersion", &request.version),
        ("subresource", request.subresource()),
    ];
    if request.path().is_none() {
        fields["objectRef"] = reference
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .collect();
    }
    fields
        .as_object_mut()
        .map(std::mem::take)
        .unwrap_or_default()
}

/// What the headers claim, and then where the connection is from, which alone cannot be forged.
fn source_ips(arrival: &Arrival<'_>) -> Vec<IpAddr> {
    let header = |name| {
        arrival
            .head
            .headers
            .get(name)
            .and_then(|it| it.to_str().ok())
            .unwrap_or_default()
    };
    let forwarded = header("x-forwarded-for")
        .split(',')
        .filter_map(|it| it.trim().parse().ok());
    let mut addresses: Vec<IpAddr> = forwarded.take(MAX_SOURCE_IPS).collect();
    let real = header("x-real-ip")
        .parse()
        .ok()
        .filter(|it| !addresses.contains(it));
    addresses.extend(real);
    if addresses.last() != Some(&arrival.address) {
        addresses.push(arrival.address);
    }
    addresses
}

fn now() -> Value {
    format!("{:.6}", Timestamp::now()).into()
}
