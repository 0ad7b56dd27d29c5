//! Faults that other extension servers have shipped, and Stores that fail.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use kube_delegate::{
    Context, Delegate, Error, List, ListOptions, Result, Store, Watch, WatchOptions,
    watch::{self, Event},
};
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    fixtures::{NOTES, Note, NoteSpec, Running, naive, note},
    support::eventually,
};

fn sample(name: &str) -> Note {
    let mut note = Note::new(name, NoteSpec::default());
    note.metadata.namespace = Some("default".into());
    note
}

/// Each watch has a task that sends as fast as it can, and so is nearly always blocked.
#[derive(Default)]
struct Torrent {
    senders: Arc<AtomicUsize>,
}

impl Store<Note> for Torrent {
    async fn watch(&self, _: &Context, _: &WatchOptions) -> Result<Watch<Note>> {
        let ((sender, watch), senders) = (watch::channel(1), self.senders.clone());
        senders.fetch_add(1, SeqCst);
        tokio::spawn(async move {
            while sender.send(Event::Modified(sample("a"))).await.is_ok() {}
            senders.fetch_sub(1, SeqCst);
        });
        Ok(watch)
    }
}

#[test]
fn a_client_that_goes_leaves_no_sender_behind() {
    let store = Arc::new(Torrent::default());
    let server = Running::of(Delegate::new(store.clone()));
    for n in 0..200 {
        let client = if n % 4 == 0 {
            server.admin.http1()
        } else {
            server.admin.clone()
        };
        assert_eq!(
            client.watch(&format!("{NOTES}?watch=true")).event()["type"],
            "MODIFIED"
        );
    }
    eventually("every sender to end", || store.senders.load(SeqCst) == 0);
}

#[test]
fn no_dry_run_reaches_the_store() {
    let (store, Running { admin, .. }) = &naive();
    let (path, new) = (
        format!("{NOTES}/a?dryRun=All&fieldManager=m"),
        note("a", json!({})),
    );
    assert_eq!(
        [
            admin.post(&format!("{NOTES}?dryRun=All"), &new),
            admin.put(&path, &new),
            admin.apply(&path, &new)
        ]
        .map(|r| r.code),
        [201; 3]
    );
    assert!(store.notes.lock().unwrap().is_empty());

    let stored = admin.post(NOTES, &new).ok();
    assert_eq!(
        admin
            .patch(&path, &json!({"spec": {"text": "changed"}}))
            .ok()["spec"]["text"],
        "changed"
    );
    admin.delete(&path).ok();
    admin.delete(&format!("{NOTES}?dryRun=All")).ok();
    assert_eq!(admin.get(&format!("{NOTES}/a")).ok(), stored);
}

/// Fails in the way that the name, or the label selector, says.
struct Failing;

fn fail<T>(how: &str) -> Result<T> {
    match how {
        "panic" => panic!("a secret"),
        "expired" => Err(Error::expired("too old")),
        "down" => Err(Error::unavailable("the database is down")),
        _ => Err(Error::internal("a secret")),
    }
}

impl Store<Note> for Failing {
    async fn get(&self, _: &Context, name: &str) -> Result<Note> {
        if name.starts_with("new-") {
            Err(Error::not_found())
        } else {
            fail(name)
        }
    }

    async fn create(&self, _: &Context, note: Note) -> Result<Note> {
        fail(&note.metadata.name.unwrap()["new-".len()..])
    }

    async fn list(&self, _: &Context, options: &ListOptions) -> Result<List<Note>> {
        let good = options.limit().unwrap_or(usize::MAX);
        let count = options.limit().map_or(0, |good| good + 1);
        Ok(List::new((0..count).map(move |n| {
            if n < good {
                sample("a")
            } else {
                fail("panic").unwrap()
            }
        }))
        .with_resource_version("1"))
    }

    async fn watch(&self, _: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        let how = options.label_selector().to_string();
        let Some(how) = how.strip_prefix("!late-").map(String::from) else {
            return fail(&how);
        };
        let events = (0..2).map(move |n| {
            if n == 0 {
                Ok(Event::Added(sample("a")))
            } else {
                fail(&how)
            }
        });
        Ok(Watch::from_stream(futures::stream::iter(events)))
    }
}

#[test]
fn a_failing_watch_gives_a_status() {
    let Running { admin, .. } = &Running::of(Delegate::new(Failing));
    let watch = |how: &str| format!("{NOTES}?watch=true&labelSelector={how}");
    for (how, code) in [("down", 503), ("internal", 500), ("panic", 500)] {
        let reply = admin.get(&watch(how));
        assert_eq!(
            (reply.code, &reply.json()["kind"]),
            (code, &json!("Status"))
        );
    }
    for (how, before, code) in [
        ("expired", 0, 410),
        ("!late-down", 1, 503),
        ("!late-panic", 1, 500),
    ] {
        let events: Vec<_> = admin.watch(&watch(how)).collect();
        assert_eq!(
            (
                events.len(),
                &events[before]["type"],
                &events[before]["object"]["code"]
            ),
            (before + 1, &json!("ERROR"), &json!(code))
        );
    }
}

#[test]
fn panics_and_internal_errors_are_a_500_that_tells_nothing() {
    let Running { admin, .. } = &Running::of(Delegate::new(Failing));
    for how in ["panic", "internal"] {
        let created = admin.post(NOTES, &note(&format!("new-{how}"), json!({})));
        for reply in [
            admin.get(&format!("{NOTES}/{how}")),
            created,
            admin.get(&format!("{NOTES}?limit=3")),
        ] {
            assert_eq!(
                (reply.code, &reply.json()["reason"]),
                (500, &json!("InternalError"))
            );
            assert!(!reply.text().contains("secret"));
        }
    }
    // Once the headers have gone, all that is left is to make sure that the reply cannot pass for whole.
    assert!(
        admin
            .try_send("GET", &format!("{NOTES}?limit=5000"), "", "")
            .is_err()
    );
    assert_eq!(admin.code("/readyz"), 200);
}

/// Its create waits halfway.
#[derive(Default)]
struct Slow {
    go_on: Notify,
    finished: AtomicUsize,
}

impl Store<Note> for Slow {
    async fn create(&self, _: &Context, note: Note) -> Result<Note> {
        self.go_on.notified().await;
        self.finished.fetch_add(1, SeqCst);
        Ok(note)
    }
}

#[test]
fn a_write_is_not_dropped_halfway_when_its_client_gives_up() {
    let store = Arc::new(Slow::default());
    let server = Running::of(Delegate::new(store.clone()));
    let reply = server
        .admin
        .post(&format!("{NOTES}?timeout=500ms"), &note("a", json!({})));
    assert_eq!(
        (reply.code, &reply.json()["reason"]),
        (504, &json!("Timeout"))
    );
    store.go_on.notify_one();
    eventually("the write to finish", || store.finished.load(SeqCst) == 1);
}
