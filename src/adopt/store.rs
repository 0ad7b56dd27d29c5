//! Stands between an adopted resource and the store, and lets requests through only while the store is the truth.
//!
//! Every refusal is a 503, on which clients and the garbage collector wait. A 404 or an empty list would have
//! them delete things.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use jiff::Timestamp;

use super::{
    Group,
    crd::Crd,
    record::{GroupState, Phase, Record},
};
use crate::{
    api::{
        context::Context,
        store::{List, ListOptions, WatchOptions},
        watch::Watch,
    },
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    cluster::untyped::{escape, json::text},
    rest::DynStore,
    storage::Status,
};

/// A list that selects objects without this label is `release` reading them. It needs the same rights as any list.
pub(super) const RELEASE_READER: &str = "delegate.example.com/release-reader";

/// How long a request waits for a switch to finish. Most then need not be refused at all.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long after the drain a namespace's deletion may wait for its copies to be removed from etcd.
const NAMESPACE_PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct AdoptedStore {
    pub store: Box<dyn DynStore>,
    pub crd: Arc<Crd>,
    pub group: Arc<Group>,
    /// Why the CRD cannot be served, if it cannot.
    pub fault: Option<String>,
}

impl AdoptedStore {
    fn check_fault(&self) -> Result<()> {
        self.fault
            .clone()
            .map_or(Ok(()), |fault| Err(Error::unavailable(fault)))
    }

    async fn check_available(&self, ctx: &Context) -> Result<()> {
        if let Err(held) = self.group.hold.admit().await {
            let is_resuming =
                ctx.ignores_hold && matches!(self.group.hold.state().status, Status::Held(_));
            return if is_resuming { Ok(()) } else { Err(held) };
        }
        self.check_fault()?;
        let is_open = |record: &Record| record.entry(&self.crd).is_some_and(|entry| entry.is_open);
        let mut record = self.group.record.subscribe();
        let decided =
            record.wait_for(|record| record.state != GroupState::Adopted || is_open(record));
        let state = match tokio::time::timeout(PATIENCE, decided).await {
            Ok(Ok(record)) => Some(record.state),
            _ => None,
        };
        let direction = match state {
            Some(GroupState::Adopted) => return Ok(()),
            Some(GroupState::Frozen | GroupState::Released) => "back to",
            None => "out of",
        };
        Err(Error::unavailable(format!(
            "{} is being moved {direction} etcd",
            self.crd.name()
        ))
        .retry_after(1))
    }

    fn state(&self) -> GroupState {
        self.group.record.borrow().state
    }

    fn phase(&self) -> Option<Phase> {
        self.group.record.borrow().phase(&self.crd)
    }

    /// The namespace controller finishes a namespace once a list finds it empty. After that, Kubernetes would let
    /// nobody take the finalizers off its copies in etcd.
    async fn keep_namespace(&self, ctx: &Context) -> Result<()> {
        let is_its_list = ctx.wants_only_metadata && ctx.request().verb() == "list";
        let has_copies = || matches!(self.phase(), Some(Phase::Draining | Phase::Cleaning));
        let Some(name) = ctx.namespace().filter(|_| is_its_list && has_copies()) else {
            return Ok(());
        };
        let namespace = self
            .group
            .cluster
            .get(&format!("/api/v1/namespaces/{}", escape(name)))
            .await
            .unwrap_or_default();
        let Ok(deleted) = text(&namespace["metadata"]["deletionTimestamp"]).parse::<Timestamp>()
        else {
            return Ok(());
        };
        if Timestamp::now().duration_since(deleted).unsigned_abs()
            > self.group.options.drain_time + NAMESPACE_PATIENCE
        {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "etcd still has copies of {} in this namespace",
            self.crd.name()
        )))
    }

    /// The answer also tells `release` whether this replica has heard of it.
    fn check_release_reader(&self) -> Result<()> {
        match self.state() {
            // An outline cannot convert, and would pass off an older version's fields as the storage version's.
            GroupState::Frozen if self.crd.has_conversion_webhook() => self.check_fault(),
            GroupState::Frozen => Ok(()),
            GroupState::Adopted => Err(Error::conflict("the server has not stopped serving yet")),
            GroupState::Released => Err(Error::expired("the group has been released")),
        }
    }
}

impl DynStore for AdoptedStore {
    fn is_moving(&self) -> bool {
        let record = self.group.record.borrow();
        let is_done = record
            .resources
            .values()
            .all(|entry| entry.phase == Phase::Done);
        !is_done || record.state != GroupState::Adopted || record.entry(&self.crd).is_none()
    }

    fn get<'a>(&'a self, ctx: &'a Context, name: &'a str) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async move {
            self.check_available(ctx).await?;
            let may_be_in_etcd = ctx.wants_only_metadata && self.phase() == Some(Phase::Draining);
            match self.store.get(ctx, name).await {
                // It may have been created through another kube-apiserver, and the garbage collector must wait for it.
                Err(error) if error.is_not_found() && may_be_in_etcd => {
                    Err(Error::unavailable(format!(
                        "the last of {} are still being moved out of etcd",
                        self.crd.name()
                    )))
                }
                found => found,
            }
        })
    }

    fn list<'a>(
        &'a self,
        ctx: &'a Context,
        options: &'a ListOptions,
    ) -> BoxFuture<'a, Result<List<Encoded>>> {
        Box::pin(async move {
            if options
                .label_selector()
                .requirements()
                .iter()
                .any(|requirement| requirement.key() == RELEASE_READER)
            {
                self.check_release_reader()?;
            } else if !ctx.ignores_hold {
                self.check_available(ctx).await?;
                self.keep_namespace(ctx).await?;
            }
            self.store.list(ctx, options).await
        })
    }

    fn create<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async move {
            self.check_available(ctx).await?;
            if self.crd.is_terminating() {
                return Err(Error::forbidden(
                    "create not allowed while custom resource definition is terminating",
                ));
            }
            self.store.create(ctx, object).await
        })
    }

    fn update<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async move {
            self.check_available(ctx).await?;
            self.store.update(ctx, object).await
        })
    }

    fn delete<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>> {
        Box::pin(async move {
            self.check_available(ctx).await?;
            self.store.delete(ctx, object).await
        })
    }

    fn watch<'a>(
        &'a self,
        ctx: &'a Context,
        options: &'a WatchOptions,
    ) -> BoxFuture<'a, Result<Watch<Encoded>>> {
        Box::pin(async move {
            // Clients must forget the store's versions. etcd never reaches them, and would answer with silence.
            if self.state() != GroupState::Adopted {
                return Err(Error::expired(format!(
                    "{} is being moved back to etcd",
                    self.crd.name()
                )));
            }
            self.check_available(ctx).await?;
            self.store.watch(ctx, options).await
        })
    }
}
