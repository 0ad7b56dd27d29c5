//! What Kubernetes' own controllers must be able to see and do, under their own names and rights.

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::{
    TestServer, Violation,
    subject::{Checked, Events, Subject},
};
use crate::{
    User, Verb,
    api::auth::controllers::{CONTROLLER_MANAGER, GARBAGE_COLLECTOR, NAMESPACE_CONTROLLER},
};

const CURE: &str =
    "to hide objects from some users, use `Delegate::visible_to` or `Context::may_see_everything`";

pub(super) struct Controllers<'a> {
    subject: &'a Subject,
    collector: Api<DynamicObject>,
    namespace_controller: Api<DynamicObject>,
    /// Across all namespaces.
    manager: Api<DynamicObject>,
}

impl<'a> Controllers<'a> {
    pub(super) async fn connect(server: &TestServer, subject: &'a Subject) -> Checked<Self> {
        Ok(Self {
            subject,
            collector: subject.api_of(client(server, GARBAGE_COLLECTOR).await?),
            namespace_controller: subject.api_of(client(server, NAMESPACE_CONTROLLER).await?),
            manager: Api::all_with(client(server, CONTROLLER_MANAGER).await?, &subject.resource),
        })
    }

    /// The garbage collector's watch, if it would have one.
    pub(super) async fn watch(&self) -> Checked<Option<Events>> {
        if !self
            .subject
            .has_all(&[Verb::List, Verb::Watch, Verb::Delete])
        {
            return Ok(None);
        }
        let version = self
            .subject
            .list(&self.manager, ListParams::default())
            .await
            .map_err(explain)?
            .version;
        self.subject
            .watch(&self.manager, &version)
            .await
            .map_err(explain)
    }

    pub(super) async fn check_can_see(&self, object: &DynamicObject) -> Checked {
        let name = object.name_any();
        // Only an object with a uid can be an owner.
        if self.subject.has(Verb::Get) && object.uid().is_some() {
            let found = self
                .subject
                .get(&self.collector, &name)
                .await
                .map_err(explain)?
                .and_then(|found| found.uid());
            let contract =
                "the garbage collector must find every object, or it deletes what the object owns";
            Violation::unless(found == object.uid(), contract, found).map_err(explain)?;
        }
        if !self.subject.has_all(&[Verb::List, Verb::Delete]) {
            return Ok(());
        }
        if self.subject.namespaced {
            let contract = "the namespace controller must list every object, or the object outlives its namespace";
            self.check_lists(&self.namespace_controller, &name, contract)
                .await
                .map_err(explain)?;
        }
        if self.subject.has(Verb::Watch) {
            let contract =
                "the garbage collector must list every object, or the object outlives its owner";
            self.check_lists(&self.manager, &name, contract)
                .await
                .map_err(explain)?;
        }
        Ok(())
    }

    async fn check_lists(&self, api: &Api<DynamicObject>, name: &str, contract: &str) -> Checked {
        let listed = self.subject.list(api, ListParams::default()).await?;
        Violation::unless(listed.has(name), contract, "a list without it")
    }

    /// The garbage collector takes finalizers and owner references off with a patch.
    pub(super) async fn check_can_patch(&self, name: &str) -> Checked {
        let patch = Patch::Merge(json!({"metadata": {"labels": {"conformance-collected": "set"}}}));
        let patched = self
            .collector
            .patch(name, &PatchParams::default(), &patch)
            .await;
        patched
            .map(drop)
            .map_err(Violation::during("the garbage collector's patch"))
            .map_err(explain)
    }

    /// Deletes an object as the end of its namespace or of its owner would.
    pub(super) async fn check_can_delete(&self, name: &str) -> Checked {
        let mut api = &self.collector;
        if self.subject.namespaced {
            let tried = api.delete(name, &DeleteParams::default().dry_run()).await;
            tried
                .map_err(Violation::during("the garbage collector's delete"))
                .map_err(explain)?;
            api = &self.namespace_controller;
        }
        let deleted = api.delete(name, &DeleteParams::default()).await;
        deleted
            .map(drop)
            .map_err(Violation::during("a controller's delete"))
            .map_err(explain)
    }
}

async fn client(server: &TestServer, name: &str) -> Checked<kube::Client> {
    let mut user = User::new(name);
    if name != CONTROLLER_MANAGER {
        user = user
            .with_group("system:serviceaccounts")
            .with_group("system:serviceaccounts:kube-system");
    }
    server
        .client_as(user)
        .await
        .map_err(Violation::during("making a client"))
}

pub(super) fn explain(Violation(violation): Violation) -> Violation {
    Violation(format!(
        "as one of Kubernetes' controllers: {violation}; {CURE}"
    ))
}
