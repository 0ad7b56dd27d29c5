use std::{borrow::Cow, fmt, sync::Arc};

use serde::Serialize;

use super::{BoxError, Cause, chain};

/// A Status lists no more causes than this, however bad the object.
const MAX_CAUSES: usize = 200;

/// A refusal, sent to the caller as a Kubernetes `Status`.
///
/// The [`Delegate`](crate::Delegate) adds the resource and the name, so
/// `Error::not_found()` reaches kubectl as `greetings.demo.example.com "bob" not found`.
///
/// `?` works on the errors of `serde_json` and `kube`. They become a 500, or a 503 if the cluster is down or busy,
/// and never a 404, 401 or 403 that the caller would take for its own. Where the cluster's object *is* the one that
/// the caller asked for, use [`Error::from_cluster`].
///
/// ```
/// use kube_delegate::Error;
///
/// let error = Error::invalid("spec.text", "must not be empty").and_invalid("spec.size", "must be even");
/// assert_eq!((error.code(), error.reason()), (422, "Invalid"));
/// ```
#[derive(Clone, Debug)]
pub struct Error(Box<Inner>);

const UNREADABLE: &str = "StorageReadError";

#[derive(Clone, Debug)]
struct Inner {
    code: u16,
    reason: Cow<'static, str>,
    message: String,
    details: Details,
    continue_token: Option<String>,
    /// The message still lacks the resource and the name.
    needs_subject: bool,
    /// Logged, never sent.
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    #[serde(skip_serializing_if = "str::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    group: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    causes: Vec<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_seconds: Option<u32>,
}

/// What a refusal is about.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Subject<'a> {
    pub group: &'a str,
    pub resource: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
}

impl Error {
    /// 404: there is no such object.
    pub fn not_found() -> Self {
        Self::about_subject(404, "NotFound", "not found")
    }

    /// 409: an object of that name exists.
    pub fn already_exists() -> Self {
        Self::about_subject(409, "AlreadyExists", "already exists")
    }

    /// 409: the object is not in a state that allows this.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::about_subject(409, "Conflict", message)
    }

    /// 409: the object's uid or resourceVersion is no longer the one that the write was based on.
    pub fn stale() -> Self {
        Self::conflict(STALE)
    }

    /// 422: `field` (a path such as `spec.replicas`) has a value that is not allowed.
    pub fn invalid(field: impl Into<String>, message: impl fmt::Display) -> Self {
        Self::invalid_fields(Vec::new()).and_invalid(field, message)
    }

    /// Adds one more field to an [`Error::invalid`].
    #[must_use]
    pub fn and_invalid(self, field: impl Into<String>, message: impl fmt::Display) -> Self {
        self.with_cause(Cause::new(
            "FieldValueInvalid",
            field,
            format!("Invalid value: {message}"),
        ))
    }

    /// 403: the caller may not do this.
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::about_subject(403, "Forbidden", message)
    }

    /// 400: the request makes no sense.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    /// 401: the credentials are wrong.
    pub fn unauthorized() -> Self {
        Self::new(401, "Unauthorized", "Unauthorized")
    }

    /// 405: the resource does not have this verb.
    pub fn method_not_allowed() -> Self {
        Self::new(
            405,
            "MethodNotAllowed",
            "the server does not allow this method on the requested resource",
        )
    }

    /// 410: the resourceVersion or continue token is too old. Clients list again.
    pub fn expired(message: impl Into<String>) -> Self {
        Self::new(410, "Expired", message)
    }

    /// 429: the caller should try again in a second.
    pub fn too_many_requests(message: impl Into<String>) -> Self {
        Self::new(429, "TooManyRequests", message).retry_after(1)
    }

    /// 503: something that the server depends on is down.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(503, "ServiceUnavailable", message)
    }

    /// 504: the work did not finish in time.
    pub fn timeout(message: impl Into<String>) -> Self {
        Self::new(504, "Timeout", message)
    }

    /// 500. The cause is logged and not sent.
    pub fn internal(cause: impl Into<BoxError>) -> Self {
        Self::new(
            500,
            "InternalError",
            "Internal error occurred: see the server's log",
        )
        .with_source(cause)
    }

    /// The failure of a call that the server made to the cluster on the caller's behalf.
    ///
    /// What the caller can act on is kept (400, 404, 409, 410, 422, 429, 503 and 504), and restated
    /// in terms of the served resource. The rest, such as the server's own 403, becomes a 500.
    pub fn from_cluster(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => match status.code {
                404 => Self::not_found(),
                409 if status.is_already_exists() => Self::already_exists(),
                409 => Self::stale(),
                400 | 410 | 422 | 429 | 503 | 504 => Self::from_status(*status),
                _ => Self::internal(kube::Error::Api(status)),
            },
            other => other.into(),
        }
    }

    /// Exactly this Status, for a refusal that no other constructor gives. A code that is not an
    /// error's becomes 500.
    pub fn from_status(status: kube::core::Status) -> Self {
        let code = if (400..600).contains(&status.code) {
            status.code
        } else {
            500
        };
        let mut error = Self::new(code, status.reason, status.message);
        if let Some(details) = status.details {
            let causes = details.causes.into_iter().take(MAX_CAUSES);
            error.0.details = Details {
                name: details.name,
                group: details.group,
                kind: details.kind,
                causes: causes
                    .map(|c| Cause {
                        reason: c.reason.into(),
                        message: c.message,
                        field: c.field,
                    })
                    .collect(),
                retry_after_seconds: Some(details.retry_after_seconds)
                    .filter(|seconds| *seconds > 0),
            };
        }
        error
    }

    /// Attaches a cause, which is logged and not sent.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    /// The HTTP status code.
    pub fn code(&self) -> u16 {
        self.0.code
    }

    /// The Status's reason, such as `NotFound`.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// Whether the reason is `NotFound`.
    pub fn is_not_found(&self) -> bool {
        self.reason() == "NotFound"
    }

    /// Whether the reason is `AlreadyExists`.
    pub fn is_already_exists(&self) -> bool {
        self.reason() == "AlreadyExists"
    }

    /// Whether the reason is `Conflict`.
    pub fn is_conflict(&self) -> bool {
        self.reason() == "Conflict"
    }
}

const STALE: &str =
    "the object has been modified; please apply your changes to the latest version and try again";

impl Error {
    /// A Status that is sent exactly as given.
    pub(crate) fn new(
        code: u16,
        reason: impl Into<Cow<'static, str>>,
        message: impl Into<String>,
    ) -> Self {
        let (reason, message) = (reason.into(), message.into());
        Self(Box::new(Inner {
            code,
            reason,
            message,
            details: Details::default(),
            continue_token: None,
            needs_subject: false,
            source: None,
        }))
    }

    fn about_subject(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        let mut error = Self::new(code, reason, message);
        error.0.needs_subject = true;
        error
    }

    pub(crate) fn invalid_fields(mut causes: Vec<Cause>) -> Self {
        causes.truncate(MAX_CAUSES);
        let mut error = Self::about_subject(422, "Invalid", "");
        error.0.details.causes = causes;
        error
    }

    /// `Ok` if there is nothing to complain of.
    pub(crate) fn check(causes: Vec<Cause>) -> Result<(), Self> {
        if causes.is_empty() {
            Ok(())
        } else {
            Err(Self::invalid_fields(causes))
        }
    }

    /// A 500 whose message is safe to show, as Go's `NewInternalError`.
    pub(crate) fn internal_shown(message: impl fmt::Display) -> Self {
        Self::new(
            500,
            "InternalError",
            format!("Internal error occurred: {message}"),
        )
        .with_cause(Cause::new("", "", message.to_string()))
    }

    /// A stored object cannot be read. The reason is kube-apiserver's `StatusReasonStoreReadError`.
    pub(crate) fn unreadable(message: impl fmt::Display) -> Self {
        Self::new(500, UNREADABLE, message.to_string())
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.reason() == UNREADABLE
    }

    pub(crate) fn source_as<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.0.source.as_deref()?.downcast_ref()
    }

    pub(crate) fn unsupported_verb(verb: &str) -> Self {
        Self::about_subject(405, "MethodNotAllowed", verb)
    }

    pub(crate) fn too_large(message: impl fmt::Display) -> Self {
        Self::new(
            413,
            "RequestEntityTooLarge",
            format!("Request entity too large: {message}"),
        )
    }

    /// `replacement` goes on from the same key in a newer snapshot.
    pub(crate) fn continue_expired(replacement: String) -> Self {
        let mut error = Self::expired(
            "The provided continue parameter is too old to display a consistent list result. \
             You can start a new list without the continue parameter, or use the continue token in this \
             response to retrieve the remainder of the results. Continuing with the provided token results \
             in an inconsistent list - objects that were created, modified, or deleted between the time \
             the first chunk was returned and now may show up in the list.",
        );
        error.0.continue_token = Some(replacement);
        error
    }

    pub(crate) fn version_too_large(wanted: u64, current: u64) -> Self {
        Self::timeout(format!(
            "Timeout: Too large resource version: {wanted}, current: {current}"
        ))
        .with_cause(Cause::new(
            "ResourceVersionTooLarge",
            "",
            "Too large resource version",
        ))
        .retry_after(1)
    }

    #[must_use]
    pub(crate) fn with_cause(mut self, cause: Cause) -> Self {
        if self.0.details.causes.len() < MAX_CAUSES {
            self.0.details.causes.push(cause);
        }
        self
    }

    #[must_use]
    pub(crate) fn with_reason(mut self, code: u16, reason: &'static str) -> Self {
        (self.0.code, self.0.reason) = (code, reason.into());
        self
    }

    #[must_use]
    pub(crate) fn prefixed(mut self, prefix: &str) -> Self {
        self.0.message.insert_str(0, prefix);
        self
    }

    #[must_use]
    pub(crate) fn retry_after(mut self, seconds: u32) -> Self {
        self.0.details.retry_after_seconds = Some(seconds);
        self
    }

    pub(crate) fn retry_after_seconds(&self) -> Option<u32> {
        self.0.details.retry_after_seconds
    }

    /// Whether someone else wrote first, so that reading and trying again may succeed.
    pub(crate) fn is_stale(&self) -> bool {
        self.is_conflict() && self.0.message.ends_with(STALE)
    }

    /// What to log: the hidden cause, if there is one.
    pub(crate) fn hidden_cause(&self) -> Option<String> {
        self.0.source.as_deref().map(|source| chain(source))
    }

    /// Names the resource and the object in Kubernetes' words. The first subject given wins.
    #[must_use]
    pub(crate) fn about(mut self, subject: Subject<'_>) -> Self {
        if !self.0.needs_subject {
            return self;
        }
        let text = self.message().into_owned();
        let Subject { group, name, .. } = subject;
        let kind = if self.0.code == 422 {
            subject.kind
        } else {
            subject.resource
        };
        let what = if group.is_empty() {
            kind.to_owned()
        } else {
            format!("{kind}.{group}")
        };
        self.0.message = match self.reason() {
            "Conflict" => format!("Operation cannot be fulfilled on {what} {name:?}: {text}"),
            "MethodNotAllowed" => format!("{text} is not supported on resources of kind {what:?}"),
            "Invalid" => format!("{what} {name:?} is invalid: {text}"),
            "Forbidden" if what.is_empty() => format!("forbidden: {text}"),
            "Forbidden" if name.is_empty() => format!("{what} is forbidden: {text}"),
            "Forbidden" => format!("{what} {name:?} is forbidden: {text}"),
            _ => format!("{what} {name:?} {text}"),
        };
        self.0.needs_subject = false;
        let details = &mut self.0.details;
        (details.name, details.group, details.kind) = (name.into(), group.into(), kind.into());
        self
    }

    fn message(&self) -> Cow<'_, str> {
        match self.0.details.causes.as_slice() {
            [one] if self.0.message.is_empty() => one.to_string().into(),
            many @ [_, ..] if self.0.message.is_empty() => format!(
                "[{}]",
                many.iter()
                    .map(Cause::to_string)
                    .collect::<Vec<_>>()
                    .join(", ")
            )
            .into(),
            _ => self.0.message.as_str().into(),
        }
    }

    /// The `v1.Status` object.
    pub(crate) fn to_status(&self) -> serde_json::Value {
        let mut status = serde_json::json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message(), "code": self.0.code,
        });
        if !self.0.reason.is_empty() {
            status["reason"] = self.reason().into();
        }
        if let Some(token) = &self.0.continue_token {
            status["metadata"]["continue"] = token.as_str().into();
        }
        if self.0.details != Details::default() {
            status["details"] = serde_json::json!(self.0.details);
        }
        status
    }
}

/// A 500. The log is told where the JSON is wrong, but not what it says there.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        let (category, line, column) = (error.classify(), error.line(), error.column());
        Self::internal(format!(
            "JSON could not be read or written ({category:?} error at line {line}, column {column})"
        ))
    }
}

/// A 503 if trying again may help, and otherwise a 500.
impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(ref status) if matches!(status.code, 429 | 502..=504) => {
                Self::unavailable("the cluster's API server is not answering").with_source(error)
            }
            kube::Error::Service(_) | kube::Error::HyperError(_) => {
                Self::unavailable("the cluster's API server cannot be reached").with_source(error)
            }
            kube::Error::SerdeError(error) => error.into(),
            other => Self::internal(other),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
