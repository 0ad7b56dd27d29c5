//! The terms of `docs/reference/queries.md`, as a Store's author and a client meet them.

mod model;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use kube::ResourceExt;
use kube_delegate::{Column, Context, Delegate, List, ListOptions, Result, Storage, Store};
use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, Note, Running, names, next, note},
    support::Client,
};

const EVERYWHERE: &str = "/apis/test.example.com/v1/notes";

/// `path` ends in `?` or `&`.
fn url(path: &str, selector: &str) -> String {
    format!(
        "{path}fieldSelector={}",
        String::from_iter(form_urlencoded::byte_serialize(selector.as_bytes()))
    )
}

fn notes(selector: &str) -> String {
    url(&format!("{NOTES}?"), selector)
}

fn create(client: &Client, name: &str, owner: &str, stars: u8) {
    let mut note = note(name, json!({"owner": owner}));
    note["spec"]["stars"] = stars.into();
    client.post(NOTES, &note).ok();
}

fn stocked(delegate: Delegate<Note>) -> Running {
    let running = Running::of(delegate);
    for (name, owner, stars) in [
        ("a", "alice", 1),
        ("b", "bob", 5),
        ("c", "bob", 3),
        ("d", "alice", 9),
    ] {
        create(&running.admin, name, owner, stars);
    }
    running
}

fn cells(table: &Value) -> Value {
    table["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["cells"].clone())
        .collect()
}

#[test]
fn what_is_hidden_is_never_counted_or_ranked() {
    let is_owner = |user: &kube_delegate::User, note: &Note| note.labels()["owner"] == user.name;
    let running = stocked(Storage::memory().delegate::<Note>().visible_to(is_owner));
    let (admin, bob) = (&running.admin, running.client("bob"));
    let (best, total) = (notes("@sort=-spec.stars,@top=1"), notes("@count="));
    let mut watches = [admin, &bob].map(|client| client.watch(&format!("{best}&watch=true")));
    assert_eq!(
        watches.each_mut().map(|it| next(it, 1)),
        [["ADDED d"], ["ADDED b"]]
    );
    assert_eq!(
        [admin, &bob].map(|it| cells(&it.get(&total).ok())),
        [json!([[4]]), json!([[2]])]
    );
    assert_eq!(bob.get(&best).ok()["metadata"]["remainingItemCount"], 1);

    create(admin, "e", "alice", 10);
    admin
        .patch(
            &format!("{NOTES}/b"),
            &json!({"metadata": {"labels": {"owner": "alice"}}}),
        )
        .ok();
    assert_eq!(
        watches.each_mut().map(|it| next(it, 2)),
        [["DELETED d", "ADDED e"], ["DELETED b", "ADDED c"]]
    );
}

#[test]
fn a_successor_can_be_written_with_the_version_of_its_event() {
    let Running { admin, .. } = &stocked(Storage::memory().delegate());
    let mut events = admin.watch(&format!("{}&watch=true", notes("@top=1")));
    events.event();
    admin.delete(&format!("{NOTES}/a")).ok();
    let mut successor = events.nth(1).unwrap()["object"].clone();
    successor["spec"]["text"] = "changed".into();
    assert_eq!(
        [(); 2].map(|()| admin.put(&format!("{NOTES}/b"), &successor).code),
        [200, 409]
    );
}

#[test]
fn chosen_columns_and_counts_are_tables_over_a_websocket_too() {
    let doubled = |note: &Note| note.spec.stars.map(|stars| 2 * stars);
    let Running { admin, .. } = &stocked(
        Storage::memory()
            .delegate()
            .column(Column::integer("Doubled"), doubled),
    );
    let window = notes("doubled>=6,@sort=Doubled,@top=1,@columns=Name|Doubled|spec.text");
    let table = admin.get(&window).ok();
    assert_eq!(
        (cells(&table), &table["rows"][0]["object"]["kind"]),
        (json!([["c", 6, "hello"]]), &json!("PartialObjectMetadata"))
    );

    let mut rows = admin.websocket(&format!("{window}&watch=true&allowWatchBookmarks=true"));
    let mut counts = admin.websocket(&format!(
        "{}&watch=true",
        notes("@count=metadata.labels[owner]")
    ));
    assert_eq!(cells(&rows.event()["object"]), json!([["c", 6, "hello"]]));
    assert_eq!(rows.event()["type"], "BOOKMARK");
    assert_eq!(
        cells(&counts.event()["object"]),
        json!([["alice", 2], ["bob", 2]])
    );
    admin.delete(&format!("{NOTES}/c")).ok();
    let added = std::iter::repeat_with(|| rows.event()).find(|event| event["type"] == "ADDED");
    assert_eq!(
        cells(&added.unwrap()["object"]),
        json!([["b", 10, "hello"]])
    );
    assert_eq!(
        cells(&counts.event()["object"]),
        json!([["alice", 2], ["bob", 1]])
    );
}

#[test]
fn counts_are_sent_again_only_when_they_have_changed() {
    let Running { admin, .. } = &stocked(Storage::memory().delegate());
    let mut counts = admin.watch(&format!("{}&watch=true", notes("@count=")));
    assert_eq!(cells(&counts.event()["object"]), json!([[4]]));
    admin
        .patch(&format!("{NOTES}/a"), &json!({"spec": {"stars": 2}}))
        .ok();
    assert_eq!(counts.within(Duration::from_millis(1500)), None);
    create(admin, "e", "bob", 0);
    assert_eq!(cells(&counts.event()["object"]), json!([[5]]));
}

#[test]
fn a_row_that_has_grown_too_old_since_the_list_leaves_the_window() {
    let Running { admin, .. } = &stocked(Storage::memory().delegate());
    let window = notes("metadata.creationTimestamp<=6s,@top=1");
    let list = admin.get(&window).ok();
    assert_eq!(names(&list), ["a"]);
    std::thread::sleep(Duration::from_secs(6));
    create(admin, "young", "bob", 0);
    let version = list["metadata"]["resourceVersion"].as_str().unwrap();
    let mut events = admin.watch(&format!("{window}&watch=true&resourceVersion={version}"));
    assert_eq!(next(&mut events, 2), ["DELETED a", "ADDED young"]);
    for path in [format!("{NOTES}/a"), NOTES.into()] {
        admin.get(&format!("{path}?resourceVersion={version}")).ok();
    }
}

#[test]
fn the_viewers_of_a_large_window_share_one_copy_of_it() {
    let Running { admin, .. } = &Running::of(Storage::memory().delegate::<Note>());
    let mut large = note("large", json!({}));
    large["spec"]["text"] = "x".repeat(2 << 20).into();
    admin.post(NOTES, &large).ok();
    let viewers = Vec::from_iter((0..24).map(|n| {
        create(admin, &format!("unrelated-{n}"), "bob", 0);
        let version = admin.get(&notes("@top=0")).ok()["metadata"]["resourceVersion"].clone();
        admin.watch(&format!(
            "{}&watch=true&resourceVersion={}",
            notes("Name=large,@top=1"),
            version.as_str().unwrap()
        ))
    }));
    admin.delete(&format!("{NOTES}/large")).ok();
    for mut events in viewers {
        assert_eq!(next(&mut events, 1), ["DELETED large"]);
    }
    admin.post(NOTES, &large).ok();
    assert_eq!(
        admin.code(&notes("@columns=spec|spec|spec|spec,Name=large")),
        400
    );
}

/// It gives one note at a time.
struct Pager(Vec<Note>);

impl Store<Note> for Pager {
    async fn list(&self, _: &Context, options: &ListOptions) -> Result<List<Note>> {
        let n = options
            .continue_token()
            .map_or(0, |token| token.parse().unwrap());
        let page = List::new([self.0[n].clone()]).with_resource_version("7");
        Ok(if n + 1 < self.0.len() {
            page.with_continue_token((n + 1).to_string())
        } else {
            page
        })
    }
}

#[test]
fn a_store_that_pages_unasked_is_read_to_its_end() {
    let made = |name| serde_json::from_value(note(name, json!({}))).unwrap();
    let mut all: Vec<Note> = ["a", "b", "c"].map(made).into();
    all.iter_mut()
        .for_each(|it| it.metadata.namespace = Some("default".into()));
    let Running { admin, .. } = &Running::of(Delegate::new(Pager(all)));
    assert_eq!(
        names(&admin.get(&notes("@sort=-Name,@top=2")).ok()),
        ["c", "b"]
    );
    assert_eq!(cells(&admin.get(&notes("@count=")).ok()), json!([[3]]));
}

#[test]
fn a_watch_with_an_order_begins_in_that_order() {
    let Running { admin, .. } = &stocked(Storage::memory().delegate());
    let mut events = admin.watch(&format!(
        "{}&watch=true",
        notes("@sort=-spec.stars,spec.stars>=3")
    ));
    assert_eq!(next(&mut events, 3), ["ADDED d", "ADDED b", "ADDED c"]);
    admin
        .patch(&format!("{NOTES}/b"), &json!({"spec": {"stars": 2}}))
        .ok();
    assert_eq!(next(&mut events, 1), ["DELETED b"]);
}

#[test]
fn deleting_a_collection_takes_filters_and_nothing_else() {
    let Running { admin, .. } = &stocked(Storage::memory().delegate());
    for refused in [
        "@top=1",
        "@skip=0",
        "@sort=Name",
        "@count=",
        "@columns=*",
        "spec.starz<=3",
    ] {
        assert_eq!(admin.delete(&notes(refused)).code, 400, "{refused}");
    }
    assert_eq!(
        names(&admin.delete(&notes("spec.stars<=3")).ok()),
        ["a", "c"]
    );
    assert_eq!(names(&admin.get(NOTES).ok()), ["b", "d"]);
}

/// Notes the field selectors that it is given.
#[derive(Default)]
struct Listener(Mutex<Vec<String>>);

impl Store<Note, Vec<Note>> for Listener {
    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<Vec<Note>> {
        let given = [options.field_selector(), ctx.request().field_selector()];
        self.0
            .lock()
            .unwrap()
            .extend(given.map(ToString::to_string));
        Ok(Vec::new())
    }
}

#[test]
fn a_store_is_given_only_the_selectors_that_it_knows() {
    let selector = "@top=1,spec.text=a,spec.stars=2,since=1h,spec.text~=a";
    type Notes = Delegate<Note, Vec<Note>>;
    let given = |configure: fn(Notes) -> Notes| {
        let store = Arc::new(Listener::default());
        Running::of(configure(Delegate::new(store.clone())))
            .admin
            .get(&notes(selector))
            .ok();
        store.0.lock().unwrap().clone()
    };
    assert_eq!(
        given(|it| it.field_selector("since")),
        ["spec.text=a,since=1h"; 2]
    );
    assert_eq!(given(Delegate::store_owns_selectors), [selector; 2]);
}
