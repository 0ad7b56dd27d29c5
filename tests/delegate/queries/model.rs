//! Random queries and live windows, against answers that are worked out here from a plain list.

use std::{cmp::Ordering, collections::BTreeMap, time::Duration};

use fastrand::Rng;
use kube_delegate::Storage;
use serde_json::{Value, json};

use super::{EVERYWHERE, url};
use crate::{
    fixtures::{Note, Running, naive, note},
    support::{Client, Events, PATIENCE, Postgres, scratch},
};

const NAMESPACES: [&str; 3] = ["a", "a-b", "b"];
/// Each with where its value is.
const KEYS: [(&str, &str); 5] = [
    ("spec.stars", "/spec/stars"),
    ("spec.text", "/spec/text"),
    ("metadata.labels[tier]", "/metadata/labels/tier"),
    ("Name", "/metadata/name"),
    ("metadata.namespace", "/metadata/namespace"),
];

type Test = Box<dyn Fn(&Value) -> bool>;

struct Model {
    path: String,
    filters: String,
    tests: Vec<Test>,
    /// An index into `KEYS`, and whether it is reversed.
    order: Vec<(usize, bool)>,
    skip: usize,
    top: usize,
}

fn at(object: &Value, key: usize) -> &Value {
    object.pointer(KEYS[key].1).unwrap_or(&Value::Null)
}

fn filter(random: &mut Rng) -> (String, Test) {
    let (stars, text) = (random.u64(..6), ["red", "Green", "grey"][random.usize(..3)]);
    let stars_of = |it: &Value| at(it, 0).as_u64();
    match random.u8(..8) {
        0 => (
            format!("spec.stars>={stars}"),
            Box::new(move |it| stars_of(it) >= Some(stars)),
        ),
        1 => (
            format!("spec.stars!={stars}"),
            Box::new(move |it| stars_of(it) != Some(stars)),
        ),
        2 => (
            format!("spec.stars|=|{stars}|2"),
            Box::new(move |it| stars_of(it).is_none_or(|own| own == stars || own == 2)),
        ),
        3 => (
            format!("spec.text!={text}"),
            Box::new(move |it| at(it, 1) != text),
        ),
        4 => ("spec.text~=GRE".into(), Box::new(|it| at(it, 1) != "red")),
        5 => (
            "metadata.labels[*]=gold".into(),
            Box::new(|it| at(it, 2) == "gold"),
        ),
        6 => (
            "name~=1".into(),
            Box::new(|it| at(it, 3).as_str().unwrap().contains('1')),
        ),
        _ => (
            format!("@where=self.spec.stars < {stars}"),
            Box::new(move |it| stars_of(it).is_some_and(|own| own < stars)),
        ),
    }
}

impl Model {
    fn new(random: &mut Rng) -> Self {
        let (filters, mut tests): (Vec<_>, Vec<_>) =
            (0..random.u8(..3)).map(|_| filter(random)).unzip();
        let mut path = format!("{EVERYWHERE}?");
        if let Some(namespace) = NAMESPACES.get(random.usize(..6)) {
            path = format!("{}?", notes_in(namespace));
            tests.push(Box::new(move |it| at(it, 4) == namespace));
        }
        if random.u8(..4) == 0 {
            path += "labelSelector=tier&";
            tests.push(Box::new(|it| !at(it, 2).is_null()));
        }
        Self {
            path,
            filters: filters.join(","),
            tests,
            order: Vec::from_iter(
                (0..random.u8(..3)).map(|_| (random.usize(..KEYS.len()), random.bool())),
            ),
            skip: [0, 0, 2, 15][random.usize(..4)],
            top: [1, 5, 100][random.usize(..3)],
        }
    }

    fn with(&self, terms: &str) -> String {
        url(&self.path, &format!("{},{terms}", self.filters))
    }

    fn window(&self) -> String {
        let keys = Vec::from_iter(self.order.iter().map(|(key, is_reversed)| {
            format!("{}{}", if *is_reversed { "-" } else { "" }, KEYS[*key].0)
        }));
        let sort = if keys.is_empty() {
            String::new()
        } else {
            format!("@sort={}", keys.join("|"))
        };
        self.with(&format!("@top={},{sort},@skip={}", self.top, self.skip))
    }

    fn matches(&self, all: &[Value]) -> Vec<Value> {
        Vec::from_iter(
            all.iter()
                .filter(|it| self.tests.iter().all(|test| test(it)))
                .cloned(),
        )
    }

    /// And how many matches follow them.
    fn rows(&self, all: &[Value]) -> (Vec<Value>, usize) {
        let mut rows = self.matches(all);
        rows.sort_by(|a, b| {
            let by = |(key, is_reversed): &(usize, bool)| {
                let [a, b] = [a, b].map(|it| at(it, *key));
                let order = (a.as_u64(), a.as_str()).cmp(&(b.as_u64(), b.as_str()));
                a.is_null().cmp(&b.is_null()).then(if *is_reversed {
                    order.reverse()
                } else {
                    order
                })
            };
            self.order
                .iter()
                .map(by)
                .fold(Ordering::Equal, Ordering::then)
        });
        let following = rows.len().saturating_sub(self.skip + self.top);
        (
            rows.into_iter().skip(self.skip).take(self.top).collect(),
            following,
        )
    }
}

fn notes_in(namespace: &str) -> String {
    format!("/apis/test.example.com/v1/namespaces/{namespace}/notes")
}

fn write(client: &Client, random: &mut Rng) {
    let (notes, name) = (
        notes_in(NAMESPACES[random.usize(..3)]),
        format!("n{}", random.u8(..20)),
    );
    let labels = json!({"tier": random.choice([Some("gold"), Some("tin"), None])});
    let spec = json!({"text": random.choice(["red", "Green", "grey"]), "stars": Some(random.u8(..7)).filter(|it| *it < 6)});
    let code = match random.u8(..5) {
        0 => client.delete(&format!("{notes}/{name}")),
        1 | 2 => client.post(&notes, &json!({"apiVersion": "test.example.com/v1", "kind": "Note", "metadata": note(&name, json!({}))["metadata"], "spec": spec})),
        _ => client.patch(&format!("{notes}/{name}"), &json!({"metadata": {"labels": labels}, "spec": spec})),
    }
    .code;
    assert!(matches!(code, 200 | 201 | 404 | 409), "{code}");
}

fn items(list: &Value) -> Vec<Value> {
    list["items"].as_array().unwrap().clone()
}

/// `keeps_versions` says that a later page can be of the first one's version.
fn lists_agree(clients: &[&Client], random: &mut Rng, keeps_versions: bool) {
    let any = |random: &mut Rng| clients[random.usize(..clients.len())];
    for _ in 0..40 {
        (0..4).for_each(|_| write(any(random), random));
        let (model, all) = (Model::new(random), items(&any(random).get(EVERYWHERE).ok()));
        assert_eq!(
            items(&any(random).get(&model.with("")).ok()),
            model.matches(&all),
            "{}",
            model.with("")
        );

        let key = random.usize(..KEYS.len());
        let mut expected = BTreeMap::<String, u64>::new();
        for object in model.matches(&all) {
            *expected.entry(at(&object, key).to_string()).or_default() += 1;
        }
        let table = any(random)
            .get(&model.with(&format!("@count={}", KEYS[key].0)))
            .ok();
        let counts = table["rows"].as_array().unwrap().iter().map(|row| {
            (
                row["cells"][0].to_string(),
                row["cells"][1].as_u64().unwrap(),
            )
        });
        assert!(
            counts
                .clone()
                .is_sorted_by_key(|(_, count)| std::cmp::Reverse(count))
        );
        assert_eq!(BTreeMap::from_iter(counts), expected);

        let (window, mut rows, mut token) = (model.window(), Vec::new(), String::new());
        let following = loop {
            let page = any(random)
                .get(&format!(
                    "{window}&limit={}&continue={token}",
                    [0, 3, 11][random.usize(..3)]
                ))
                .ok();
            rows.extend(items(&page));
            token = page["metadata"]["continue"].as_str().unwrap().into();
            if token.is_empty() {
                break page["metadata"]["remainingItemCount"].as_u64().unwrap() as usize;
            }
            if keeps_versions {
                write(any(random), random);
            }
        };
        assert_eq!((rows, following), model.rows(&all), "{window}");
    }
}

/// A client of one window, as an informer would be.
struct Viewer {
    model: Model,
    held: BTreeMap<String, Value>,
    version: String,
    events: Option<Events>,
}

/// By their keys, and with their own versions.
fn keyed(objects: Vec<Value>) -> BTreeMap<String, Value> {
    BTreeMap::from_iter(objects.into_iter().map(|mut object| {
        let version = &mut object["metadata"]["resourceVersion"];
        *version = version.as_str().unwrap().split("~at.").next().into();
        (format!("{} {}", at(&object, 4), at(&object, 3)), object)
    }))
}

impl Viewer {
    fn list(&mut self, client: &Client) {
        let list = client.get(&self.model.window()).ok();
        self.version = list["metadata"]["resourceVersion"].as_str().unwrap().into();
        (self.held, self.events) = (keyed(items(&list)), None);
    }

    /// False if no event came in that time.
    fn step(&mut self, client: &Client, patience: Duration) -> bool {
        let path = format!(
            "{}&watch=true&resourceVersion={}",
            self.model.window(),
            self.version
        );
        let Some(event) = self
            .events
            .get_or_insert_with(|| client.watch(&path))
            .within(patience)
        else {
            return false;
        };
        if event["type"] == "ERROR" {
            assert_eq!(event["object"]["code"], 410);
            self.list(client);
            return true;
        }
        self.version = event["object"]["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .into();
        let (key, object) = keyed(vec![event["object"].clone()]).pop_first().unwrap();
        let before = match event["type"] == "DELETED" {
            true => self.held.remove(&key),
            false => self.held.insert(key, object),
        };
        assert_eq!(
            before.is_none(),
            event["type"] == "ADDED",
            "{path}: {event}"
        );
        assert!(self.held.len() <= self.model.top);
        true
    }
}

fn windows_stay_right(clients: &[&Client], random: &mut Rng) {
    let any = |random: &mut Rng| clients[random.usize(..clients.len())];
    // Each query has two viewers, which share its work.
    let seeds = [(); 5].map(|()| random.u64(..));
    let mut viewers = Vec::from_iter(seeds.iter().chain(&seeds).map(|seed| Viewer {
        model: Model::new(&mut Rng::with_seed(*seed)),
        held: BTreeMap::new(),
        version: String::new(),
        events: None,
    }));
    viewers
        .iter_mut()
        .for_each(|viewer| viewer.list(any(random)));
    for _ in 0..12 {
        (0..[1, 12][random.usize(..2)]).for_each(|_| write(any(random), random));
        let all = items(&any(random).get(EVERYWHERE).ok());
        for viewer in &mut viewers {
            let expected = keyed(viewer.model.rows(&all).0);
            while viewer.held != expected {
                assert!(
                    viewer.step(any(random), PATIENCE),
                    "{}",
                    viewer.model.window()
                );
                // A connection can break after any event.
                viewer.events.take_if(|_| random.u8(..6) == 0);
            }
        }
    }
}

fn check(clients: &[&Client], seed: u64, keeps_versions: bool) {
    let random = &mut Rng::with_seed(seed);
    (0..100).for_each(|_| write(clients[0], random));
    lists_agree(clients, random, keeps_versions);
    windows_stay_right(clients, random);
}

#[test]
fn of_a_hand_written_store() {
    check(&[&naive().1.admin], 1, false);
}

#[test]
fn in_memory() {
    check(
        &[&Running::of(Storage::memory().delegate::<Note>()).admin],
        2,
        true,
    );
}

#[test]
fn in_sqlite_with_any_cache() {
    // The second holds the columns and not the objects, and the third only some of the columns.
    for (seed, cache_bytes) in [(3, 0), (4, 40_000), (5, 5_000)] {
        let folder = scratch();
        let storage = Storage::sqlite(folder.join("store.db")).with_cache_size(cache_bytes);
        check(
            &[&Running::of(storage.delegate::<Note>()).admin],
            seed,
            true,
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn on_two_replicas_of_postgres() {
    let url = Postgres::shared().new_database();
    let replicas = [0, 1 << 20].map(|bytes| {
        Running::of(
            Storage::postgres(&url)
                .with_cache_size(bytes)
                .delegate::<Note>(),
        )
    });
    check(&replicas.each_ref().map(|it| &it.admin), 6, true);
}
