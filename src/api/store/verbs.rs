use std::any::TypeId;

use super::{ListOptions, Store, Unsupported, WatchOptions};
use crate::api::{context::Context, watch::Watch};

/// Something that can be done to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Read one object.
    Get,
    /// Read many.
    List,
    /// Follow changes.
    Watch,
    /// Add an object.
    Create,
    /// Replace an object.
    Update,
    /// Change part of an object, server-side apply included.
    Patch,
    /// Remove an object.
    Delete,
    /// Remove many.
    DeleteCollection,
}

impl Verb {
    /// In the order in which kube-apiserver lists a CRD's verbs.
    pub(crate) const ALL: [Self; 8] = [
        Self::Delete,
        Self::DeleteCollection,
        Self::Get,
        Self::List,
        Self::Patch,
        Self::Create,
        Self::Update,
        Self::Watch,
    ];

    /// The name that RBAC and discovery use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
        }
    }
}

/// A set of verbs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Verbs(u8);

impl Verbs {
    /// The verbs that `S` implements, and those that follow from them.
    pub(crate) fn of<T: 'static, TList: 'static, S: Store<T, TList>>() -> Self {
        // The closures are never called: they only name each method's future type.
        fn implemented<Output: 'static, S: 'static, A, F: 'static>(
            _: impl Fn(&'static S, &'static Context, A) -> F,
        ) -> bool {
            TypeId::of::<F>() != TypeId::of::<Unsupported<Output>>()
        }
        let get = implemented::<T, S, &'static str, _>(|store, ctx, name| store.get(ctx, name));
        let list = implemented::<TList, S, &'static ListOptions, _>(|store, ctx, options| {
            store.list(ctx, options)
        });
        let watch = implemented::<Watch<T>, S, &'static WatchOptions, _>(|store, ctx, options| {
            store.watch(ctx, options)
        });
        let create = implemented::<T, S, T, _>(|store, ctx, object| store.create(ctx, object));
        let update = implemented::<T, S, T, _>(|store, ctx, object| store.update(ctx, object));
        let delete = implemented::<T, S, T, _>(|store, ctx, object| store.delete(ctx, object));
        let has = |verb: &Verb| match verb {
            Verb::Get => get,
            Verb::List => list,
            Verb::Watch => watch,
            Verb::Create => create,
            Verb::Update => update,
            Verb::Patch => get && update,
            Verb::Delete => delete,
            Verb::DeleteCollection => list && delete,
        };
        Verb::ALL.into_iter().filter(has).collect()
    }

    pub(crate) fn contains(self, verb: Verb) -> bool {
        self.0 & (1 << verb as u8) != 0
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Verb> {
        Verb::ALL
            .into_iter()
            .filter(move |verb| self.contains(*verb))
    }
}

impl FromIterator<Verb> for Verbs {
    fn from_iter<I: IntoIterator<Item = Verb>>(verbs: I) -> Self {
        Self(
            verbs
                .into_iter()
                .fold(0, |bits, verb| bits | 1 << verb as u8),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::base::error::Result;

    struct Nothing;
    impl Store<u8> for Nothing {}

    struct Editable;
    impl Store<u8, Vec<u8>> for Editable {
        async fn get(&self, _: &Context, _: &str) -> Result<u8> {
            Ok(0)
        }
        async fn list(&self, _: &Context, _: &ListOptions) -> Result<Vec<u8>> {
            Ok(Vec::new())
        }
        async fn update(&self, _: &Context, object: u8) -> Result<u8> {
            Ok(object)
        }
    }

    #[test]
    fn a_store_has_exactly_the_verbs_that_it_implements() {
        let editable: Verbs = [Verb::Get, Verb::List, Verb::Update, Verb::Patch]
            .into_iter()
            .collect();
        assert_eq!(Verbs::of::<_, _, Nothing>().iter().count(), 0);
        assert_eq!(Verbs::of::<_, _, Arc<Nothing>>().iter().count(), 0);
        assert_eq!(Verbs::of::<_, _, Editable>(), editable);
        assert_eq!(Verbs::of::<_, _, Arc<Arc<Editable>>>(), editable);
    }
}
