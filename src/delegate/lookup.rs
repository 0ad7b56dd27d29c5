//! Resources whose names are known only at run time.

use std::{collections::BTreeSet, fmt, sync::Arc};

use futures::FutureExt;
use serde::Serialize;
use serde_json::{Value, value::to_raw_value};

use super::{Delegate, Registration, built_in::NoStore, erased::Erased};
use crate::{
    api::{
        context::Context,
        definition::Definition,
        lookup::{ANY_NAME, LookupName, LookupNames, LookupOptions},
        store::Verbs,
    },
    base::{
        error::{Error, Result, ServerError},
        object::Encoded,
    },
    rest::Endpoint,
};

/// Answers every GET in a group version that no resource claims, with a list that a function makes. This is
/// the shape of the custom and external metrics APIs. Give it to [`ServerBuilder::lookup`](crate::ServerBuilder::lookup).
///
/// The path is read and authorized as any resource's is, and is in [`Context::request`]. Nothing filters the
/// answer, so the function must keep to the request's namespace and name. Its items need no `metadata`.
///
/// ```
/// use kube_delegate::{Error, Lookup, LookupName, Server, serde_json::json};
///
/// // GET /apis/external.metrics.k8s.io/v1beta1/namespaces/shop/backlog?labelSelector=queue%3Dorders
/// let metrics = Lookup::new("external.metrics.k8s.io/v1beta1", "ExternalMetricValue", |ctx, arguments| async move {
///     if ctx.request().resource() != "backlog" {
///         return Err(Error::not_found());
///     }
///     let backlog = if arguments.label_selector().is_empty() { "30" } else { "12" };
///     Ok(vec![json!({"metricName": "backlog", "timestamp": "2030-01-01T00:00:00Z", "value": backlog})])
/// });
/// let server = Server::builder().lookup(metrics.discovery(|| [LookupName::namespaced("backlog")]));
/// ```
#[must_use]
pub struct Lookup(Delegate<Encoded>);

impl Lookup {
    /// `answer` gives the items of the reply, whose kind is `kind` followed by `List`. It is cloned for every
    /// request, and is asked about any name, whether or not [`discovery`](Self::discovery) has it.
    pub fn new<Item: Serialize + 'static, F>(
        group_version: &str,
        kind: &str,
        answer: impl FnOnce(Context, LookupOptions) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<Item>>> + Send + 'static,
    {
        let definition = Definition::builder::<Value>(group_version, "lookups", kind).build();
        let answer = move |ctx: Context, arguments: LookupOptions| {
            let answering = answer.clone()(ctx, arguments);
            async move { to_raw_value(&answering.await?).map_err(Error::internal) }.boxed()
        };
        let endpoint = definition.map(|mut definition| {
            definition.plural = ANY_NAME.into();
            definition.lookup_names = Some(LookupNames(Arc::new(BTreeSet::new)));
            let store = Box::new(Erased::new(NoStore, &definition));
            let mut endpoint = Endpoint::new(definition, store, Verbs::from_iter([]));
            endpoint.lookup = Some(Box::new(answer));
            endpoint
        });
        Self(Delegate::around(endpoint))
    }

    /// Says what discovery lists, which is otherwise nothing. `names` is called whenever discovery is asked
    /// for, so it must be quick and must not block: keep the names in memory.
    pub fn discovery<Names: IntoIterator<Item = LookupName>>(
        self,
        names: impl Fn() -> Names + Send + Sync + 'static,
    ) -> Self {
        let names = LookupNames(Arc::new(move || names().into_iter().collect()));
        Self(
            self.0
                .configure(|it| it.endpoint.definition.lookup_names = Some(names)),
        )
    }

    pub(crate) fn into_registration(self) -> Result<Registration, ServerError> {
        self.0.registration
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lookup").field(&self.0).finish()
    }
}
