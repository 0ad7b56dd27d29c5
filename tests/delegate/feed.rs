//! A Store whose lists and watches come from a `Feed`, with replicas that share nothing but the data.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use kube::ResourceExt;
use kube_delegate::{
    Context, Delegate, Error, Feed, FeedWriter, List, ListOptions, Result, Store, Watch,
    WatchOptions, testing::check_store,
};
use serde_json::{Value, json};

use crate::fixtures::{NOTES, Note, NoteSpec, Running, names, next, note};

/// The data, which tells each replica that follows it of every change.
#[derive(Default)]
struct Table {
    rows: BTreeMap<(Option<String>, String), Note>,
    followers: Vec<FeedWriter<Note>>,
}

#[derive(Clone)]
struct Replica {
    table: Arc<Mutex<Table>>,
    feed: Feed<Note>,
}

impl Replica {
    fn of(table: &Arc<Mutex<Table>>) -> Self {
        let replica = Self {
            table: table.clone(),
            feed: Feed::new(),
        };
        replica.follow();
        replica
    }

    fn follow(&self) {
        let mut table = self.table.lock().unwrap();
        let writer = self.feed.fill(table.rows.values().cloned()).unwrap();
        table.followers.push(writer);
    }

    fn serve(&self) -> Running {
        Running::of(Delegate::new(self.clone()))
    }

    fn put(&self, note: Note) -> Result<Note> {
        let mut table = self.table.lock().unwrap();
        table
            .rows
            .insert((note.namespace(), note.name_any()), note.clone());
        table.followers.iter().try_for_each(|it| it.set(&note))?;
        Ok(note)
    }
}

impl Store<Note> for Replica {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        let key = (ctx.namespace().map(Into::into), name.into());
        let table = self.table.lock().unwrap();
        table.rows.get(&key).cloned().ok_or_else(Error::not_found)
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Note>> {
        self.feed.list(ctx, options).await
    }

    async fn create(&self, _: &Context, note: Note) -> Result<Note> {
        self.put(note)
    }

    async fn update(&self, _: &Context, note: Note) -> Result<Note> {
        self.put(note)
    }

    async fn delete(&self, ctx: &Context, note: Note) -> Result<Note> {
        let mut table = self.table.lock().unwrap();
        table.rows.remove(&(note.namespace(), note.name_any()));
        for follower in &table.followers {
            follower.remove(ctx.namespace(), &note.name_any());
        }
        Ok(note)
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        self.feed.watch(ctx, options).await
    }
}

fn watch_from(object: &Value, selector: &str) -> String {
    let version = object["metadata"]["resourceVersion"].as_str().unwrap();
    format!("{NOTES}?watch=true&resourceVersion={version}&labelSelector={selector}")
}

fn set_tier(running: &Running, name: &str, tier: &str) {
    let patch = json!({"metadata": {"labels": {"tier": tier}}});
    running.admin.patch(&format!("{NOTES}/{name}"), &patch).ok();
}

#[tokio::test]
async fn it_conforms() {
    let sample = Note::new("sample", NoteSpec::default());
    check_store(Replica::of(&Arc::default()), sample)
        .await
        .unwrap();
}

#[test]
fn pages_and_watches_go_on_at_a_replica_that_started_later() {
    let table = Arc::default();
    let first = Replica::of(&table).serve();
    for name in ["a", "b", "c"] {
        first
            .admin
            .post(NOTES, &note(name, json!({"tier": "gold"})))
            .ok();
    }
    let page = first.admin.get(&format!("{NOTES}?limit=2")).ok();
    let second = Replica::of(&table).serve();
    set_tier(&first, "a", "tin");
    set_tier(&first, "a", "lead");
    first.admin.delete(&format!("{NOTES}/c")).ok();

    let token = page["metadata"]["continue"].as_str().unwrap();
    let rest = second
        .admin
        .get(&format!("{NOTES}?limit=2&continue={token}"))
        .ok();
    assert_eq!([names(&page), names(&rest)].concat(), ["a", "b", "c"]);
    assert_eq!(
        rest["metadata"],
        json!({"continue": "", "resourceVersion": page["metadata"]["resourceVersion"]})
    );

    let left = second
        .admin
        .watch(&watch_from(&page, "tier%3Dgold"))
        .event();
    assert_eq!(
        [&left["type"], &left["object"]["metadata"]["name"]],
        ["DELETED", "a"]
    );
    let mut resumed = first.admin.watch(&watch_from(&left["object"], ""));
    let mut cached = resumed.event()["object"].take();
    assert_eq!(cached["metadata"]["labels"]["tier"], "lead");
    assert_eq!(next(&mut resumed, 1), ["DELETED c"]);

    // A controller writes back what its watch was sent, and that works once.
    cached["spec"]["text"] = "edited".into();
    let codes = [&second, &first].map(|it| it.admin.put(&format!("{NOTES}/a"), &cached).code);
    assert_eq!(codes, [200, 409]);
}

#[test]
fn a_feed_that_is_out_of_step_says_so_and_then_tells_what_it_missed() {
    let table = Arc::default();
    let replica = Replica::of(&table);
    let running = replica.serve();
    let admin = &running.admin;
    admin.post(NOTES, &note("a", json!({}))).ok();
    let listed = admin.get(NOTES).ok();
    let mut open = admin.watch(&watch_from(&listed, ""));

    table.lock().unwrap().followers.clear();
    assert_eq!(open.event()["object"]["code"], 503);
    assert_eq!(admin.code(NOTES), 503);
    admin.delete(&format!("{NOTES}/a")).ok();
    admin.post(NOTES, &note("b", json!({}))).ok();

    replica.follow();
    assert_eq!(
        next(&mut admin.watch(&watch_from(&listed, "")), 2),
        ["DELETED a", "ADDED b"]
    );
}

#[test]
fn a_client_that_is_too_far_behind_is_told_to_list_again() {
    let replica = Replica::of(&Arc::default());
    let Running { admin, .. } = &replica.serve();
    for name in ["a", "b"] {
        admin.post(NOTES, &note(name, json!({}))).ok();
    }
    let page = admin.get(&format!("{NOTES}?limit=1")).ok();
    let mut large: Note = serde_json::from_value(page["items"][0].clone()).unwrap();
    large.metadata.resource_version = None;
    for n in 0..36 {
        large.spec.text = n.to_string() + &"-".repeat(1 << 20);
        replica.put(large.clone()).unwrap();
    }
    assert_eq!(
        admin.watch(&watch_from(&page, "")).event()["object"]["code"],
        410
    );
    let go_on = |from: &Value| {
        let token = from["metadata"]["continue"].as_str().unwrap();
        admin.get(&format!("{NOTES}?limit=1&continue={token}"))
    };
    let refusal = go_on(&page);
    assert_eq!(refusal.code, 410);
    assert_eq!(names(&go_on(&refusal.json()).ok()), ["b"]);
    assert_eq!(admin.code(&format!("{NOTES}?continue=damaged")), 400);
}

/// Lists only the gold notes, to a caller who may not see everything.
struct GoldOnly(Replica);

impl Store<Note> for GoldOnly {
    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Note>> {
        let sees_all = ctx.may_see_everything().await?;
        let list = self.0.list(ctx, options).await?;
        Ok(list.filter(move |note| sees_all || note.labels()["tier"] == "gold"))
    }
}

#[test]
fn neither_a_token_nor_a_bookmark_tells_of_a_hidden_object() {
    let replica = Replica::of(&Arc::default());
    let gold = Delegate::new(replica.clone()).visible_to(|_, note| note.labels()["tier"] == "gold");
    let running = Running::of(gold);
    for (name, tier) in [("a", "gold"), ("b", "tin"), ("c", "gold")] {
        let note = note(name, json!({"tier": tier}));
        running.admin.post(NOTES, &note).ok();
    }
    let filtering = Running::of(Delegate::new(GoldOnly(replica)));
    let paged = format!("{NOTES}?limit=2");
    let page = filtering.client("alice").get(&paged).ok();
    assert_eq!(names(&page), ["a", "c"]);
    assert_eq!(page["metadata"]["continue"], "");
    assert_eq!(names(&filtering.admin.get(&paged).ok()), ["a", "b"]);

    let mut events = running.client("alice").watch(&watch_from(&page, ""));
    set_tier(&running, "a", "lead");
    let left = events.event()["object"].take();
    let version = left["metadata"]["resourceVersion"].as_str().unwrap();
    assert!(version.starts_with("hidden~"), "{version}");
    let mut resumed = running.client("alice").watch(&watch_from(&left, ""));
    set_tier(&running, "b", "gold");
    assert_eq!(resumed.event()["object"]["metadata"]["name"], "b");
}
