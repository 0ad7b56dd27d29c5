//! A Store's contracts, as a client of its Delegate sees them.

use futures::{StreamExt, future::try_join_all, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams,
    },
};
use serde_json::json;

use super::{NAMESPACES, PATIENCE, TestServer, Violation, capabilities, fresh_name};
use crate::{Capability, Delegate, IntoList, Object, Server, Verb, api::store::Verbs};

const MAX_PAGES: usize = 10_000;

type Events = BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>;
type Checked<T = ()> = Result<T, Violation>;

struct Subject {
    api: Api<DynamicObject>,
    /// Another namespace, if there are namespaces.
    elsewhere: Option<Api<DynamicObject>>,
    verbs: Verbs,
    sample: DynamicObject,
}

/// `also` is tested as if the Store declared it.
pub(super) async fn check<T: Object, TList: IntoList<T>>(
    delegate: Delegate<T, TList>,
    sample: &T,
    also: Option<Capability>,
) -> Checked {
    let builder = Server::builder().resource(delegate);
    for registration in builder.resources.iter().flatten() {
        capabilities::check(&registration.endpoint, &json!(sample), also).await?;
    }
    let served =
        builder.resources.iter().flatten().map(|it| (it.endpoint.definition.clone(), it.endpoint.verbs)).next();
    let server = TestServer::start(builder).await.map_err(Violation::during("starting a server"))?;
    let (definition, verbs) = served.ok_or_else(|| Violation("there is nothing to serve".into()))?;
    let resource = ApiResource {
        group: definition.group.clone(),
        version: definition.storage.name.clone(),
        api_version: definition.storage.api_version.clone(),
        kind: definition.kind.clone(),
        plural: definition.plural.clone(),
    };
    let [api, elsewhere] = NAMESPACES.map(|namespace| Api::namespaced_with(server.client(), namespace, &resource));
    let subject = Subject {
        api: if definition.namespaced { api } else { Api::all_with(server.client(), &resource) },
        elsewhere: definition.namespaced.then_some(elsewhere),
        verbs,
        sample: serde_json::from_value(json!(sample)).map_err(Violation::during("reading the sample"))?,
    };
    if subject.has(Verb::Create) {
        subject.check_life().await?;
    }
    subject.check_what_exists().await
}

impl Subject {
    fn has(&self, verb: Verb) -> bool {
        self.verbs.contains(verb)
    }

    /// All that can be asked of a Store without writing to it.
    async fn check_what_exists(&self) -> Checked {
        if !self.has(Verb::List) {
            return Ok(());
        }
        let (names, version) = self.list(ListParams::default()).await?;
        for name in names.iter().take(10).filter(|_| self.has(Verb::Get)) {
            let found = self.get(&self.api, name).await?.map(|object| object.name_any());
            Violation::unless(found.as_ref() == Some(name), "get must find what list shows", (name, &found))?;
        }
        self.watch(&version).await.map(drop)
    }

    async fn check_life(&self) -> Checked {
        let version = if self.has(Verb::List) { self.list(ListParams::default()).await?.1 } else { "0".into() };
        let mut events = self.watch(&version).await?;
        let (first, second) =
            (self.create(&self.api, &fresh_name()).await?, self.create(&self.api, &fresh_name()).await?);
        let names = [first.name_any(), second.name_any()];
        let mut expected = vec![("ADDED", &names[0]), ("ADDED", &names[1])];
        self.check_visible(&first).await?;
        self.check_visible(&second).await?;
        self.check_namespaces(&first).await?;
        if self.has(Verb::Patch) {
            expected.extend(vec![("MODIFIED", &names[0]); self.check_updates(&first).await?]);
        }
        for name in names.iter().filter(|_| self.has(Verb::Delete)) {
            self.check_delete(&self.api, name).await?;
            expected.push(("DELETED", name));
        }

        let Some(events) = &mut events else { return Ok(()) };
        let ours = |name: &String| names.contains(name);
        let resume_at =
            expect(events, &expected[..1], ours, "a watch must send every change, once and in order").await?;
        expect(events, &expected[1..], ours, "a watch must send every change, once and in order").await?;
        let Some(mut resumed) = self.watch(&resume_at).await?.filter(|_| self.has(Verb::List)) else { return Ok(()) };
        let mut peekable = (&mut resumed).peekable();
        let first_event = tokio::time::timeout(PATIENCE, std::pin::Pin::new(&mut peekable).peek()).await;
        if matches!(first_event, Ok(Some(Ok(WatchEvent::Error(status)))) if status.code == 410) {
            return Ok(());
        }
        expect(
            &mut peekable,
            &expected[1..],
            ours,
            "a watch must send the changes after its version, or fail as expired",
        )
        .await
        .map(drop)
    }

    async fn check_visible(&self, created: &DynamicObject) -> Checked {
        let name = created.name_any();
        if self.has(Verb::Get) {
            let found = self.get(&self.api, &name).await?.map(|object| (object.uid(), object.labels().clone()));
            Violation::unless(
                found == Some((created.uid(), created.labels().clone())),
                "get must return what was created",
                &found,
            )?;
        }
        let label = format!("conformance={}", created.labels().get("conformance").map_or("", String::as_str));
        let lists = [ListParams::default(), ListParams::default().limit(1), ListParams::default().labels(&label)];
        for params in lists.into_iter().filter(|_| self.has(Verb::List)) {
            let (names, _) = self.list(params.clone()).await?;
            let times = names.iter().filter(|other| **other == name).count();
            Violation::unless(times == 1, "a list, paged or not, must show what was created once", (params, times))?;
        }
        Ok(())
    }

    async fn check_namespaces(&self, here: &DynamicObject) -> Checked {
        let Some(elsewhere) = &self.elsewhere else { return Ok(()) };
        let twin = self
            .create(elsewhere, &here.name_any())
            .await
            .map_err(Violation::during("using a name in two namespaces"))?;
        if self.has(Verb::Delete) {
            self.check_delete(elsewhere, &twin.name_any()).await?;
        }
        self.check_visible(here).await
    }

    /// Returns how many times the object was changed.
    async fn check_updates(&self, created: &DynamicObject) -> Checked<usize> {
        let (name, params) = (created.name_any(), PatchParams::default());
        let keys: Vec<_> = (0..8).map(|n| format!("conformance-{n}")).collect();
        let patch = async |key: &String| {
            self.api.patch(&name, &params, &Patch::Merge(json!({"metadata": {"labels": {key: "set"}}}))).await
        };
        let patched = try_join_all(keys.iter().map(patch)).await.map_err(Violation::during("patch"))?;
        let mut versions: Vec<_> = patched.iter().chain([created]).map(ResourceExt::resource_version).collect();
        versions.sort();
        Violation::unless(
            versions.windows(2).all(|pair| pair[0] != pair[1]),
            "every update must give a new resourceVersion",
            &versions,
        )?;
        let labels = self.get(&self.api, &name).await?.map(|object| object.labels().clone()).unwrap_or_default();
        Violation::unless(keys.iter().all(|key| labels.contains_key(key)), "get must show every update", &labels)?;
        Ok(keys.len())
    }

    async fn check_delete(&self, api: &Api<DynamicObject>, name: &str) -> Checked {
        api.delete(name, &DeleteParams::default()).await.map_err(Violation::during("delete"))?;
        if self.has(Verb::Get) {
            let left = self.get(api, name).await?.filter(|object| object.metadata.deletion_timestamp.is_none());
            Violation::unless(left.is_none(), "get must not find what was deleted", name)?;
        }
        Ok(())
    }

    async fn create(&self, api: &Api<DynamicObject>, name: &str) -> Checked<DynamicObject> {
        let mut object = self.sample.clone();
        (object.metadata.name, object.metadata.namespace) = (Some(name.into()), None);
        object.labels_mut().insert("conformance".into(), name.into());
        api.create(&PostParams::default(), &object).await.map_err(Violation::during("create"))
    }

    async fn get(&self, api: &Api<DynamicObject>, name: &str) -> Checked<Option<DynamicObject>> {
        api.get_opt(name).await.map_err(Violation::during("get"))
    }

    /// The names on every page, and the list's version.
    async fn list(&self, mut params: ListParams) -> Checked<(Vec<String>, String)> {
        let mut names = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self.api.list(&params).await.map_err(Violation::during("list"))?;
            names.extend(page.iter().map(ResourceExt::name_any));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((names, page.metadata.resource_version.unwrap_or_default()));
            }
        }
        Err(Violation(format!("a list must end, but went on for {MAX_PAGES} pages")))
    }

    async fn watch(&self, version: &str) -> Checked<Option<Events>> {
        if !self.has(Verb::Watch) {
            return Ok(None);
        }
        Ok(Some(self.api.watch(&WatchParams::default(), version).await.map_err(Violation::during("watch"))?.boxed()))
    }
}

/// Reads as many events about our own objects as are expected, and returns the version of the last.
async fn expect(
    events: &mut (impl futures::Stream<Item = kube::Result<WatchEvent<DynamicObject>>> + Unpin),
    expected: &[(&str, &String)],
    ours: impl Fn(&String) -> bool,
    contract: &str,
) -> Checked<String> {
    let mut version = String::new();
    for wanted in expected {
        let seen = loop {
            let (kind, object) = match tokio::time::timeout(PATIENCE, events.next()).await {
                Ok(Some(Ok(WatchEvent::Added(object)))) => ("ADDED", object),
                Ok(Some(Ok(WatchEvent::Modified(object)))) => ("MODIFIED", object),
                Ok(Some(Ok(WatchEvent::Deleted(object)))) => ("DELETED", object),
                Ok(Some(Ok(WatchEvent::Bookmark(_)))) => continue,
                Ok(Some(Ok(WatchEvent::Error(status)))) => break ("ERROR", status.message),
                _ => break ("nothing", String::new()),
            };
            if ours(&object.name_any()) {
                version = object.resource_version().unwrap_or_default();
                break (kind, object.name_any());
            }
        };
        Violation::unless((seen.0, &seen.1) == *wanted, &format!("{contract}: the next should be {wanted:?}"), &seen)?;
    }
    Ok(version)
}
