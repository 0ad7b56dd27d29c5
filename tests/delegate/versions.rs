//! Several versions of one resource, and schemas that change under stored objects.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::Duration,
};

use kube_delegate::{Definition, Encoded, Storage};
use serde_json::{Value, json};

use crate::{
    fixtures::{NOTES, Running, names, note},
    support::{note_crd, scratch},
};

const OLD_NOTES: &str = "/apis/test.example.com/v1beta1/namespaces/default/notes";

fn version(name: &str, fields: Value) -> Value {
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    json!({"name": name, "served": true, "storage": name == "v1", "deprecated": name != "v1", "schema": {"openAPIV3Schema": schema}})
}

fn definition(versions: &[Value]) -> Definition {
    let mut crd = note_crd("test.example.com");
    crd["spec"]["versions"] = json!(versions);
    Definition::from_crd(&serde_json::from_value(crd).unwrap()).unwrap()
}

#[test]
fn a_conversion_function_serves_every_verb_in_both_versions() {
    let mut old = version("v1beta1", json!({"words": {"type": "string"}}));
    old["selectableFields"] = json!([{"jsonPath": ".spec.words"}]);
    let definition = definition(&[version("v1", json!({"text": {"type": "string"}})), old]);
    let delegate = Storage::memory()
        .delegate_with_definition::<Encoded>(definition)
        .convert(|mut object, api_version| {
            let (from, to) = if api_version.ends_with("/v1") {
                ("words", "text")
            } else {
                ("text", "words")
            };
            object["spec"][to] = object["spec"][from].take();
            object["metadata"]["name"] = json!("not allowed");
            Ok(object)
        });
    let Running { admin, .. } = &Running::of(delegate);
    let mut events = admin.watch(&format!("{OLD_NOTES}?watch=true"));
    admin
        .apply(
            &format!("{NOTES}/a?fieldManager=new"),
            &note("a", json!({})),
        )
        .ok();
    assert_eq!(events.event()["object"]["spec"], json!({"words": "hello"}));
    let listed = admin.get(&format!("{OLD_NOTES}?fieldSelector=spec.words%3Dhello"));
    assert_eq!(names(&listed.ok()), ["a"]);
    assert!(listed.header("warning").contains("deprecated"));

    let rival =
        json!({"apiVersion": "test.example.com/v1beta1", "kind": "Note", "spec": {"words": "bye"}});
    assert_eq!(
        admin
            .apply(&format!("{OLD_NOTES}/a?fieldManager=old"), &rival)
            .code,
        409
    );
    admin
        .apply(
            &format!("{OLD_NOTES}/a?fieldManager=old&force=true"),
            &rival,
        )
        .ok();
    assert_eq!(
        admin.get(&format!("{NOTES}/a")).ok()["spec"],
        json!({"text": "bye"})
    );
}

#[test]
fn stored_objects_are_read_through_the_schema_of_the_day() {
    let storage = Storage::memory();
    let serve = |fields| {
        Running::of(
            storage.delegate_with_definition::<Encoded>(definition(&[version("v1", fields)])),
        )
    };
    let before = serve(json!({"text": {"type": "string"}}));
    before.admin.post(NOTES, &note("a", json!({}))).ok();
    let after = serve(json!({"stars": {"type": "integer", "default": 3}}));
    assert_eq!(
        after.admin.get(NOTES).ok()["items"][0]["spec"],
        json!({"stars": 3})
    );
    assert_eq!(
        before.admin.get(NOTES).ok()["items"][0]["spec"],
        json!({"text": "hello"})
    );
}

/// Serves two heavy notes between two light ones. `convert` is called for the heavy ones, and stands for a webhook that
/// is slow to answer. All that it has been given is parsed until then.
fn with_heavy_notes(convert: impl Fn() + Send + Sync + 'static) -> Running {
    let list = json!({"list": {"type": "array", "items": {"type": "object", "additionalProperties": {"type": "integer"}}}});
    let definition = definition(&[version("v1", list.clone()), version("v1beta1", list)]);
    let delegate = Storage::sqlite(scratch().join("store.db"))
        .delegate_with_definition::<Encoded>(definition)
        .keep_revisions(Duration::from_secs(3600))
        .convert(move |object, _| {
            if !object["spec"]["list"][1].is_null() {
                convert();
            }
            Ok(object)
        });
    let workers = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(4)
        .enable_all()
        .build()
        .unwrap();
    let running = Running::on(workers, kube_delegate::Server::builder().resource(delegate));
    for (name, maps) in [("a", 1), ("b", 50_000), ("c", 50_000), ("d", 1)] {
        let mut object = note(name, json!({}));
        object["spec"] = json!({"list": vec![json!({"member": 1}); maps]});
        running.admin.post(NOTES, &object).ok();
    }
    running
}

#[test]
fn lists_watches_and_histories_take_turns_to_convert_heavy_objects() {
    static IN_CONVERTER: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    let Running { admin, .. } = &with_heavy_notes(|| {
        MOST.fetch_max(IN_CONVERTER.fetch_add(1, SeqCst) + 1, SeqCst);
        thread::sleep(Duration::from_millis(100));
        IN_CONVERTER.fetch_sub(1, SeqCst);
    });
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                assert_eq!(
                    names(&admin.reconnected().get(OLD_NOTES).ok()),
                    ["a", "b", "c", "d"]
                )
            });
            scope.spawn(|| {
                let history = admin.reconnected().get(&format!("{OLD_NOTES}/b/history"));
                assert_eq!(history.ok()["items"].as_array().unwrap().len(), 1);
            });
            scope.spawn(|| {
                let mut events = admin
                    .reconnected()
                    .watch(&format!("{OLD_NOTES}?watch=true"));
                for name in ["a", "b", "c", "d"] {
                    assert_eq!(events.event()["object"]["metadata"]["name"], name);
                }
            });
        }
    });
    assert_eq!(MOST.load(SeqCst), 1);
}

#[test]
fn a_list_that_gets_no_turn_to_convert_is_told_to_try_later() {
    static GATE: Mutex<()> = Mutex::new(());
    let (enter, has_entered) = mpsc::channel();
    let Running { admin, .. } = &with_heavy_notes(move || {
        enter.send(()).unwrap();
        drop(GATE.lock());
    });
    let list = format!("{OLD_NOTES}?fieldSelector=metadata.name%3Db");
    thread::scope(|scope| {
        let closed = GATE.lock();
        scope.spawn(|| assert_eq!(names(&admin.reconnected().get(&list).ok()), ["b"]));
        has_entered.recv().unwrap();
        for terms in ["", ",@sort%3Dmetadata.name,@where%3Dtrue"] {
            assert_eq!(admin.code(&format!("{list}{terms}&timeout=4s")), 429);
        }
        drop(closed);
    });
}
