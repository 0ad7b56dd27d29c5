//! Private objects stay private, in programs that are written in the most obvious way.

use std::sync::{Arc, Mutex};

use kube::ResourceExt;
use kube_delegate::{
    Attributes, Authorizer, Capability, Context, Decision, Delegate, Error, List, ListOptions,
    Result, Server, Storage, Store, User, Watch, WatchOptions,
    watch::{self, Event, Sender},
};
use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, Naive, Note, NoteStatus, Running, names, next, note},
    support::Client,
};

const NAMESPACE_CONTROLLER: &str = "system:serviceaccount:kube-system:namespace-controller";

fn is_owner(user: &User, note: &Note) -> bool {
    note.labels().get("owner") == Some(&user.name)
}

fn create(client: &Client, name: &str, owner: &str) -> Value {
    client
        .post(NOTES, &note(name, json!({"owner": owner})))
        .ok()
}

fn hand_over(client: &Client, name: &str, owner: &str) {
    let patch = json!({"metadata": {"labels": {"owner": owner}}, "spec": {"text": owner}});
    client.patch(&format!("{NOTES}/{name}"), &patch).ok();
}

fn version(list: &Value) -> &str {
    list["metadata"]["resourceVersion"].as_str().unwrap()
}

struct ReadOnly;

impl Authorizer for ReadOnly {
    async fn authorize(&self, user: &User, attributes: &Attributes) -> Result<Decision> {
        let reads = matches!(attributes.verb(), "get" | "list" | "watch");
        Ok(if reads && user.in_group("system:authenticated") {
            Decision::allow()
        } else {
            Decision::deny("read-only")
        })
    }
}

#[test]
fn an_authorizer_that_ignores_the_resource_shows_nothing_and_stops_no_controller() {
    let notes = Storage::memory().delegate::<Note>().visible_to(is_owner);
    let running = Running::start(Server::builder().authorizer(ReadOnly).resource(notes));
    create(&running.admin, "a", "alice");
    create(&running.admin, "b", "bob");
    let bob = running.client("bob");
    assert_eq!(names(&bob.get(NOTES).ok()), ["b"]);
    assert_eq!(bob.code(&format!("{NOTES}/a")), 404);
    assert_eq!(bob.delete(NOTES).code, 403);

    let deleted = running.client(NAMESPACE_CONTROLLER).delete(NOTES).ok();
    assert_eq!(names(&deleted), ["a", "b"]);
}

#[test]
fn with_no_cluster_an_impersonated_user_sees_only_their_own() {
    let running = Running::of(Storage::memory().delegate::<Note>().visible_to(is_owner));
    create(&running.admin, "a", "alice");
    create(&running.admin, "b", "bob");
    let bob = running.admin.with_header("impersonate-user", "bob");
    assert_eq!(names(&bob.get(NOTES).ok()), ["b"]);
}

/// A map that overwrites, and whose `get` hides what is not the caller's.
#[derive(Default)]
struct FiltersItself(Naive);

impl Store<Note> for FiltersItself {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        let note = self.0.get(ctx, name).await?;
        if ctx.may_see_everything().await? || is_owner(ctx.user(), &note) {
            Ok(note)
        } else {
            Err(Error::not_found())
        }
    }

    async fn create(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.0.create(ctx, note).await
    }

    async fn update(&self, ctx: &Context, note: Note) -> Result<Note> {
        self.0.update(ctx, note).await
    }
}

#[test]
fn a_create_does_not_overwrite_what_the_store_hides() {
    let running = Running::of(Delegate::new(FiltersItself::default()));
    let (alice, bob) = (running.client("alice"), running.client("bob"));
    let hers = create(&alice, "a", "alice");
    let (path, rival) = (format!("{NOTES}/a"), note("a", json!({"owner": "bob"})));
    for reply in [
        bob.post(NOTES, &rival),
        bob.put(&path, &rival),
        bob.apply(&format!("{path}?fieldManager=m"), &rival),
    ] {
        assert_eq!(reply.json()["reason"], "AlreadyExists");
    }
    assert_eq!(bob.code(&path), 404);
    assert_eq!(alice.get(&path).ok(), hers);
}

/// It keeps versions and replays a log of plain `Modified`s. Its continue token is the last name of the page.
#[derive(Default)]
struct Logged(Mutex<Log>);

#[derive(Default)]
struct Log {
    notes: std::collections::BTreeMap<String, Note>,
    events: Vec<Event<Note>>,
    watchers: Vec<Sender<Note>>,
}

impl Logged {
    fn put(&self, mut note: Note, event: fn(Note) -> Event<Note>) -> Result<Note> {
        let mut log = self.0.lock().unwrap();
        note.metadata.resource_version = Some((log.events.len() + 1).to_string());
        log.notes.insert(note.name_any(), note.clone());
        log.events.push(event(note.clone()));
        log.watchers
            .retain(|it| it.try_send(event(note.clone())).is_ok());
        Ok(note)
    }

    /// As another replica would, so that the Delegate does not see the old state.
    fn hand_over(&self, name: &str, owner: &str) {
        let mut note = self.0.lock().unwrap().notes[name].clone();
        note.labels_mut().insert("owner".into(), owner.into());
        self.put(note, Event::Modified).unwrap();
    }
}

impl Store<Note> for Logged {
    async fn get(&self, _: &Context, name: &str) -> Result<Note> {
        let log = self.0.lock().unwrap();
        log.notes.get(name).cloned().ok_or_else(Error::not_found)
    }

    async fn list(&self, _: &Context, options: &ListOptions) -> Result<List<Note>> {
        let log = self.0.lock().unwrap();
        let after = options.continue_token().unwrap_or_default();
        let rest = log.notes.values().filter(|it| *it.name_any() > *after);
        let page = Vec::from_iter(rest.take(options.limit().unwrap_or(usize::MAX)).cloned());
        let last = page.last().filter(|_| Some(page.len()) == options.limit());
        let token = last.map(ResourceExt::name_any);
        let list = List::new(page).with_resource_version(log.events.len().to_string());
        Ok(token.into_iter().fold(list, List::with_continue_token))
    }

    async fn create(&self, _: &Context, note: Note) -> Result<Note> {
        self.put(note, Event::Added)
    }

    async fn update(&self, _: &Context, note: Note) -> Result<Note> {
        self.put(note, Event::Modified)
    }

    async fn watch(&self, _: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        let mut log = self.0.lock().unwrap();
        let after = options.resource_version().map(|it| it.parse().unwrap());
        let (sender, watch) = watch::channel(256);
        for event in &log.events[after.unwrap_or(log.events.len())..] {
            sender.try_send(event.clone()).unwrap();
        }
        log.watchers.push(sender);
        Ok(watch)
    }

    fn capabilities(&self) -> &[Capability] {
        &[Capability::Versioned]
    }
}

#[test]
fn a_former_owner_is_told_although_the_store_only_says_modified() {
    let naive = Running::of(Delegate::new(Naive::default()).visible_to(is_owner));
    let logged = Running::of(Delegate::new(Logged::default()).visible_to(is_owner));
    for running in [naive, logged] {
        create(&running.admin, "a", "alice");
        let [mut alice, mut bob] =
            ["alice", "bob"].map(|user| running.client(user).watch(&format!("{NOTES}?watch=true")));
        assert_eq!(next(&mut alice, 1), ["ADDED a"]);
        for owner in ["bob", "carol", "alice"] {
            hand_over(&running.admin, "a", owner);
        }
        let left = alice.event();
        assert_eq!(
            [&left["type"], &left["object"]["spec"]["text"]],
            ["DELETED", "hello"]
        );
        assert_eq!(next(&mut alice, 1), ["ADDED a"]);
        assert_eq!(next(&mut bob, 2), ["ADDED a", "DELETED a"]);
    }
}

/// Alice's notes are picked by a selector, and then by `visible_to`.
fn each_way_to_select(check: impl Fn(&Logged, &Running, &str)) {
    let store = Arc::new(Logged::default());
    let running = Running::of(Delegate::new(store.clone()));
    check(&store, &running, "watch=true&labelSelector=owner%3Dalice");
    let store = Arc::new(Logged::default());
    let running = Running::of(Delegate::new(store.clone()).visible_to(is_owner));
    check(&store, &running, "watch=true");
}

#[test]
fn a_resumed_watch_deletes_only_what_had_matched() {
    each_way_to_select(|store, running, query| {
        for (name, owner) in [("a", "alice"), ("b", "bob"), ("c", "bob")] {
            create(&running.admin, name, owner);
        }
        let listed = running.admin.get(NOTES).ok();
        hand_over(&running.admin, "b", "carol");
        hand_over(&running.admin, "a", "carol");
        let resume = format!("{NOTES}?{query}&resourceVersion={}", version(&listed));
        let mut events = running.client("alice").watch(&resume);
        store.hand_over("c", "carol");
        store.hand_over("b", "alice");
        assert_eq!(next(&mut events, 2), ["DELETED a", "ADDED b"]);
    });
}

#[test]
fn a_resumed_watch_expires_if_it_cannot_know_what_had_matched() {
    each_way_to_select(|store, running, query| {
        let created = create(&running.admin, "secret", "bob");
        store.hand_over("secret", "carol");
        let resume = format!("{NOTES}?{query}&resourceVersion={}", version(&created));
        let event = running.client("alice").watch(&resume).event();
        assert_eq!(event["object"]["code"], 410);
        assert!(!event.to_string().contains("secret"));
    });
}

#[test]
fn no_continue_token_shows_a_hidden_name() {
    let running = Running::of(Delegate::new(Logged::default()).visible_to(is_owner));
    for (name, owner) in [("a", "alice"), ("b-secret", "bob"), ("c", "alice")] {
        create(&running.admin, name, owner);
    }
    let page = running
        .client("alice")
        .get(&format!("{NOTES}?limit=2"))
        .ok();
    assert_eq!(names(&page), ["a", "c"]);
    assert_eq!(page["metadata"]["continue"], "");
    let page = running.admin.get(&format!("{NOTES}?limit=2")).ok();
    assert_eq!(page["metadata"]["continue"], "b-secret");
}

#[test]
fn a_reply_to_a_create_can_show_what_is_never_stored() {
    let notes = Storage::memory()
        .delegate::<Note>()
        .reply_to_create(|_, mut note| async move {
            note.status = Some(NoteStatus {
                author: "hash".into(),
            });
            Ok((note, |reply: &mut Note| {
                reply.status = Some(NoteStatus {
                    author: "secret".into(),
                })
            }))
        });
    let Running { admin, .. } = &Running::of(notes);
    let mut events = admin.watch(&format!("{NOTES}?watch=true"));
    let tried = admin
        .post(&format!("{NOTES}?dryRun=All"), &note("a", json!({})))
        .ok();
    assert_eq!(tried.get("status"), None);
    let apply = || {
        admin
            .apply(&format!("{NOTES}/b?fieldManager=m"), &note("b", json!({})))
            .ok()
    };
    for created in [create(admin, "a", "alice"), apply()] {
        assert_eq!(created["status"]["author"], "secret");
        assert_eq!(events.event()["object"]["status"]["author"], "hash");
    }
    assert_eq!(apply()["status"]["author"], "hash");
    assert!(!admin.get(NOTES).text().contains("secret"));
}
