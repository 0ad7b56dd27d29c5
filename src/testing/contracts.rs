//! A Store's contracts, as a client of its Delegate sees them.

use futures::future::try_join_all;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::{
    TestServer, Violation, capabilities,
    controllers::{self, Controllers},
    fresh_name,
    subject::{Checked, Subject, next_about},
    users::{Roles, Users},
};
use crate::{Capability, Delegate, IntoList, Object, Server, Verb};

const EVERY_CHANGE: &str = "a watch must send every change, once and in order";

/// `also` is tested as if the Store declared it.
pub(super) async fn check<T: Object, TList: IntoList<T>>(
    delegate: Delegate<T, TList>,
    sample: &T,
    also: Option<Capability>,
) -> Checked {
    let builder = Server::builder().resource(delegate);
    let mut served = None;
    for endpoint in builder.resources.iter().flatten().map(|it| &it.endpoint) {
        capabilities::check(endpoint, &json!(sample), also).await?;
        served = Some((endpoint.definition.clone(), endpoint.verbs));
    }
    let name = served.as_ref().map(|(definition, _)| definition.name());
    let builder = builder.authorizer(Roles(name.unwrap_or_default()));
    let server = TestServer::start(builder)
        .await
        .map_err(Violation::during("starting a server"))?;
    let (definition, verbs) =
        served.ok_or_else(|| Violation("there is nothing to serve".into()))?;
    let subject = Subject::new(server.client(), &definition, verbs, json!(sample))?;
    let controllers = Controllers::connect(&server, &subject).await?;
    if subject.has(Verb::Create) && !definition.has_metadata {
        return subject
            .create(&subject.api, &fresh_name())
            .await
            .map(drop)
            .map_err(Violation::during("create"));
    }
    if subject.has(Verb::Create) {
        subject.check_life(&controllers).await?;
        Users::connect(&server, &subject).await?.check().await?;
    }
    subject.check_what_exists(&controllers).await
}

impl Subject {
    /// All that can be asked of a Store without writing to it.
    async fn check_what_exists(&self, controllers: &Controllers<'_>) -> Checked {
        if !self.has(Verb::List) {
            return Ok(());
        }
        let listed = self.list(&self.api, ListParams::default()).await?;
        for object in listed.objects.iter().take(10) {
            if self.has(Verb::Get) {
                let name = object.name_any();
                let found = self
                    .get(&self.api, &name)
                    .await?
                    .map(|object| object.name_any());
                Violation::unless(
                    found.as_ref() == Some(&name),
                    "get must find what list shows",
                    (&name, &found),
                )?;
            }
            controllers.check_can_see(object).await?;
        }
        self.check_watch_follows_pages().await
    }

    async fn check_life(&self, controllers: &Controllers<'_>) -> Checked {
        let mut version = "0".to_owned();
        if self.has(Verb::List) {
            version = self.list(&self.api, ListParams::default()).await?.version;
        }
        let mut events = self.watch(&self.api, &version).await?;
        let collectors_events = controllers.watch().await?;
        let created = self.create_some().await?;
        let names: Vec<_> = created.iter().map(ResourceExt::name_any).collect();
        self.check_namespaces(&created[0]).await?;
        self.check_watch_follows_pages().await?;

        let mut resume_at = String::new();
        if let Some(events) = &mut events {
            let seen = next_about(events, &names).await;
            seen.must_be("ADDED", &names[0], EVERY_CHANGE)?;
            resume_at = seen.version;
        }
        controllers.check_can_see(&created[0]).await?;
        if let Some(mut events) = collectors_events {
            let seen = next_about(&mut events, &names).await;
            let contract = "the garbage collector must be told of every object";
            seen.must_be("ADDED", &names[0], contract)
                .map_err(controllers::explain)?;
        }

        let mut expected: Vec<_> = names[1..].iter().map(|name| ("ADDED", name)).collect();
        if self.has(Verb::Patch) {
            expected.extend(vec![
                ("MODIFIED", &names[0]);
                self.check_updates(&created[0]).await?
            ]);
            controllers.check_can_patch(&names[0]).await?;
            expected.push(("MODIFIED", &names[0]));
        }
        expected.extend(
            self.check_change_between_pages(&names)
                .await?
                .map(|name| ("MODIFIED", name)),
        );
        if self.has(Verb::Delete) {
            self.check_delete(&self.api, &names[0]).await?;
            for name in &names[1..] {
                controllers.check_can_delete(name).await?;
                self.check_gone(&self.api, name).await?;
            }
            expected.extend(names.iter().map(|name| ("DELETED", name)));
        }

        let Some(events) = &mut events else {
            return Ok(());
        };
        for (kind, name) in &expected {
            next_about(events, &names)
                .await
                .must_be(kind, name, EVERY_CHANGE)?;
        }
        self.check_resuming(&resume_at, &names, &expected).await
    }

    /// Two objects, or one if the Store derives names from content, and so can hold only one copy of the sample.
    async fn create_some(&self) -> Checked<Vec<DynamicObject>> {
        let asked = fresh_name();
        let mut created = vec![
            self.create(&self.api, &asked)
                .await
                .map_err(Violation::during("create"))?,
        ];
        match self.create(&self.api, &fresh_name()).await {
            Err(kube::Error::Api(status))
                if status.is_already_exists() && created[0].name_any() != asked => {}
            second => created.push(second.map_err(Violation::during("create"))?),
        }
        for object in &created {
            self.check_visible(object).await?;
        }
        Ok(created)
    }

    async fn check_resuming(
        &self,
        version: &str,
        names: &[String],
        expected: &[(&str, &String)],
    ) -> Checked {
        let resumed = self.watch(&self.api, version).await?;
        let Some(mut resumed) = resumed.filter(|_| self.has(Verb::List)) else {
            return Ok(());
        };
        for (n, (kind, name)) in expected.iter().enumerate() {
            let seen = next_about(&mut resumed, names).await;
            if n == 0 && seen.kind == "EXPIRED" {
                break;
            }
            seen.must_be(
                kind,
                name,
                "a watch must send the changes after its version, or fail as expired",
            )?;
        }
        Ok(())
    }

    async fn check_visible(&self, created: &DynamicObject) -> Checked {
        let name = created.name_any();
        if self.has(Verb::Get) {
            let found = self
                .get(&self.api, &name)
                .await?
                .map(|object| (object.uid(), object.labels().clone()));
            let is_same = found == Some((created.uid(), created.labels().clone()));
            Violation::unless(is_same, "get must return what was created", &found)?;
        }
        let label = format!(
            "conformance={}",
            created
                .labels()
                .get("conformance")
                .map_or("", String::as_str)
        );
        let lists = [
            ListParams::default(),
            ListParams::default().limit(1),
            ListParams::default().labels(&label),
        ];
        for params in lists.into_iter().filter(|_| self.has(Verb::List)) {
            let times = self.list(&self.api, params.clone()).await?.count(&name);
            Violation::unless(
                times == 1,
                "a list, paged or not, must show what was created once",
                (params, times),
            )?;
        }
        Ok(())
    }

    async fn check_namespaces(&self, here: &DynamicObject) -> Checked {
        let Some(elsewhere) = &self.elsewhere else {
            return Ok(());
        };
        let twin = self.create(elsewhere, &here.name_any()).await;
        let twin = twin.map_err(Violation::during("using a name in two namespaces"))?;
        if self.has(Verb::Delete) {
            self.check_delete(elsewhere, &twin.name_any()).await?;
        }
        self.check_visible(here).await
    }

    /// Returns how many times the object was changed.
    async fn check_updates(&self, created: &DynamicObject) -> Checked<usize> {
        let name = created.name_any();
        let keys: Vec<_> = (0..8).map(|n| format!("conformance-{n}")).collect();
        let patched = try_join_all(keys.iter().map(|key| self.set_label(&name, key))).await?;
        let labels = self
            .get(&self.api, &name)
            .await?
            .map(|object| object.labels().clone())
            .unwrap_or_default();
        Violation::unless(
            keys.iter().all(|key| labels.contains_key(key)),
            "get must show every update",
            &labels,
        )?;
        let applied = self.check_applies(created).await?;

        let version = |object: &DynamicObject| object.resource_version().unwrap_or_default();
        // Nothing says in which order the patches landed.
        let mut versions: Vec<_> = patched.iter().map(version).collect();
        versions.sort_by(|a, b| as_decimal(a).cmp(&as_decimal(b)));
        versions.insert(0, version(created));
        versions.extend(applied.iter().map(version));
        check_versions(&versions)?;
        Ok(patched.len() + applied.len())
    }

    /// One manager changes its mind about its own field, as a second `kubectl apply --server-side` does.
    async fn check_applies(&self, object: &DynamicObject) -> Checked<Vec<DynamicObject>> {
        let name = object.name_any();
        let mut applied = Vec::new();
        for value in ["first", "second", "third"] {
            let mut patch = json!(object.types);
            patch["metadata"] = json!({"name": name, "labels": {"conformance-applied": value}});
            let outcome = self
                .api
                .patch(
                    &name,
                    &PatchParams::apply("conformance"),
                    &Patch::Apply(patch),
                )
                .await;
            let step = "a server-side apply, for which a Store must keep managedFields as they are or keep none,";
            applied.push(outcome.map_err(Violation::during(step))?);
        }
        Ok(applied)
    }

    async fn check_delete(&self, api: &Api<DynamicObject>, name: &str) -> Checked {
        api.delete(name, &DeleteParams::default())
            .await
            .map_err(Violation::during("delete"))?;
        self.check_gone(api, name).await
    }

    async fn check_gone(&self, api: &Api<DynamicObject>, name: &str) -> Checked {
        if self.has(Verb::Get) {
            let left = self
                .get(api, name)
                .await?
                .filter(|object| object.metadata.deletion_timestamp.is_none());
            Violation::unless(left.is_none(), "get must not find what was deleted", name)?;
        }
        Ok(())
    }
}

/// `versions` are those of one object, oldest first.
fn check_versions(versions: &[String]) -> Checked {
    let are_new = versions
        .iter()
        .enumerate()
        .all(|(n, version)| !versions[..n].contains(version));
    Violation::unless(
        are_new,
        "every update must give a new resourceVersion",
        versions,
    )?;
    let decimals: Option<Vec<_>> = versions.iter().map(|version| as_decimal(version)).collect();
    let contract = "resourceVersions that are decimals must increase, since clients compare them";
    Violation::unless(
        decimals.is_none_or(|decimals| decimals.is_sorted()),
        contract,
        versions,
    )
}

/// Sorts as the number does, however long it is.
fn as_decimal(version: &str) -> Option<(usize, &str)> {
    let is_decimal = !version.starts_with('0') && version.bytes().all(|byte| byte.is_ascii_digit());
    is_decimal.then_some((version.len(), version))
}
