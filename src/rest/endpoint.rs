use std::sync::atomic::AtomicBool;

use futures::future::BoxFuture;
use serde_json::{Value, value::RawValue};

use super::{
    Converter,
    convert::refusing,
    history::Past,
    locks::Locks,
    query::{KeptColumns, LiveQueries},
    selectors::SelectorConverter,
    visibility::Visibility,
    watch::EarlierStates,
};
use crate::{
    api::{
        context::Context,
        definition::Definition,
        lookup::LookupOptions,
        route::handler::{RouteHandler, RouteSchema},
        store::{Capability, List, ListOptions, Verb, Verbs, WatchOptions},
        watch::Watch,
    },
    base::{error::Result, object::Encoded},
    semantics::selector::FieldSelector,
};

/// A [`Store`](crate::Store) with its types erased.
pub(crate) trait DynStore: Send + Sync {
    fn get<'a>(&'a self, ctx: &'a Context, name: &'a str) -> BoxFuture<'a, Result<Encoded>>;
    fn list<'a>(
        &'a self,
        ctx: &'a Context,
        options: &'a ListOptions,
    ) -> BoxFuture<'a, Result<List<Encoded>>>;
    fn create<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>>;
    fn update<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>>;
    fn delete<'a>(&'a self, ctx: &'a Context, object: Encoded) -> BoxFuture<'a, Result<Encoded>>;
    fn watch<'a>(
        &'a self,
        ctx: &'a Context,
        options: &'a WatchOptions,
    ) -> BoxFuture<'a, Result<Watch<Encoded>>>;

    /// Whether its objects are on their way out of etcd, or back.
    fn is_moving(&self) -> bool {
        false
    }

    /// Whether objects are made into a type of the Store's own.
    fn is_typed(&self) -> bool {
        false
    }

    /// What is left of `object` once it has been through the Store's own type. `None` if that keeps everything.
    fn round_trip(&self, _object: &Encoded) -> Option<Result<Encoded>> {
        None
    }
}

/// Given the old object and the new, both in the storage version.
pub(crate) type Hook<R> =
    Box<dyn Fn(&Context, Option<&Value>, &Value) -> BoxFuture<'static, Result<R>> + Send + Sync>;

/// Given a new object in the storage version. It returns what to store, and what makes the reply of the stored object.
pub(crate) type CreateHook =
    Box<dyn Fn(&Context, Encoded) -> BoxFuture<'static, Result<(Encoded, Reveal)>> + Send + Sync>;
pub(crate) type Reveal = Box<dyn FnOnce(Encoded) -> Result<Encoded> + Send>;

/// Returns the items of the reply, as a JSON array.
pub(crate) type LookupHandler =
    Box<dyn Fn(Context, LookupOptions) -> BoxFuture<'static, Result<Box<RawValue>>> + Send + Sync>;

/// One resource: its Store, and how the verbs treat it.
pub(crate) struct Endpoint {
    pub definition: Definition,
    pub store: Box<dyn DynStore>,
    /// What the Store can do.
    pub store_verbs: Verbs,
    /// What is served.
    pub verbs: Verbs,
    pub capabilities: Vec<Capability>,
    /// Whether the Store's latest list carried a version. Most Stores that keep versions do not declare it.
    pub(super) listed_with_version: AtomicBool,
    /// The Store is the built-in storage, with none of the program's code in between.
    pub is_built_in: bool,
    /// Set for the built-in storage.
    pub columns: Option<KeptColumns>,
    pub past: Option<Past>,
    /// What matches any of these is deleted.
    pub expiry: Vec<FieldSelector>,
    pub(super) live_queries: LiveQueries,
    pub store_owns_metadata: bool,
    pub create_on_update: bool,
    /// `None` follows `create_on_update`.
    pub create_on_apply: Option<bool>,
    pub visibility: Option<Visibility>,
    /// It answers in place of the Store.
    pub lookup: Option<LookupHandler>,
    pub store_owns_selectors: bool,
    pub selector_converter: Option<SelectorConverter>,
    /// Field selectors that the Store evaluates.
    pub store_fields: Vec<String>,
    pub mutators: Vec<Hook<Value>>,
    pub validators: Vec<Hook<()>>,
    /// Given the object that is to go as the new one.
    pub delete_validators: Vec<Hook<()>>,
    pub create_hooks: Vec<CreateHook>,
    pub converter: Option<Converter>,
    /// Subresources with a handler of the program's, actions included.
    pub routes: Vec<RouteHandler<Encoded>>,
    /// Set only where the endpoint stands for the routes of a group version that belong to no object.
    pub nameless_routes: Vec<RouteSchema>,
    pub(super) locks: Locks,
    pub(super) earlier_states: EarlierStates,
}

impl Endpoint {
    pub(crate) fn new(definition: Definition, store: Box<dyn DynStore>, verbs: Verbs) -> Self {
        Self {
            converter: definition.conversion_webhook.is_some().then(refusing),
            definition,
            store,
            store_verbs: verbs,
            verbs,
            capabilities: Vec::new(),
            listed_with_version: AtomicBool::new(false),
            is_built_in: false,
            columns: None,
            past: None,
            expiry: Vec::new(),
            live_queries: LiveQueries::default(),
            store_owns_metadata: false,
            create_on_update: true,
            create_on_apply: None,
            visibility: None,
            lookup: None,
            store_owns_selectors: false,
            selector_converter: None,
            store_fields: Vec::new(),
            mutators: Vec::new(),
            validators: Vec::new(),
            delete_validators: Vec::new(),
            create_hooks: Vec::new(),
            routes: Vec::new(),
            nameless_routes: Vec::new(),
            locks: Locks::default(),
            earlier_states: EarlierStates::default(),
        }
    }

    pub(crate) fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    pub(crate) fn routes_named<'a>(
        &'a self,
        name: &'a str,
    ) -> impl Iterator<Item = &'a RouteHandler<Encoded>> + Clone {
        self.routes
            .iter()
            .filter(move |handler| handler.route.name == name)
    }

    pub(crate) fn has_route(&self, name: &str) -> bool {
        self.routes_named(name).next().is_some()
    }

    pub(crate) fn has_history(&self) -> bool {
        matches!(self.past, Some(Past::Revisions(_)))
    }

    pub(crate) fn serves_deleted(&self) -> bool {
        matches!(self.past, Some(Past::Deleted(_)))
    }

    pub(crate) fn action(&self, name: &str) -> Option<&RouteHandler<Encoded>> {
        self.routes
            .iter()
            .find(|handler| handler.is_action() && handler.route.name == name)
    }

    pub(super) fn can_find(&self) -> bool {
        self.store_verbs.contains(Verb::Get) || self.store_verbs.contains(Verb::List)
    }

    /// A Store may name objects itself, and a review that is never stored needs no name at all.
    pub(super) fn needs_plain_name(&self) -> bool {
        !self.store_owns_metadata && self.definition.has_metadata && self.can_find()
    }

    /// A finalizer is honoured only where someone can take it off again.
    pub(super) fn runs_finalizers(&self) -> bool {
        !self.store_owns_metadata
            && (self.verbs.contains(Verb::Update) || self.verbs.contains(Verb::Patch))
    }

    /// Why this cannot be served, if it cannot.
    pub(crate) fn check(&self) -> Result<(), String> {
        if !self.definition.has_metadata
            && self
                .verbs
                .iter()
                .any(|verb| !matches!(verb, Verb::Get | Verb::Create))
        {
            return Err("its type has no metadata, so it can only have `get` and `create`; list with a `Lookup`".into());
        }
        let changes = self.verbs.contains(Verb::Update) || self.verbs.contains(Verb::Delete);
        let has_handlers = !self.routes.is_empty();
        if (changes || has_handlers) && !self.can_find() {
            return Err(
                "update, delete, actions and subresources read the object first; implement `get` or `list`".into()
            );
        }
        if self.verbs.iter().next().is_none() && !has_handlers {
            return Err("it has no verbs; implement at least one method of `Store`".into());
        }
        for (n, handler) in self.routes.iter().enumerate() {
            let (name, earlier) = (&handler.route.name, &self.routes[..n]);
            // Routes with different methods may share a name. An action has its name to itself.
            let clashes = |other: &RouteHandler<_>| {
                other.route.name == *name && (other.is_action() || handler.is_action())
            };
            let is_taken = matches!(&**name, "status" | "scale") || earlier.iter().any(clashes);
            let what = if handler.is_action() {
                "action"
            } else {
                "route"
            };
            if is_taken || !crate::base::names::dns_label(name).is_empty() {
                return Err(format!(
                    "the {what} {name:?} needs a lower-case name that no other subresource has"
                ));
            }
            handler
                .check(earlier)
                .map_err(|why| format!("the route {name:?} is refused: {why}"))?;
        }
        Ok(())
    }
}
