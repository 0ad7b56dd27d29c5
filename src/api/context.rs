//! What a Store knows about the request that it is serving.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;

use crate::{
    api::auth::{Attributes, Authorizer, Authorizers, Decision, User},
    base::error::Result,
};

/// Warnings become response headers, so they are bounded as in Go.
const MAX_WARNINGS_BYTES: usize = 4096;
const MAX_WARNING_BYTES: usize = 1024;

/// The caller and the request. The caller has been authorized for it already. Clones share their warnings.
///
/// Make one by hand to test a Store:
///
/// ```
/// use kube_delegate::{Attributes, Context, User};
///
/// let request = Attributes::new("list", "demo.example.com", "notes").in_namespace("default");
/// let ctx = Context::new(User::new("alice")).with_request(request);
/// assert_eq!((ctx.user().name.as_str(), ctx.request().verb(), ctx.namespace()), ("alice", "list", Some("default")));
/// ```
#[derive(Clone)]
pub struct Context {
    pub(crate) user: Arc<User>,
    pub(crate) attributes: Attributes,
    pub(crate) options: WriteOptions,
    /// The caller asks for objects' metadata alone, as the garbage collector and the namespace controller do.
    pub(crate) wants_only_metadata: bool,
    /// The built-in storage answers although it is held. `resume` needs that, to see what is left.
    pub(crate) ignores_hold: bool,
    /// The Store must hide nothing, since no caller is shown the objects. The Delegate is asking whether a name is
    /// taken, or looking for what has expired.
    pub(crate) sees_everything: bool,
    /// The caller is shown only the deleted objects of the namespace with this uid.
    pub(crate) namespace_uid: Option<String>,
    /// If the request is audited.
    pub(crate) audit: Option<Arc<super::audit::AuditNotes>>,
    authorizers: Arc<Authorizers>,
    warnings: Arc<Mutex<Vec<String>>>,
}

/// The options of a create, update, patch or delete.
#[derive(Clone, Debug, Default)]
pub(crate) struct WriteOptions {
    pub dry_run: bool,
    /// From `fieldManager`, or else from the User-Agent.
    pub field_manager: String,
    pub field_validation: FieldValidation,
    pub is_apply: bool,
    pub force: bool,
    pub grace_period_seconds: Option<i64>,
    pub propagation_policy: Option<String>,
    /// `ignoreStoreReadErrorWithClusterBreakingPotential`.
    pub ignores_read_errors: bool,
    pub precondition_uid: Option<String>,
    pub precondition_resource_version: Option<String>,
    /// The options as the client gave them, without `kind`, for admission.
    pub given: serde_json::Map<String, serde_json::Value>,
}

/// What to do about unknown and duplicate fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

impl Context {
    /// A context for calling a Store directly: its request is blank, it spans all namespaces, and
    /// everything is allowed.
    pub fn new(user: User) -> Self {
        let authorizers = Arc::new(Authorizers::allowing_all());
        Self::for_request(Arc::new(user), Attributes::default(), authorizers)
    }

    pub(crate) fn for_request(
        user: Arc<User>,
        attributes: Attributes,
        authorizers: Arc<Authorizers>,
    ) -> Self {
        Self {
            user,
            attributes,
            options: WriteOptions::default(),
            wants_only_metadata: false,
            ignores_hold: false,
            sees_everything: false,
            namespace_uid: None,
            audit: None,
            authorizers,
            warnings: Arc::default(),
        }
    }

    /// For the server's records of itself, which it has to read and write to end a hold.
    pub(crate) fn ignoring_hold() -> Self {
        Self {
            ignores_hold: true,
            ..Self::new(User::new("kube-delegate"))
        }
    }

    /// Sets what [`Context::request`] gives, and with that the namespace.
    #[must_use]
    pub fn with_request(self, request: Attributes) -> Self {
        Self {
            attributes: request,
            ..self
        }
    }

    /// Sets what [`Context::is_dry_run`] gives, to test a hook. It does not keep a Store from writing.
    #[must_use]
    pub fn with_dry_run(mut self, dry_run: bool) -> Self {
        self.options.dry_run = dry_run;
        self
    }

    /// Sets the namespace.
    #[must_use]
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.attributes.namespace = namespace.into();
        self
    }

    /// Sets who answers [`Context::authorize`], as in a server with that authorizer and no cluster.
    #[must_use]
    pub fn with_authorizer(self, authorizer: impl Authorizer) -> Self {
        Self {
            authorizers: Arc::new(Authorizers::without_cluster(Some(Arc::new(authorizer)))),
            ..self
        }
    }

    /// The caller.
    pub fn user(&self) -> &User {
        &self.user
    }

    /// The namespace; `None` for a cluster-scoped resource, or a list or watch across all namespaces.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.attributes.namespace()).filter(|namespace| !namespace.is_empty())
    }

    /// The request as it was authorized: verb, group, version, resource, subresource and name.
    /// A `patch` or `delete` keeps its verb while it calls [`Store::get`](crate::Store::get).
    pub fn request(&self) -> &Attributes {
        &self.attributes
    }

    /// Whether this is a dry run. Hooks see those; a Store's write methods and actions never do.
    pub fn is_dry_run(&self) -> bool {
        self.options.dry_run
    }

    /// The name under which this write is recorded in `managedFields`.
    pub fn field_manager(&self) -> &str {
        &self.options.field_manager
    }

    /// The grace period of a delete, if the caller gave one.
    pub fn grace_period_seconds(&self) -> Option<i64> {
        self.options.grace_period_seconds
    }

    /// `Orphan`, `Background` or `Foreground`, if the caller of a delete gave one.
    pub fn propagation_policy(&self) -> Option<&str> {
        self.options.propagation_policy.as_deref()
    }

    /// Asks whether the caller may do something else as well. An error means that nobody could say.
    pub async fn authorize(&self, attributes: &Attributes) -> Result<Decision> {
        self.authorizers.decide(&self.user, attributes).await
    }

    /// As [`Context::authorize`], with a denial turned into Kubernetes' usual 403.
    pub async fn require(&self, attributes: &Attributes) -> Result<()> {
        let decision = self.authorize(attributes).await?;
        if decision.is_allowed() {
            Ok(())
        } else {
            Err(attributes.refusal(&self.user, &decision))
        }
    }

    /// Whether the cluster gives the caller the request's verb on every resource of every group, in the request's
    /// namespace. Administrators have that, and so do the garbage collector and the namespace controller. The
    /// program's own [`Authorizer`] is not asked.
    ///
    /// A Store must hide nothing from such a caller: the garbage collector deletes what an object owns
    /// if it cannot find the object. [`Delegate::visible_to`](crate::Delegate::visible_to) asks this for you.
    ///
    /// It is also true in the `get` with which the Delegate learns whether a name is taken, before a create.
    ///
    /// ```
    /// # async fn example(ctx: &kube_delegate::Context) -> kube_delegate::Result<()> {
    /// // For `WHERE $1 IS NULL OR owner = $1`.
    /// let owner = if ctx.may_see_everything().await? { None } else { Some(&ctx.user().name) };
    /// # Ok(()) }
    /// ```
    pub async fn may_see_everything(&self) -> Result<bool> {
        Ok(self.sees_everything || self.has_verb_on_all_of("*").await?)
    }

    /// Whether the cluster gives the caller the request's verb on every resource of `group`.
    pub(crate) async fn has_verb_on_all_of(&self, group: &str) -> Result<bool> {
        let everything = Attributes::new(self.attributes.verb(), group, "*")
            .in_namespace(self.attributes.namespace());
        let decision = self.authorizers.ask_cluster(&self.user, &everything);
        Ok(decision.await?.is_allowed())
    }

    /// Sends a warning with the reply, which kubectl prints. Repeats, and any past 4 KiB, are dropped.
    pub fn warn(&self, message: impl Into<String>) {
        let mut message: String = message.into().replace(char::is_control, " ");
        message.truncate(message.floor_char_boundary(MAX_WARNING_BYTES));
        let mut warnings = self.warnings.lock();
        let size = warnings.iter().map(String::len).sum::<usize>() + message.len();
        if !message.is_empty() && size <= MAX_WARNINGS_BYTES && !warnings.contains(&message) {
            warnings.push(message);
        }
    }

    /// The warnings so far.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("user", &self.user.name)
            .field("request", &self.attributes)
            .finish_non_exhaustive()
    }
}
