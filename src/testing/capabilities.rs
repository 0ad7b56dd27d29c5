//! Whether a Store gives the guarantees that it declares. It is called directly, as its Delegate would.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, future::poll_immediate};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{NAMESPACES, PATIENCE, Violation, atomicity, fresh_name, lag};
use crate::{
    Capability, Context, Encoded, ListOptions, Result, User, Verb, Watch, WatchOptions,
    rest::{DynStore, Endpoint},
};

/// How long a watch is given to have its say, each time it is asked.
const QUIET: Duration = Duration::from_millis(50);
/// A write is dropped after each number of polls up to this.
const MAX_POLLS: usize = 4;

type Checked<T = ()> = Result<T, Violation>;

/// A Store, and what it takes to write to it.
pub(super) struct Direct<'a> {
    endpoint: &'a Endpoint,
    pub store: &'a dyn DynStore,
    pub ctx: Context,
    sample: &'a Value,
}

pub(super) async fn check(
    endpoint: &Endpoint,
    sample: &Value,
    also: Option<Capability>,
) -> Checked {
    let namespace = if endpoint.definition.namespaced {
        NAMESPACES[0]
    } else {
        ""
    };
    let ctx = Context::new(User::new("admin").with_group("system:masters")).in_namespace(namespace);
    let direct = Direct {
        endpoint,
        store: &*endpoint.store,
        ctx,
        sample,
    };
    for capability in endpoint.capabilities.iter().chain(&also) {
        let checked = match capability {
            Capability::Versioned => direct.check_versioned().await,
            // It promises nothing, and the rest are about writes.
            Capability::KeepsOldSchemas => Ok(()),
            _ if !direct.can(Verb::Create) => Ok(()),
            Capability::Atomic => atomicity::check(&direct).await,
            Capability::CancelSafe => direct.check_cancel_safe().await,
            Capability::DeletesAtOnce => direct.check_deletes_at_once().await,
        };
        checked.map_err(|violation| Violation(format!("to be {capability:?}: {violation}")))?;
    }
    lag::check(&direct).await
}

impl Direct<'_> {
    pub(super) fn can(&self, verb: Verb) -> bool {
        self.endpoint.store_verbs.contains(verb)
    }

    /// The sample as a Delegate would pass it to `create`.
    pub(super) fn new_object(&self, name: &str) -> Checked<Encoded> {
        let mut object = self.sample.clone();
        let uid = uuid::Uuid::new_v4().to_string();
        object["metadata"] = json!({"name": name, "namespace": self.ctx.namespace(), "uid": uid});
        Encoded::new(&object).map_err(Violation::during("reading the sample"))
    }

    async fn create(&self, name: &str) -> Checked<Encoded> {
        self.store
            .create(&self.ctx, self.new_object(name)?)
            .await
            .map_err(Violation::during("create"))
    }

    pub(super) async fn clean_up(&self, object: Encoded) -> Checked {
        if self.can(Verb::Delete) {
            self.store
                .delete(&self.ctx, object)
                .await
                .map_err(Violation::during("delete"))?;
        }
        Ok(())
    }

    async fn get(&self, name: &str) -> Checked<Option<Encoded>> {
        match self.store.get(&self.ctx, name).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some).map_err(Violation::during("get")),
        }
    }

    /// The list's version, and whether any of its pages has `name`.
    async fn list(&self, mut options: ListOptions, name: &str) -> Checked<(Option<u64>, bool)> {
        options.field_selector.require("metadata.name", name);
        loop {
            let list = self
                .store
                .list(&self.ctx, &options)
                .await
                .map_err(Violation::during("list"))?;
            let version = list
                .resource_version()
                .and_then(|version| version.parse().ok());
            let token = list.continue_token().map(str::to_owned);
            let objects = list
                .try_collect()
                .await
                .map_err(Violation::during("list"))?;
            let found = objects.iter().any(|object| object.name() == name);
            if found || token.is_none() || token == options.continue_token {
                return Ok((version, found));
            }
            options = ListOptions {
                continue_token: token,
                resource_version: None,
                ..options
            };
        }
    }

    async fn check_versioned(&self) -> Checked {
        Violation::unless(self.can(Verb::List), "it must implement list", "none")?;
        let name = fresh_name();
        let (before, _) = self.list(ListOptions::default(), &name).await?;
        let before = before
            .ok_or_else(|| Violation("a list must carry a decimal resourceVersion".into()))?;
        if !self.can(Verb::Create) {
            return Ok(());
        }
        let created = self.create(&name).await?;
        let version = created
            .resource_version()
            .and_then(|version| version.parse::<u64>().ok())
            .unwrap_or_default();
        Violation::unless(
            version > before,
            "a write must get a version above the last list's",
            (before, version),
        )?;

        let listed = self
            .list(
                ListOptions::default().not_older_than(version.to_string()),
                created.name(),
            )
            .await?;
        let is_fresh = matches!(listed, (Some(at), true) if at >= version);
        Violation::unless(
            is_fresh,
            "a list must be at least as new as the version asked for",
            listed,
        )?;
        if self.can(Verb::Watch) {
            match self
                .store
                .watch(
                    &self.ctx,
                    &WatchOptions::default().after(before.to_string()),
                )
                .await
            {
                Err(error) if error.code() == 410 => {}
                watch => {
                    let mut watch = watch.map_err(Violation::during("watch"))?;
                    let told = tells_of(&mut watch, created.name(), PATIENCE).await;
                    let holds = told
                        .as_ref()
                        .map_or_else(|error| error.code() == 410, |told| *told);
                    Violation::unless(
                        holds,
                        "a watch must send the changes after its version, or expire",
                        told,
                    )?;
                }
            }
        }
        self.clean_up(created).await
    }

    async fn check_deletes_at_once(&self) -> Checked {
        if !self.can(Verb::Delete) {
            return Ok(());
        }
        let created = self.create(&fresh_name()).await?;
        let last = self
            .store
            .delete(&self.ctx, created.clone())
            .await
            .map_err(Violation::during("delete"))?;
        let is_marked = last
            .decode::<Value>()
            .is_ok_and(|last| !last["metadata"]["deletionTimestamp"].is_null());
        let is_left = self.can(Verb::Get) && self.get(created.name()).await?.is_some();
        Violation::unless(
            !is_marked && !is_left,
            "a deleted object must be gone",
            created.name(),
        )
    }

    async fn check_cancel_safe(&self) -> Checked {
        for polls in 1..=MAX_POLLS {
            let name = fresh_name();
            let mut watch = None;
            if self.can(Verb::Watch) {
                let started = self.store.watch(&self.ctx, &WatchOptions::default()).await;
                watch = Some(started.map_err(Violation::during("watch"))?);
            }
            drop_after(polls, self.store.create(&self.ctx, self.new_object(&name)?)).await;
            self.check_whole_or_absent(&name, watch).await?;

            // Whatever the dropped write held must have been let go.
            let again = timeout(
                PATIENCE,
                self.store.create(&self.ctx, self.new_object(&name)?),
            )
            .await;
            match again.map_err(Violation::during("a create after a dropped one"))? {
                Ok(created) => self.clean_up(created).await?,
                Err(error) if error.is_already_exists() && !self.can(Verb::Get) => {}
                Err(error) => {
                    let found = self.get(&name).await?;
                    let contract = "a dropped create must leave its name free, or its object there";
                    Violation::unless(
                        error.is_already_exists() && found.is_some(),
                        contract,
                        error.reason(),
                    )?;
                    if let Some(found) = found {
                        self.clean_up(found).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The write may still be under way, so a disagreement counts only if it lasts.
    async fn check_whole_or_absent(
        &self,
        name: &str,
        mut watch: Option<Watch<Encoded>>,
    ) -> Checked {
        let deadline = Instant::now() + PATIENCE;
        let mut was_told = false;
        loop {
            let mut seen = Vec::new();
            if let Some(watch) = &mut watch {
                was_told = was_told
                    || tells_of(watch, name, QUIET)
                        .await
                        .map_err(Violation::during("watch"))?;
                seen.push(("watch", was_told));
            }
            if self.can(Verb::Get) {
                seen.push(("get", self.get(name).await?.is_some()));
            }
            if self.can(Verb::List) {
                seen.push(("list", self.list(ListOptions::default(), name).await?.1));
            }
            let agree = seen.windows(2).all(|pair| pair[0].1 == pair[1].1);
            if agree || Instant::now() > deadline {
                return Violation::unless(
                    agree,
                    "a dropped create must show everywhere or nowhere",
                    seen,
                );
            }
            tokio::time::sleep(QUIET).await;
        }
    }
}

async fn drop_after(polls: usize, write: impl Future) {
    let mut write = pin!(write);
    for _ in 1..polls {
        if poll_immediate(&mut write).await.is_some() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    poll_immediate(write).await;
}

/// Whether an event about `name` comes in time.
async fn tells_of(watch: &mut Watch<Encoded>, name: &str, patience: Duration) -> Result<bool> {
    let deadline = Instant::now() + patience;
    while let Ok(Some(event)) = tokio::time::timeout_at(deadline, watch.next()).await {
        if event?.object().is_some_and(|object| object.name() == name) {
            return Ok(true);
        }
    }
    Ok(false)
}
