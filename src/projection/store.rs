//! A projection as a [`Store`].

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use kube::api::{DeleteParams, Preconditions, PropagationPolicy};

use super::{fields::Fields, reflector::Reflector, view::View};
use crate::{
    api::{
        context::Context,
        store::{List, ListOptions, Store, WatchOptions},
        watch::Watch,
    },
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    storage::Mirror,
};

/// Given the caller's object, and the source's namespace.
pub(super) type Create = Box<
    dyn Fn(Context, Encoded, Option<String>) -> BoxFuture<'static, Result<Encoded>> + Send + Sync,
>;
/// Given the caller's object and the source.
pub(super) type Update =
    Box<dyn Fn(Context, Encoded, Encoded) -> BoxFuture<'static, Result<Encoded>> + Send + Sync>;

/// How long a write waits for the cache, so that the caller's next list shows it.
const CATCH_UP: Duration = Duration::from_secs(3);

pub(super) struct Projected {
    pub view: Arc<View>,
    pub reflector: Reflector,
    pub create: Option<Create>,
    pub update: Option<Update>,
    pub fields: Fields,
}

impl Projected {
    /// The source object, if `object` still stands for it. Its own uid and version are then the preconditions.
    async fn source_of(&self, ctx: &Context, object: &Encoded) -> Result<Encoded> {
        let source = self.view.source.get(ctx.namespace(), object.name()).await?;
        let now = self.view.of(&source).ok_or_else(Error::not_found)?;
        let same = (now.uid(), now.resource_version()) == (object.uid(), object.resource_version());
        if same {
            Ok(source)
        } else {
            Err(Error::stale())
        }
    }

    /// What lacks the labels would be written, and then be out of everyone's sight. What the mapping puts in another
    /// namespace would be written where the caller may have no right to.
    fn check_claim(&self, ctx: &Context, source: &Encoded) -> Result<()> {
        if !self.view.has_labels(source) {
            let why = "the object to be written does not have the projection's labels";
            return Err(Error::internal(why));
        }
        if !self.view.chooses_namespaces() {
            return Ok(());
        }
        match self.view.of(source) {
            Some(projected) if projected.namespace() == ctx.namespace() => Ok(()),
            Some(_) => Err(Error::forbidden("the object would be in another namespace")),
            None => Err(Error::internal(
                "the mapping gives no namespace for the object to be written",
            )),
        }
    }

    async fn written(&self, source: &Encoded) -> Result<Encoded> {
        self.catch_up(|mirror| has_reached(mirror, source)).await;
        self.view.of(source).ok_or_else(|| {
            Error::internal("the projection does not claim the object that it wrote")
        })
    }

    async fn catch_up(&self, shown: impl Fn(&Mirror) -> bool) {
        if let Ok(mirror) = self.reflector.mirror()
            && tokio::time::timeout(CATCH_UP, mirror.until(shown))
                .await
                .is_err()
        {
            tracing::warn!(
                resource = self.view.source.plural(),
                "the cache is slow to show a write"
            );
        }
    }
}

fn has_reached(mirror: &Mirror, object: &Encoded) -> bool {
    Some(mirror.revision())
        >= object
            .resource_version()
            .and_then(|version| version.parse().ok())
}

impl Store<Encoded> for Projected {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Encoded> {
        self.view
            .of(&self.view.source.get(ctx.namespace(), name).await?)
            .filter(|object| object.namespace() == ctx.namespace())
            .ok_or_else(Error::not_found)
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<List<Encoded>> {
        let selection = self.fields.select(options.field_selector())?;
        Ok(selection.list(self.reflector.mirror()?.reader.list(ctx, options).await?))
    }

    async fn create(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        let make = self.create.as_ref().ok_or_else(Error::method_not_allowed)?;
        let namespace = self.view.source.namespace_for(ctx.namespace());
        if let Some((asked, only)) = ctx.namespace().zip(namespace).filter(|(a, b)| a != b) {
            let why = format!("these objects are only in the namespace {only}, and not in {asked}");
            return Err(Error::forbidden(why));
        }
        let source = make(ctx.clone(), object, namespace.map(Into::into)).await?;
        self.check_claim(ctx, &source)?;
        let created = self.view.source.create(&source, ctx.field_manager()).await;
        self.written(
            &created.map_err(|error| error.about(self.view.definition.subject(source.name())))?,
        )
        .await
    }

    async fn update(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        let change = self.update.as_ref().ok_or_else(Error::method_not_allowed)?;
        let old = self.source_of(ctx, &object).await?;
        let new = change(ctx.clone(), object, old.clone()).await?;
        self.check_claim(ctx, &new)?;
        // Without a version, some resources would take the write unconditionally.
        let new = new.with_resource_version(old.resource_version().unwrap_or_default());
        self.written(
            &self
                .view
                .source
                .replace(&old, &new, ctx.field_manager())
                .await?,
        )
        .await
    }

    async fn delete(&self, ctx: &Context, object: Encoded) -> Result<Encoded> {
        let source = self.source_of(ctx, &object).await?;
        let params = DeleteParams {
            // Kubernetes takes a negative period as one second.
            grace_period_seconds: ctx.grace_period_seconds().map(|seconds| match seconds {
                ..0 => 1,
                _ => seconds.try_into().unwrap_or(u32::MAX),
            }),
            propagation_policy: ctx.propagation_policy().map(|policy| match policy {
                "Orphan" => PropagationPolicy::Orphan,
                "Foreground" => PropagationPolicy::Foreground,
                _ => PropagationPolicy::Background,
            }),
            preconditions: Some(Preconditions {
                uid: source.uid().map(Into::into),
                resource_version: source.resource_version().map(Into::into),
            }),
            dry_run: false,
        };
        if let Some(lingering) = self.view.source.delete(&source, &params).await? {
            self.catch_up(|mirror| has_reached(mirror, &lingering))
                .await;
            return Ok(self.view.of(&lingering).unwrap_or(object));
        }
        let held = |mirror: &Mirror| mirror.get(ctx.namespace(), object.name());
        self.catch_up(|mirror| {
            has_reached(mirror, &object) && held(mirror).is_none_or(|it| it.uid() != object.uid())
        })
        .await;
        Ok(object)
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Encoded>> {
        let selection = self.fields.select(options.field_selector())?;
        Ok(selection.watch(self.reflector.mirror()?.reader.watch(ctx, options).await?))
    }
}
