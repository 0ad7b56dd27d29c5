//! The resource under test, as a client reaches it.

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DynamicObject, ListParams, Patch, PatchParams, PostParams, WatchEvent,
        WatchParams,
    },
};
use serde_json::{Value, json};

use super::{NAMESPACES, PATIENCE, Violation};
use crate::{Definition, Verb, api::store::Verbs};

const MAX_PAGES: usize = 10_000;

pub(super) type Events = BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>;
pub(super) type Checked<T = ()> = Result<T, Violation>;

pub(super) struct Subject {
    /// An administrator's.
    pub api: Api<DynamicObject>,
    /// Another namespace, if there are namespaces.
    pub elsewhere: Option<Api<DynamicObject>>,
    pub resource: ApiResource,
    pub namespaced: bool,
    verbs: Verbs,
    sample: DynamicObject,
}

/// What the pages of a list had, so far.
#[derive(Default)]
pub(super) struct Listed {
    pub objects: Vec<DynamicObject>,
    pub first_version: String,
    /// That of the latest page.
    pub version: String,
    pages: usize,
}

impl Listed {
    pub(super) fn has(&self, name: &str) -> bool {
        self.count(name) > 0
    }

    pub(super) fn count(&self, name: &str) -> usize {
        self.objects
            .iter()
            .filter(|object| object.name_any() == name)
            .count()
    }

    /// Reads one more page, and tells whether another follows.
    pub(super) async fn read_page(
        &mut self,
        api: &Api<DynamicObject>,
        params: &mut ListParams,
    ) -> Checked<bool> {
        Violation::unless(
            self.pages < MAX_PAGES,
            "a list must end",
            format_args!("{MAX_PAGES} pages"),
        )?;
        let page = api.list(params).await.map_err(Violation::during("list"))?;
        self.version = page.metadata.resource_version.unwrap_or_default();
        if self.pages == 0 {
            self.first_version = self.version.clone();
        }
        self.pages += 1;
        self.objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        Ok(params.continue_token.is_some())
    }
}

impl Subject {
    pub(super) fn new(
        client: Client,
        definition: &Definition,
        verbs: Verbs,
        mut sample: Value,
    ) -> Checked<Self> {
        // The storage version is the sample's. If that is not served, the others differ from it only in name.
        let version = std::iter::once(&definition.storage)
            .chain(definition.served())
            .find(|version| version.served);
        let version = version.ok_or_else(|| Violation("no version is served".into()))?;
        let resource = ApiResource {
            group: definition.group.clone(),
            version: version.name.clone(),
            api_version: format!("{}/{}", definition.group, version.name),
            kind: definition.kind.clone(),
            plural: definition.plural.clone(),
        };
        Violation::unless(sample.is_object(), "the sample must be an object", &sample)?;
        sample["apiVersion"] = version.api_version.as_str().into();
        sample["kind"] = definition.kind.as_str().into();
        let namespaced = definition.namespaced;
        let mut subject = Self {
            api: Api::all_with(client.clone(), &resource),
            elsewhere: namespaced
                .then(|| Api::namespaced_with(client.clone(), NAMESPACES[1], &resource)),
            sample: serde_json::from_value(sample)
                .map_err(Violation::during("reading the sample"))?,
            resource,
            namespaced,
            verbs,
        };
        subject.api = subject.api_of(client);
        Ok(subject)
    }

    /// As [`Self::api`], for another user.
    pub(super) fn api_of(&self, client: Client) -> Api<DynamicObject> {
        if self.namespaced {
            Api::namespaced_with(client, NAMESPACES[0], &self.resource)
        } else {
            Api::all_with(client, &self.resource)
        }
    }

    pub(super) fn has(&self, verb: Verb) -> bool {
        self.verbs.contains(verb)
    }

    pub(super) fn has_all(&self, verbs: &[Verb]) -> bool {
        verbs.iter().all(|verb| self.has(*verb))
    }

    /// Creates a copy of the sample. A Store that names its own objects may ignore `name`, or refuse it.
    pub(super) async fn create(
        &self,
        api: &Api<DynamicObject>,
        name: &str,
    ) -> kube::Result<DynamicObject> {
        let params = PostParams::default();
        let mut object = self.sample.clone();
        object
            .labels_mut()
            .insert("conformance".into(), name.into());
        object.metadata.namespace = None;
        object.metadata.name = Some(name.into());
        let prefix = object
            .metadata
            .generate_name
            .take()
            .unwrap_or_else(|| "conformance-".into());
        let named = api.create(&params, &object).await;
        if is_refused(&named) {
            object.metadata.name = None;
            for prefix in [Some(prefix), None] {
                object.metadata.generate_name = prefix;
                let unnamed = api.create(&params, &object).await;
                if !is_refused(&unnamed) {
                    return unnamed;
                }
            }
        }
        named
    }

    pub(super) async fn get(
        &self,
        api: &Api<DynamicObject>,
        name: &str,
    ) -> Checked<Option<DynamicObject>> {
        api.get_opt(name).await.map_err(Violation::during("get"))
    }

    pub(super) async fn set_label(&self, name: &str, key: &str) -> Checked<DynamicObject> {
        let patch = Patch::Merge(json!({"metadata": {"labels": {key: "set"}}}));
        self.api
            .patch(name, &PatchParams::default(), &patch)
            .await
            .map_err(Violation::during("patch"))
    }

    /// Every page.
    pub(super) async fn list(
        &self,
        api: &Api<DynamicObject>,
        mut params: ListParams,
    ) -> Checked<Listed> {
        let mut listed = Listed::default();
        while listed.read_page(api, &mut params).await? {}
        Ok(listed)
    }

    pub(super) async fn watch(
        &self,
        api: &Api<DynamicObject>,
        version: &str,
    ) -> Checked<Option<Events>> {
        if !self.has(Verb::Watch) {
            return Ok(None);
        }
        Ok(Some(
            api.watch(&WatchParams::default(), version)
                .await
                .map_err(Violation::during("watch"))?
                .boxed(),
        ))
    }
}

fn is_refused(created: &kube::Result<DynamicObject>) -> bool {
    matches!(created, Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422))
}

/// One event of a watch.
#[derive(Debug)]
pub(super) struct Seen {
    /// `ADDED`, `MODIFIED` or `DELETED`. Otherwise `EXPIRED`, `ERROR` or `nothing`.
    pub kind: &'static str,
    /// The object's name, or the error's message.
    pub about: String,
    pub version: String,
}

/// The next event about one of `names`, or the failure that comes in its place.
pub(super) async fn next_about(events: &mut Events, names: &[String]) -> Seen {
    let failure = |kind, about| Seen {
        kind,
        about,
        version: String::new(),
    };
    loop {
        let (kind, object) = match tokio::time::timeout(PATIENCE, events.next()).await {
            Ok(Some(Ok(WatchEvent::Added(object)))) => ("ADDED", object),
            Ok(Some(Ok(WatchEvent::Modified(object)))) => ("MODIFIED", object),
            Ok(Some(Ok(WatchEvent::Deleted(object)))) => ("DELETED", object),
            Ok(Some(Ok(WatchEvent::Bookmark(_)))) => continue,
            Ok(Some(Ok(WatchEvent::Error(status)))) if status.code == 410 => {
                return failure("EXPIRED", status.message);
            }
            Ok(Some(Ok(WatchEvent::Error(status)))) => return failure("ERROR", status.message),
            _ => return failure("nothing", String::new()),
        };
        if names.contains(&object.name_any()) {
            return Seen {
                kind,
                about: object.name_any(),
                version: object.resource_version().unwrap_or_default(),
            };
        }
    }
}

impl Seen {
    pub(super) fn must_be(&self, kind: &str, name: &str, contract: &str) -> Checked {
        let contract = format!("{contract}: the next should be {kind} {name}");
        Violation::unless(
            self.kind == kind && self.about == name,
            &contract,
            (self.kind, &self.about),
        )
    }
}
