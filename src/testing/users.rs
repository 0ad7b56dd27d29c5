//! What two ordinary users can do to each other's objects, and see of them.

use std::time::Duration;

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::{
    TestServer, Violation, fresh_name,
    subject::{Checked, Subject, next_about},
};
use crate::{
    Attributes, Authorizer, Decision, Result, User, Verb, api::auth::controllers::stock_verbs,
};

const NAMES: [&str; 2] = ["conformance-alice", "conformance-bob"];
/// How long a watch is given to let something slip.
const QUIET: Duration = Duration::from_millis(300);

/// The two users have every verb on the resource of this name, and each controller has its own on every resource.
pub(super) struct Roles(pub String);

impl Authorizer for Roles {
    async fn authorize(&self, user: &User, request: &Attributes) -> Result<Decision> {
        let is_served = format!("{}.{}", request.resource(), request.group()) == self.0;
        let is_usual = Verb::ALL.iter().any(|verb| verb.as_str() == request.verb());
        let is_allowed = NAMES.contains(&user.name.as_str()) && is_served && is_usual
            || stock_verbs(user).contains(&request.verb());
        Ok(if is_allowed {
            Decision::allow()
        } else {
            Decision::deny("")
        })
    }
}

pub(super) struct Users<'a> {
    subject: &'a Subject,
    alice: Api<DynamicObject>,
    bob: Api<DynamicObject>,
}

impl<'a> Users<'a> {
    pub(super) async fn connect(server: &TestServer, subject: &'a Subject) -> Checked<Self> {
        let api_of = async |name| {
            let client = server.client_as(User::new(name)).await;
            client
                .map(|client| subject.api_of(client))
                .map_err(Violation::during("making a client"))
        };
        let (alice, bob) = (api_of(NAMES[0]).await?, api_of(NAMES[1]).await?);
        Ok(Self {
            subject,
            alice,
            bob,
        })
    }

    pub(super) async fn check(&self) -> Checked {
        let subject = self.subject;
        if !subject.has(Verb::Get) {
            return Ok(());
        }
        // A Store may refuse ordinary users anything, and then shows them nothing.
        let bobs_events = subject.watch(&self.bob, "0").await.unwrap_or_default();
        let Ok(hers) = subject.create(&self.alice, &fresh_name()).await else {
            return Ok(());
        };
        let name = hers.name_any();
        let rival = subject
            .create(&self.bob, &name)
            .await
            .map(|it| it.name_any());
        let contract = "one user's create must not replace another's object";
        Violation::unless(rival.as_ref().ok() != Some(&name), contract, "it succeed")?;

        if self.bob.get(&name).await.is_ok() {
            self.check_listed_for_both(&name).await?;
        } else if self.alice.get(&name).await.is_ok() {
            self.check_hidden(&name).await?;
            if let Some(mut events) = bobs_events {
                let names = [name.clone()];
                let seen = tokio::time::timeout(QUIET, next_about(&mut events, &names)).await;
                let is_told = seen.is_ok_and(|seen| seen.about == name);
                Violation::unless(!is_told, &contract_for("watch"), "an event")?;
            }
        }
        for name in rival
            .into_iter()
            .chain([name])
            .filter(|_| subject.has(Verb::Delete))
        {
            let deleted = subject.api.delete(&name, &DeleteParams::default()).await;
            deleted.map_err(Violation::during(
                "an administrator's delete of a user's object",
            ))?;
        }
        Ok(())
    }

    async fn check_listed_for_both(&self, name: &str) -> Checked {
        let is_listed = async |api| {
            let listed = self.subject.list(api, ListParams::default()).await;
            listed.ok().map(|listed| listed.has(name))
        };
        let is_hidden =
            is_listed(&self.alice).await == Some(true) && is_listed(&self.bob).await == Some(false);
        let contract = "an object that list hides from a user must be hidden from their get too";
        Violation::unless(!is_hidden, contract, name)
    }

    async fn check_hidden(&self, name: &str) -> Checked {
        for params in [ListParams::default(), ListParams::default().limit(1)] {
            let listed = self.subject.list(&self.bob, params).await;
            let is_listed = listed.is_ok_and(|listed| listed.has(name));
            Violation::unless(!is_listed, &contract_for("list"), name)?;
        }
        let patch = Patch::Merge(json!({"metadata": {"labels": {"conformance-bob": "set"}}}));
        let patched = self.bob.patch(name, &PatchParams::default(), &patch).await;
        Violation::unless(patched.is_err(), &contract_for("patch"), name)
    }
}

fn contract_for(verb: &str) -> String {
    format!(
        "an object that get hides from a user must be hidden from their {verb} too, as `Delegate::visible_to` hides it"
    )
}
