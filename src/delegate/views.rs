//! Settings that say which objects a request is shown.

use std::sync::Arc;

use super::Delegate;
use crate::{
    api::{auth::User, store::IntoList},
    base::{
        error::Result,
        object::{Encoded, Object},
    },
};

impl<T: Object, TList: IntoList<T>> Delegate<T, TList> {
    /// Shows each caller only the objects that `is_visible` accepts. To every verb the others do not exist,
    /// though their names are taken.
    ///
    /// Those who [may see everything](crate::Context::may_see_everything) are not asked about. That includes the
    /// garbage collector, which deletes whatever an object owns if it is told that the object is gone.
    ///
    /// If an update can hide an object, the Store's watch must report it with
    /// [`Event::changed`](crate::watch::Event::changed), as the built-in storage does.
    ///
    /// ```
    /// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    /// # #[kube(group = "demo.example.com", version = "v1", kind = "Note", namespaced)]
    /// # struct NoteSpec { owner: Option<String> }
    /// let notes = kube_delegate::Storage::memory()
    ///     .delegate::<Note>()
    ///     .mutate(|ctx, old, mut note| async move {
    ///         note.spec.owner = old.map_or(Some(ctx.user().name.clone()), |old| old.spec.owner);
    ///         Ok(note)
    ///     })
    ///     .visible_to(|user, note| note.spec.owner.as_ref() == Some(&user.name));
    /// ```
    pub fn visible_to(self, is_visible: impl Fn(&User, &T) -> bool + Send + Sync + 'static) -> Self {
        self.configure(|it| {
            // A second test narrows the first, and must not replace it.
            let earlier = it.endpoint.visibility.take();
            it.endpoint.visibility = Some(Arc::new(move |user: &User, object: Encoded| {
                let passes_earlier = earlier.as_ref().map_or(Ok(true), |earlier| earlier(user, object.clone()))?;
                Ok(passes_earlier && is_visible(user, &object.into_object()?))
            }));
        })
    }

    /// Makes selectors arguments: the Store is given any label or field, and what it returns is not tested
    /// against them. It must then apply them in `list` and `watch`, or refuse them, since `deletecollection`
    /// deletes all that `list` returns.
    ///
    /// The namespace, `metadata.name` and the definition's selectable fields are still enforced.
    ///
    /// ```
    /// # fn example(pods: kube_delegate::Delegate<kube_delegate::Encoded>) {
    /// // `kubectl get pods -l search.example.com/cluster=east`, although no Pod has that label.
    /// let pods = pods.store_owns_selectors();
    /// # }
    /// ```
    pub fn store_owns_selectors(self) -> Self {
        self.configure(|it| it.endpoint.store_owns_selectors = true)
    }

    /// Restates the field selectors that the Store [evaluates itself](Self::field_selector), for a request in
    /// another version than the Store's. `convert` is given the request's apiVersion, a field and its value,
    /// and returns the field and the value for the Store. Selectable fields need no conversion.
    ///
    /// ```
    /// # fn example(notes: kube_delegate::Delegate<kube_delegate::Encoded>) {
    /// let notes = notes.field_selector("mentions").convert_field_selector(|_api_version, field, value| {
    ///     let field = if field == "contains" { "mentions" } else { field };
    ///     Ok((field.into(), value.into()))
    /// });
    /// # }
    /// ```
    pub fn convert_field_selector(
        self,
        convert: impl Fn(&str, &str, &str) -> Result<(String, String)> + Send + Sync + 'static,
    ) -> Self {
        self.configure(|it| it.endpoint.selector_converter = Some(Box::new(convert)))
    }
}
