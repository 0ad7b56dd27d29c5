//! Clients that make random requests, and record each with its answer.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use serde_json::{Value, json};

use super::model::{Answer, Call, Request};
use crate::{NOTES, note, support::Client};

const JSON: &str = "application/json";

/// By object, every call that may have had an effect or has an answer.
#[derive(Default)]
pub(super) struct Recording {
    pub(super) calls: Mutex<BTreeMap<String, Vec<Call>>>,
    last_value: AtomicU64,
}

pub(super) struct Caller<'a> {
    recording: &'a Recording,
    /// By name, the object as this caller last saw it.
    seen: BTreeMap<String, Value>,
}

impl<'a> Caller<'a> {
    pub(super) fn new(recording: &'a Recording) -> Self {
        Self {
            recording,
            seen: BTreeMap::new(),
        }
    }

    /// Whether it got a definite answer.
    pub(super) fn call_at_random(
        &mut self,
        client: &Client,
        names: &[String],
        random: &mut fastrand::Rng,
    ) -> bool {
        let name = &names[random.usize(..names.len())];
        let new = self.recording.last_value.fetch_add(1, Relaxed) + 1;
        let request = match (random.u8(..10), self.seen.get(name)) {
            (0, _) => return self.list(client, names),
            (1, _) => Request::Delete,
            (2 | 3, _) => Request::Create(new),
            (4, _) => Request::Patch(new),
            (5..=7, Some(seen)) => Request::Replace {
                old: value_of(seen),
                new,
            },
            _ => Request::Read,
        };
        self.call(client, name, request)
    }

    pub(super) fn call(&mut self, client: &Client, name: &str, request: Request) -> bool {
        let path = format!("{NOTES}/{name}");
        let sent = Instant::now();
        let reply = match request {
            Request::Read => client.try_send("GET", &path, JSON, String::new()),
            Request::Delete => client.try_send("DELETE", &path, JSON, String::new()),
            Request::Create(new) => client.try_send(
                "POST",
                NOTES,
                JSON,
                note(name, json!({"value": new})).to_string(),
            ),
            Request::Patch(new) => client.try_send(
                "PATCH",
                &path,
                "application/merge-patch+json",
                json!({"spec": {"value": new}}).to_string(),
            ),
            Request::Replace { new, .. } => {
                let mut object = note(name, json!({"value": new}));
                object["metadata"]["resourceVersion"] =
                    self.seen[name]["metadata"]["resourceVersion"].clone();
                client.try_send("PUT", &path, JSON, object.to_string())
            }
        };
        let answer = match reply {
            Ok(reply) => match (reply.code, request) {
                (200 | 201, Request::Delete) => Answer::Done,
                (200 | 201, _) => {
                    let object = reply.json();
                    let value = value_of(&object);
                    self.seen.insert(name.into(), object);
                    if matches!(request, Request::Read) {
                        Answer::Found(value)
                    } else {
                        Answer::Done
                    }
                }
                (404, _) => Answer::NotFound,
                // These have no precondition. The server gave up retrying, and changed nothing.
                (409, Request::Patch(_) | Request::Delete) => return true,
                (409, _) => Answer::Conflict,
                (429 | 503 | 504, _) => Answer::Unknown,
                _ => panic!("{request:?}: {}", reply.text()),
            },
            Err(_) => Answer::Unknown,
        };
        if answer != Answer::Unknown || !matches!(request, Request::Read) {
            self.record(name, request, answer, sent);
        }
        answer != Answer::Unknown
    }

    /// A list is a read of each object.
    pub(super) fn list(&mut self, client: &Client, names: &[String]) -> bool {
        let sent = Instant::now();
        let reply = client.try_send("GET", NOTES, JSON, String::new());
        let Some(list) = reply
            .ok()
            .filter(|reply| reply.code == 200)
            .map(|reply| reply.json())
        else {
            return false;
        };
        for name in names {
            let found = list["items"]
                .as_array()
                .unwrap()
                .iter()
                .find(|item| item["metadata"]["name"] == **name);
            self.record(
                name,
                Request::Read,
                found.map_or(Answer::NotFound, |item| Answer::Found(value_of(item))),
                sent,
            );
        }
        true
    }

    fn record(&self, name: &str, request: Request, answer: Answer, sent: Instant) {
        let call = Call {
            request,
            answer,
            sent,
            answered: Instant::now(),
        };
        self.recording
            .calls
            .lock()
            .unwrap()
            .entry(name.into())
            .or_default()
            .push(call);
    }
}

fn value_of(object: &Value) -> u64 {
    object["spec"]["value"].as_u64().unwrap()
}
