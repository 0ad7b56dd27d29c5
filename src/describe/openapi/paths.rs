//! A resource's paths and operations, in a form that both versions of OpenAPI are written from.

use k8s_openapi::{
    api::autoscaling::v1::Scale,
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, Patch, Status},
};
use serde_json::{Value, json};

use super::{
    kinds,
    meta::reference_to,
    schema::{GROUP_VERSION_KIND, reference},
};
use crate::{
    api::store::{Verb, Verbs},
    describe::discovery::{Served, Subresource},
};

pub(super) const OBJECT_TYPES: &[&str] = &["application/json", "application/yaml"];

/// Offered a strategic merge patch, kubectl would send one and not fall back.
const PATCH_TYPES: &[&str] = &[
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/apply-patch+yaml",
];

pub(super) struct Path {
    pub template: String,
    pub parameters: Vec<Parameter>,
    pub operations: Vec<PathOperation>,
}

pub(super) struct PathOperation {
    pub method: &'static str,
    /// The fields that both versions spell alike.
    pub common: Value,
    pub parameters: Vec<Parameter>,
    pub body: Option<Body>,
    /// Each successful code, and its description.
    pub codes: &'static [(&'static str, &'static str)],
    pub response: Value,
}

pub(super) struct Body {
    pub media_types: &'static [&'static str],
    pub schema: Value,
    pub required: bool,
}

/// Its name, type and description.
#[derive(Clone, Copy)]
pub(super) struct Parameter(pub &'static str, pub &'static str, pub &'static str);

const NAME: Parameter = Parameter("name", "string", "The object's name.");
const NAMESPACE: Parameter = Parameter("namespace", "string", "The object's namespace.");
const PRETTY: Parameter = Parameter("pretty", "string", "With 'true', the reply is indented.");
const DRY_RUN: Parameter = Parameter(
    "dryRun",
    "string",
    "With 'All', the request is checked but nothing is stored.",
);
const FORCE: Parameter = Parameter(
    "force",
    "boolean",
    "Lets an apply take over fields that other managers own.",
);
const RESOURCE_VERSION: Parameter = Parameter(
    "resourceVersion",
    "string",
    "The version to read at, or to watch from.",
);
const WRITE: [Parameter; 3] = [
    DRY_RUN,
    Parameter(
        "fieldManager",
        "string",
        "Who makes the change, for managedFields. An apply must give it.",
    ),
    Parameter(
        "fieldValidation",
        "string",
        "What to do about unknown and duplicate fields: Ignore, Warn or Strict.",
    ),
];
const LIST: [Parameter; 7] = [
    Parameter("continue", "string", "The token from the previous page."),
    Parameter(
        "fieldSelector",
        "string",
        "Keeps only the objects with these fields.",
    ),
    Parameter(
        "labelSelector",
        "string",
        "Keeps only the objects with these labels.",
    ),
    Parameter("limit", "integer", "The most objects in one page."),
    RESOURCE_VERSION,
    Parameter(
        "resourceVersionMatch",
        "string",
        "How resourceVersion is meant: Exact or NotOlderThan.",
    ),
    Parameter(
        "timeoutSeconds",
        "integer",
        "Ends the call after this long.",
    ),
];
const WATCH: [Parameter; 3] = [
    Parameter(
        "allowWatchBookmarks",
        "boolean",
        "Asks a watch for BOOKMARK events.",
    ),
    Parameter(
        "sendInitialEvents",
        "boolean",
        "Starts a watch with the current objects, followed by a bookmark.",
    ),
    Parameter("watch", "boolean", "Streams changes instead of listing."),
];
const DELETE: [Parameter; 4] = [
    DRY_RUN,
    Parameter(
        "gracePeriodSeconds",
        "integer",
        "How long the object may take to go.",
    ),
    Parameter(
        "orphanDependents",
        "boolean",
        "Deprecated: use propagationPolicy.",
    ),
    Parameter(
        "propagationPolicy",
        "string",
        "What becomes of dependents: Orphan, Background or Foreground.",
    ),
];

const OK: (&str, &str) = ("200", "OK");
const CREATED: (&str, &str) = ("201", "Created");
const ACCEPTED: (&str, &str) = ("202", "Accepted");

impl Parameter {
    /// All but its type, which the versions put in different places.
    pub(super) fn common(self) -> Value {
        let Self(name, _, description) = self;
        if name == NAME.0 || name == NAMESPACE.0 {
            json!({"name": name, "description": description, "in": "path", "required": true})
        } else {
            json!({"name": name, "description": description, "in": "query"})
        }
    }
}

/// What a path addresses.
#[derive(Clone, Copy)]
enum Target<'a> {
    AllNamespaces,
    Collection,
    Object,
    Subresource(Subresource<'a>),
}

/// The paths on which at least one of `verbs` can be used. Subresources have their own verbs.
pub(super) fn paths(served: Served<'_>, verbs: Verbs) -> Vec<Path> {
    let only = |wanted: &[Verb]| {
        wanted
            .iter()
            .copied()
            .filter(|verb| verbs.contains(*verb))
            .collect::<Verbs>()
    };
    // A list and a watch are one operation.
    let read = if verbs.contains(Verb::List) {
        Verb::List
    } else {
        Verb::Watch
    };
    let mut targets = vec![
        (
            Target::Collection,
            only(&[read, Verb::Create, Verb::DeleteCollection]),
        ),
        (
            Target::Object,
            only(&[Verb::Get, Verb::Update, Verb::Patch, Verb::Delete]),
        ),
    ];
    targets.extend(
        served
            .resource
            .definition
            .namespaced
            .then(|| (Target::AllNamespaces, only(&[read]))),
    );
    targets.extend(
        served
            .subresources()
            .map(|(subresource, verbs)| (Target::Subresource(subresource), verbs)),
    );
    let paths = targets
        .into_iter()
        .map(|(target, verbs)| path(served, target, verbs));
    paths.filter(|path| !path.operations.is_empty()).collect()
}

fn path(served: Served<'_>, target: Target<'_>, verbs: Verbs) -> Path {
    let definition = &served.resource.definition;
    let (mut template, mut parameters) = (
        format!("/apis/{}/{}", definition.group, served.version.name),
        Vec::new(),
    );
    if definition.namespaced && !matches!(target, Target::AllNamespaces) {
        template.push_str("/namespaces/{namespace}");
        parameters.push(NAMESPACE);
    }
    template.extend(["/", &definition.plural]);
    if matches!(target, Target::Object | Target::Subresource(_)) {
        template.push_str("/{name}");
        parameters.insert(0, NAME);
    }
    if let Target::Subresource(subresource) = target {
        template.extend(["/", subresource.name()]);
    }
    parameters.push(PRETTY);
    Path {
        template,
        parameters,
        operations: verbs
            .iter()
            .map(|verb| operation(served, target, verb))
            .collect(),
    }
}

fn operation(served: Served<'_>, target: Target<'_>, verb: Verb) -> PathOperation {
    let definition = &served.resource.definition;
    let kind = |kind: &str| reference(&kinds::name(served, kind));
    let (request, response) = match target {
        Target::Subresource(Subresource::Scale) => {
            (reference_to::<Scale>(), reference_to::<Scale>())
        }
        Target::Subresource(Subresource::History) => (Value::Null, history(kind(&definition.kind))),
        Target::Subresource(Subresource::Action(_, action)) => {
            (action.request.clone(), action.response.clone())
        }
        _ => (kind(&definition.kind), kind(&definition.kind)),
    };
    let object = Some(Body {
        media_types: OBJECT_TYPES,
        schema: request,
        required: true,
    });
    let patch = Some(Body {
        media_types: PATCH_TYPES,
        schema: reference_to::<Patch>(),
        required: true,
    });
    let options = Some(Body {
        media_types: OBJECT_TYPES,
        schema: reference_to::<DeleteOptions>(),
        required: false,
    });
    let watch = if served.resource.verbs.contains(Verb::Watch) {
        &WATCH[..]
    } else {
        &[]
    };
    let (method, parameters, body, codes, response): (_, &[&[Parameter]], _, &[_], _) = match verb {
        Verb::Get => ("get", &[&[RESOURCE_VERSION]], None, &[OK], response),
        Verb::List | Verb::Watch => (
            "get",
            &[&LIST, watch],
            None,
            &[OK],
            kind(&definition.list_kind),
        ),
        Verb::Create => (
            "post",
            &[&WRITE],
            object,
            &[OK, CREATED, ACCEPTED],
            response,
        ),
        Verb::Update => ("put", &[&WRITE], object, &[OK, CREATED], response),
        Verb::Patch => (
            "patch",
            &[&WRITE, &[FORCE]],
            patch,
            &[OK, CREATED],
            response,
        ),
        Verb::Delete => (
            "delete",
            &[&DELETE],
            options,
            &[OK, ACCEPTED],
            reference_to::<Status>(),
        ),
        Verb::DeleteCollection => (
            "delete",
            &[&LIST, &DELETE],
            options,
            &[OK],
            reference_to::<Status>(),
        ),
    };
    let mut parameters = parameters.concat();
    parameters.sort_by_key(|parameter| parameter.0);
    PathOperation {
        method,
        common: common(served, target, verb),
        parameters,
        body,
        codes,
        response,
    }
}

fn history(object: Value) -> Value {
    let text = json!({"type": "string"});
    let revision = json!({
        "verb": text, "subresource": text, "user": text, "time": {"type": "string", "format": "date-time"},
        "changed": {"type": "array", "items": text}, "object": object,
    });
    json!({"type": "object", "properties": {"items": {"type": "array", "items": {"type": "object", "properties": revision}}}})
}

/// Generated clients name their methods and classes after `operationId` and `tags`.
fn common(served: Served<'_>, target: Target<'_>, verb: Verb) -> Value {
    let (definition, version) = (&served.resource.definition, &served.version.name);
    let kind = &definition.kind;
    let (action, word, phrase) = match verb {
        Verb::Get => ("get", "read", "read"),
        Verb::List => ("list", "list", "list objects of kind"),
        Verb::Watch => ("watch", "watch", "watch objects of kind"),
        Verb::Create => ("post", "create", "create"),
        Verb::Update => ("put", "replace", "replace"),
        Verb::Patch => ("patch", "patch", "partially update"),
        Verb::Delete => ("delete", "delete", "delete"),
        Verb::DeleteCollection => ("deletecollection", "delete", "delete collection of"),
    };
    let (object, suffix) = match target {
        Target::AllNamespaces => (kind.clone(), "ForAllNamespaces"),
        Target::Collection if verb == Verb::Create => (format!("a {kind}"), ""),
        Target::Collection => (kind.clone(), ""),
        Target::Object => (format!("the specified {kind}"), ""),
        Target::Subresource(part) => (
            format!("{} of the specified {kind}", part.name()),
            part.name(),
        ),
    };
    let collection = if verb == Verb::DeleteCollection {
        "Collection"
    } else {
        ""
    };
    let scope = if definition.namespaced && !matches!(target, Target::AllNamespaces) {
        "Namespaced"
    } else {
        ""
    };
    let group = definition
        .group
        .strip_suffix(".k8s.io")
        .unwrap_or(&definition.group);
    json!({
        "description": format!("{phrase} {object}"),
        "operationId": camel_case(&[word, group, version, collection, scope, kind, suffix]),
        "tags": [format!("{}_{}", camel_case(&[group]), camel_case(&[version]))],
        "x-kubernetes-action": action,
        GROUP_VERSION_KIND: served.group_version_kind(kind),
    })
}

pub(super) fn camel_case(parts: &[&str]) -> String {
    let mut joined = String::new();
    for word in parts.iter().flat_map(|part| part.split(['.', '-'])) {
        let mut letters = word.chars();
        let first = letters.next().map(|c| {
            if joined.is_empty() {
                c
            } else {
                c.to_ascii_uppercase()
            }
        });
        joined.extend(first.into_iter().chain(letters));
    }
    joined
}
