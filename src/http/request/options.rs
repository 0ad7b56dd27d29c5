//! ListOptions, CreateOptions, UpdateOptions, PatchOptions and DeleteOptions: read and validated.

use std::sync::LazyLock;

use http::{HeaderMap, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions};
use regex::Regex;
use serde_json::{Map, Value};

use super::query::Query;
use crate::{
    api::{
        auth::Attributes,
        context::{FieldValidation, WriteOptions},
        store::{ListOptions, WatchOptions},
    },
    base::error::{Cause, Error, Result, Subject},
    base::object_size,
    rest::{Body, UpdateKind, WatchStart},
    semantics::{codec::Parsed, metadata::MAX_MANAGER_BYTES},
};

const MATCH: &str = "resourceVersionMatch";

pub(crate) fn list(query: &Query, request: &Attributes) -> Result<ListOptions> {
    let limit = query
        .number("limit")?
        .and_then(|limit| usize::try_from(limit).ok())
        .filter(|limit| *limit > 0);
    query.number("timeoutSeconds")?;
    let (version, matching, token) = (
        query.text("resourceVersion"),
        query.text(MATCH),
        query.text("continue"),
    );
    let mut causes = forbidden([
        (
            matching.is_some() && version.is_none(),
            MATCH,
            "resourceVersionMatch is forbidden unless resourceVersion is provided",
        ),
        (
            matching.is_some() && token.is_some(),
            MATCH,
            "resourceVersionMatch is forbidden when continue is provided",
        ),
        (
            matching == Some("Exact") && version == Some("0"),
            MATCH,
            "resourceVersionMatch \"exact\" is forbidden for resourceVersion \"0\"",
        ),
        (
            query.get("sendInitialEvents").is_some(),
            "sendInitialEvents",
            "sendInitialEvents is forbidden for list",
        ),
    ]);
    causes.extend(one_of(MATCH, matching, &["Exact", "NotOlderThan", ""]));
    check("ListOptions", causes)?;
    let specific = version.is_some_and(|version| version != "0");
    if specific && token.is_some() {
        return Err(Error::bad_request(
            "specifying resource version is not allowed when using continue",
        ));
    }
    Ok(ListOptions {
        label_selector: request.label_selector.clone(),
        field_selector: request.field_selector.clone(),
        resource_version: version.filter(|_| token.is_none()).map(Into::into),
        // A first page at a version has always meant exactly that version.
        exact: matching == Some("Exact") || specific && matching.is_none() && limit.is_some(),
        limit,
        continue_token: token.map(Into::into),
        ..ListOptions::default()
    })
}

pub(crate) fn watch(query: &Query, request: &Attributes) -> Result<(WatchOptions, WatchStart)> {
    let version = query.text("resourceVersion");
    let (matching, initial) = match (query.text(MATCH), query.flag("sendInitialEvents"), version) {
        // A watch from no particular version has always begun with the objects that exist.
        (None, None, None | Some("0")) => (Some("NotOlderThan"), Some(true)),
        (matching, initial, _) => (matching, initial),
    };
    let mut causes = forbidden([
        (
            initial.is_some() && matching != Some("NotOlderThan"),
            MATCH,
            "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
        ),
        (
            matching.is_some() && initial.is_none(),
            MATCH,
            "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
        ),
        (
            matching.is_some() && query.text("continue").is_some(),
            MATCH,
            "resourceVersionMatch is forbidden when continue is provided",
        ),
    ]);
    causes.extend(one_of(MATCH, matching, &["NotOlderThan"]));
    check("ListOptions", causes)?;
    let start = match (initial, query.flag("allowWatchBookmarks")) {
        (Some(true), Some(true)) => WatchStart::ObjectsAndBookmark,
        (Some(true), _) => WatchStart::Objects,
        _ => WatchStart::Nothing,
    };
    let (label_selector, field_selector) = (
        request.label_selector.clone(),
        request.field_selector.clone(),
    );
    Ok((
        WatchOptions {
            label_selector,
            field_selector,
            resource_version: version.map(Into::into),
            query: None,
        },
        start,
    ))
}

/// The options of a create (no `change`), an update or a patch.
pub(crate) fn write(
    query: &Query,
    headers: &HeaderMap,
    change: Option<UpdateKind>,
) -> Result<WriteOptions> {
    let (manager, validation) = (query.text("fieldManager"), query.text("fieldValidation"));
    let dry_run: Vec<&str> = query.all("dryRun").collect();
    let patches = matches!(change, Some(UpdateKind::MergePatch | UpdateKind::JsonPatch));
    let mut causes = forbidden([(
        patches && query.get("force").is_some(),
        "force",
        "may not be specified for non-apply patch",
    )]);
    match manager {
        None if change == Some(UpdateKind::Apply) => causes.push(Cause::required(
            "fieldManager",
            "is required for apply patch",
        )),
        Some(manager) if manager.len() > MAX_MANAGER_BYTES => {
            causes.push(Cause::too_long("fieldManager", MAX_MANAGER_BYTES))
        }
        Some(manager) if !manager.chars().all(is_printable) => {
            causes.push(Cause::invalid("fieldManager", manager, "must be printable"))
        }
        _ => {}
    }
    causes.extend(check_dry_run(&dry_run));
    causes.extend(one_of(
        "fieldValidation",
        validation,
        &["", "Ignore", "Strict", "Warn"],
    ));
    let kind = match change {
        None => "CreateOptions",
        Some(UpdateKind::Replace) => "UpdateOptions",
        Some(_) => "PatchOptions",
    };
    check(kind, causes)?;

    let mut given = Map::new();
    given.extend(manager.map(|manager| ("fieldManager".into(), manager.into())));
    given.extend(validation.map(|validation| ("fieldValidation".into(), validation.into())));
    given.extend((!dry_run.is_empty()).then(|| ("dryRun".into(), dry_run.as_slice().into())));
    Ok(WriteOptions {
        dry_run: !dry_run.is_empty(),
        field_manager: manager.map_or_else(|| manager_from_user_agent(headers), Into::into),
        field_validation: match validation {
            Some("Ignore") => FieldValidation::Ignore,
            Some("Strict") => FieldValidation::Strict,
            _ => FieldValidation::Warn,
        },
        is_apply: change == Some(UpdateKind::Apply),
        force: query.flag("force") == Some(true),
        given,
        ..WriteOptions::default()
    })
}

/// As in Go, a body replaces the query's options altogether.
pub(crate) fn delete(query: &Query, body: &Body) -> Result<WriteOptions> {
    let options = if body.bytes.is_empty() {
        delete_from_query(query)?
    } else {
        delete_from_body(body)?
    };
    let (policy, dry_run) = (
        options.propagation_policy.as_deref(),
        options.dry_run.as_deref().unwrap_or_default(),
    );
    let mut causes = Vec::new();
    if options.orphan_dependents.is_some() && policy.is_some() {
        causes.push(Cause::invalid(
            "propagationPolicy",
            &policy,
            "orphanDependents and deletionPropagation cannot be both set",
        ));
    }
    causes.extend(one_of(
        "propagationPolicy",
        policy,
        &["Foreground", "Background", "Orphan"],
    ));
    causes.extend(check_dry_run(dry_run));
    check("DeleteOptions", causes)?;

    let implied = options
        .orphan_dependents
        .map(|orphan| if orphan { "Orphan" } else { "Background" });
    let preconditions = options.preconditions.clone().unwrap_or_default();
    let mut given = if let Ok(Value::Object(given)) = serde_json::to_value(&options) {
        given
    } else {
        Map::new()
    };
    given.retain(|key, _| key != "kind" && key != "apiVersion");
    Ok(WriteOptions {
        dry_run: !dry_run.is_empty(),
        grace_period_seconds: options.grace_period_seconds,
        propagation_policy: policy.or(implied).map(Into::into),
        ignores_read_errors: options.ignore_store_read_error_with_cluster_breaking_potential
            == Some(true),
        precondition_uid: preconditions.uid,
        precondition_resource_version: preconditions.resource_version,
        given,
        ..WriteOptions::default()
    })
}

fn delete_from_query(query: &Query) -> Result<DeleteOptions> {
    // As in `Convert_url_Values_To_v1_DeleteOptions`:
    // https://github.com/kubernetes/apimachinery/blob/master/pkg/apis/meta/v1/conversion.go
    let preconditions = Preconditions {
        uid: query.text("uid").map(Into::into),
        resource_version: query.text("resourceVersion").map(Into::into),
    };
    Ok(DeleteOptions {
        dry_run: Some(query.all("dryRun").map(Into::into).collect())
            .filter(|values: &Vec<_>| !values.is_empty()),
        grace_period_seconds: query.number("gracePeriodSeconds")?,
        orphan_dependents: query.flag("orphanDependents"),
        ignore_store_read_error_with_cluster_breaking_potential: query
            .flag("ignoreStoreReadErrorWithClusterBreakingPotential"),
        propagation_policy: query.get("propagationPolicy").map(Into::into),
        preconditions: Some(preconditions).filter(|given| *given != Preconditions::default()),
        ..DeleteOptions::default()
    })
}

fn delete_from_body(body: &Body) -> Result<DeleteOptions> {
    let refuse = |why| {
        Error::bad_request(format!(
            "the body cannot be handled as DeleteOptions: {why}"
        ))
    };
    let Parsed { value, duplicates } = body.parse(object_size::DEFAULT).map_err(refuse)?;
    // Go would merge two sets of preconditions. Keeping only the last could delete what was to be spared.
    if let Some(duplicate) = duplicates.into_iter().next() {
        return Err(refuse(duplicate));
    }
    // Go reads a null as it does an empty object.
    let options: Option<DeleteOptions> =
        serde_json::from_value(value).map_err(|error| refuse(error.to_string()))?;
    let options = options.unwrap_or_default();
    match options.kind.as_deref() {
        None | Some("" | "DeleteOptions") => Ok(options),
        Some(other) => Err(refuse(format!("its kind is {other}"))),
    }
}

fn manager_from_user_agent(headers: &HeaderMap) -> String {
    let agent = String::from_utf8_lossy(
        headers
            .get(header::USER_AGENT)
            .map_or(&[], |agent| agent.as_bytes()),
    );
    let mut manager: String = agent
        .chars()
        .take_while(|c| *c != '/')
        .filter(|c| is_printable(*c))
        .collect();
    manager.truncate(manager.floor_char_boundary(MAX_MANAGER_BYTES));
    manager
}

/// Go's `unicode.IsPrint`: letters, marks, numbers, punctuation, symbols and the ASCII space.
fn is_printable(character: char) -> bool {
    static PRINTABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\pL\pM\pN\pP\pS]").expect("these are Unicode's categories"));
    if character.is_ascii() {
        return !character.is_ascii_control();
    }
    PRINTABLE.is_match(character.encode_utf8(&mut [0; 4]))
}

fn check_dry_run(values: &[impl AsRef<str> + serde::Serialize]) -> Option<Cause> {
    values
        .iter()
        .any(|value| value.as_ref() != "All")
        .then(|| Cause::not_supported("dryRun", values, &["All"]))
}

fn one_of(field: &str, value: Option<&str>, supported: &[&str]) -> Option<Cause> {
    value
        .filter(|value| !supported.contains(value))
        .map(|value| Cause::not_supported(field, value, supported))
}

fn forbidden<const N: usize>(rules: [(bool, &str, &str); N]) -> Vec<Cause> {
    rules
        .into_iter()
        .filter(|(broken, ..)| *broken)
        .map(|(_, field, why)| Cause::forbidden(field, why))
        .collect()
}

fn check(kind: &str, causes: Vec<Cause>) -> Result<()> {
    Error::check(causes).map_err(|error| {
        error.about(Subject {
            group: "meta.k8s.io",
            resource: kind,
            kind,
            name: "",
        })
    })
}
