//! Random requests, checked against a plain list of every change that was made.

use fastrand::Rng;

use super::*;
use crate::{
    api::store::ContinueToken,
    base::object::key_of,
    semantics::selector::{FieldSelector, LabelSelector},
};

const RESOURCES: [&str; 3] = ["notes", "tasks", "nodes"];
/// Their keys sort in another order than they do.
const NAMESPACES: [&str; 3] = ["a", "a-b", "a0"];
const NAMES: usize = 300;
pub(super) const HISTORY: usize = 150;
const LABEL_SELECTORS: [&str; 9] = [
    "",
    "",
    "",
    "tier=0",
    "tier in (0,2)",
    "tier=1,zone=1",
    "zone",
    "tier!=1",
    "zone in (1,2),tier notin (0)",
];

struct Step {
    revision: u64,
    resource: &'static str,
    key: String,
    old: Option<Encoded>,
    object: Encoded,
    deleted: bool,
}

struct Query {
    resource: &'static str,
    namespace: &'static str,
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Query {
    fn selects(&self, object: &Encoded) -> bool {
        let namespace = object.namespace().unwrap_or_default();
        let field = |field: &str| {
            if field == "metadata.name" {
                object.name()
            } else {
                namespace
            }
        };
        ["", namespace].contains(&self.namespace)
            && self.labels.matches_with(|key| object.label(key))
            && self
                .fields
                .requirements()
                .iter()
                .all(|requirement| requirement.matches(field(requirement.field())))
    }
}

pub(super) struct Model {
    random: Rng,
    steps: Vec<Step>,
    current: BTreeMap<(&'static str, String), Encoded>,
}

impl Model {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            steps: Vec::new(),
            current: BTreeMap::new(),
        }
    }

    pub(super) async fn run(&mut self, storage: &Storage, rounds: usize) {
        // A database skips to the clock with its first write.
        let key = format!("start-{}", self.steps.len());
        let store = storage.raw("starts");
        let object = store.create(&ctx(""), object(&key, &[], 0)).await.unwrap();
        self.steps.push(Step {
            revision: revision(&object),
            resource: "starts",
            key,
            old: None,
            object,
            deleted: false,
        });
        for _ in 0..rounds {
            let (query, start) = (self.query(), self.recent_revision());
            let options = WatchOptions {
                query: None,
                label_selector: query.labels.clone(),
                field_selector: query.fields.clone(),
                resource_version: Some(start.to_string()),
            };
            let watch = storage
                .raw(query.resource)
                .watch(&ctx(query.namespace), &options)
                .await;
            match watch {
                Ok(mut watch) => {
                    let mut seen = start;
                    for _ in 0..3 {
                        self.check_events(&query, seen, &mut watch).await;
                        seen = self.revision();
                        self.write(storage).await;
                    }
                }
                Err(error) => self.check_expiry(start, &error),
            }
            self.check_list(storage).await;
        }
    }

    fn revision(&self) -> u64 {
        self.steps.last().map_or(1, |step| step.revision)
    }

    /// The steps up to a revision, and those after it.
    fn split_at(&self, revision: u64) -> (&[Step], &[Step]) {
        self.steps
            .split_at(self.steps.partition_point(|step| step.revision <= revision))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn recent_revision(&mut self) -> u64 {
        let back = self.random.usize(..HISTORY * 5 / 4);
        self.steps
            .iter()
            .nth_back(back)
            .map_or(1, |step| step.revision)
    }

    fn key(&mut self, resource: &str) -> String {
        let namespace = (resource != "nodes").then(|| self.pick(&NAMESPACES));
        let names = self.pick(&[3, NAMES]);
        key_of(namespace, &format!("n{}", self.random.usize(..names)))
    }

    fn query(&mut self) -> Query {
        let resource = self.pick(&RESOURCES);
        let namespace = if resource == "nodes" || self.random.bool() {
            ""
        } else {
            self.pick(&NAMESPACES)
        };
        let fields = self.pick(&[
            "",
            "",
            "",
            "",
            "metadata.name=n1",
            "metadata.name!=n1",
            "metadata.namespace=a-b",
        ]);
        let labels = self.pick(&LABEL_SELECTORS).parse().unwrap();
        Query {
            resource,
            namespace,
            labels,
            fields: fields.parse().unwrap(),
        }
    }

    /// Several writes at once, so that they share a commit and can depend on each other.
    async fn write(&mut self, storage: &Storage) {
        let (mut writes, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..self.random.usize(1..30) {
            let resource = self.pick(&RESOURCES);
            let key = self.key(resource);
            let labels = [
                ("tier", self.pick(&["0", "1", "2"])),
                ("zone", self.pick(&["0", "1"])),
            ];
            let mut given = object(
                &key,
                &labels[..self.random.usize(..=2)],
                self.random.usize(..50),
            );
            let old = self.current.get(&(resource, key.clone())).cloned();
            let (verb, fault) = (
                self.pick(&["create", "create", "update", "update", "delete"]),
                self.random.u8(..12),
            );
            if let Some(old) = &old {
                given = given.with_resource_version(if fault == 0 {
                    "1"
                } else {
                    old.resource_version().unwrap()
                });
            }
            if fault == 1 {
                given =
                    Encoded::from_json(&given.json().replace(r#""uid":"u""#, r#""uid":"other""#))
                        .unwrap();
            }
            let outcome = match (verb, &old) {
                ("create", Some(_)) => Err("AlreadyExists".to_owned()),
                ("create", None) => Ok(&given),
                (_, None) => Err("NotFound".to_owned()),
                (_, Some(old)) if fault == 0 || old.uid() != given.uid() => {
                    Err("Conflict".to_owned())
                }
                ("delete", Some(old)) => Ok(old),
                _ => Ok(&given),
            };
            let outcome = outcome
                .map(|object| object.with_resource_version(&(self.revision() + 1).to_string()));
            if let Ok(object) = outcome.clone() {
                match verb {
                    "delete" => self.current.remove(&(resource, key.clone())),
                    _ => self.current.insert((resource, key.clone()), object.clone()),
                };
                self.steps.push(Step {
                    revision: revision(&object),
                    resource,
                    key,
                    old,
                    object,
                    deleted: verb == "delete",
                });
            }
            expected.push(outcome.map(|object| object.json().to_owned()));
            writes.push(async move {
                let outcome = match (verb, storage.raw(resource)) {
                    ("create", store) => store.create(&ctx(""), given).await,
                    ("update", store) => store.update(&ctx(""), given).await,
                    (_, store) => store.delete(&ctx(""), given).await,
                };
                outcome
                    .map(|object| object.json().to_owned())
                    .map_err(|error| error.reason().to_owned())
            });
        }
        assert_eq!(futures::future::join_all(writes).await, expected);
    }

    fn check_expiry(&self, revision: u64, error: &Error) {
        assert_eq!(error.code(), 410);
        assert!(
            self.split_at(revision).1.len() > HISTORY,
            "{revision} was forgotten too soon"
        );
    }

    async fn check_events(&self, query: &Query, after: u64, watch: &mut Watch<Encoded>) {
        let json = |object: &Encoded| Ok(object.json().to_owned());
        let expected = self
            .split_at(after)
            .1
            .iter()
            .filter(|step| step.resource == query.resource)
            .filter(|step| {
                step.old
                    .iter()
                    .chain([&step.object])
                    .any(|object| query.selects(object))
            })
            .map(|step| match step.old.as_ref() {
                _ if step.deleted => Event::Deleted(&step.object),
                Some(old) => Event::Changed {
                    old,
                    new: &step.object,
                },
                None => Event::Added(&step.object),
            });
        let expected: Vec<_> = expected.map(|event| event.try_map(json).unwrap()).collect();
        let events = next_events(watch, expected.len()).await;
        assert_eq!(
            Vec::from_iter(
                events
                    .into_iter()
                    .map(|event| event.try_map(|o| json(&o)).unwrap())
            ),
            expected
        );
        assert!(ready(watch).is_empty());
    }

    async fn check_list(&mut self, storage: &Storage) {
        let (query, mut revision, mut after) =
            (self.query(), self.recent_revision(), String::new());
        let mut options = match self.random.u8(..3) {
            0 => at_version(revision, true),
            1 => {
                after = self.key(query.resource);
                let token = ContinueToken {
                    revision,
                    after: after.clone(),
                    remaining: None,
                };
                ListOptions::default().with_page(10, Some(token.encode()))
            }
            _ => at_version(std::mem::replace(&mut revision, self.revision()), false),
        };
        (options.label_selector, options.field_selector) =
            (query.labels.clone(), query.fields.clone());
        let steps = self
            .split_at(revision)
            .0
            .iter()
            .filter(|step| step.resource == query.resource);
        let last: BTreeMap<_, _> = steps.map(|step| (&step.key, step)).collect();
        let selected = last
            .into_values()
            .filter(|step| !step.deleted && step.key > after && query.selects(&step.object));
        let expected: Vec<_> = selected.map(|step| step.object.json().to_owned()).collect();
        // The second time, a snapshot of the past is found ready.
        for _ in 0..2 {
            let list = match storage
                .raw(query.resource)
                .list(&ctx(query.namespace), &options)
                .await
            {
                Ok(list) => list,
                Err(error) => return self.check_expiry(revision, &error),
            };
            // With no database, a list ends once the history has passed it.
            if storage.is_durable() || self.split_at(revision).1.len() + 30 < HISTORY {
                self.write(storage).await;
            }
            let countable = after.is_empty() && query.labels.is_empty() && query.fields.is_empty();
            // What is read from a database is not always counted.
            let is_counted = countable && (list.meta.len.is_some() || !storage.is_durable());
            assert_eq!(list.meta.len, is_counted.then_some(expected.len() as u64));
            assert_eq!(list.resource_version(), Some(&*revision.to_string()));
            assert_eq!(
                list.map(|object| object.json().to_owned())
                    .try_collect()
                    .await
                    .unwrap(),
                expected
            );
            if !options.exact && after.is_empty() {
                return;
            }
        }
    }
}

#[tokio::test]
async fn memory_matches_the_model() {
    for seed in 0..2 {
        Model::new(seed)
            .run(&Storage::at(Location::Memory(1), keeping(HISTORY)), 200)
            .await;
    }
}
