//! Defaults and checks a CRD as kube-apiserver does.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionSpec as Spec,
    CustomResourceDefinitionVersion as CrdVersion, CustomResourceSubresourceScale,
};
use serde_json::Value;

use super::{
    ConversionWebhook, Definition, PrinterColumn, ScalePaths, Version, columns, selectable,
};
use crate::{
    base::{error::Cause, names, object::View},
    semantics::{codec, schema::Node},
};

/// A start-up message is one line, so it names only the first few faults.
const MAX_CAUSES: usize = 5;

const MAX_WARNING_BYTES: usize = 256;

/// A version without printer columns gets `default_column`.
pub(super) fn compile(
    crd: &CustomResourceDefinition,
    default_column: fn() -> PrinterColumn,
) -> Result<Definition, String> {
    let (spec, names) = (&crd.spec, &crd.spec.names);
    let name = format!("{}.{}", names.plural, spec.group);
    let strategy = spec
        .conversion
        .as_ref()
        .map_or("None", |conversion| &conversion.strategy);

    let or_default = |given: &Option<String>, default| {
        given
            .clone()
            .filter(|name| !name.is_empty())
            .unwrap_or(default)
    };
    let singular = or_default(&names.singular, names.kind.to_lowercase());
    let list_kind = or_default(&names.list_kind, format!("{}List", names.kind));
    let mut causes = Vec::new();
    check_names(spec, &singular, &list_kind, &mut causes);
    let given_name = crd.metadata.name.as_deref().unwrap_or_default();
    if given_name != name {
        causes.push(Cause::invalid(
            "metadata.name",
            given_name,
            r#"must be spec.names.plural+"."+spec.group"#,
        ));
    }
    if !["Cluster", "Namespaced"].contains(&&*spec.scope) {
        causes.push(Cause::not_supported(
            "spec.scope",
            &spec.scope,
            &["Cluster", "Namespaced"],
        ));
    }
    if !["None", "Webhook"].contains(&strategy) {
        causes.push(Cause::not_supported(
            "spec.conversion.strategy",
            strategy,
            &["None", "Webhook"],
        ));
    }
    let conversion = spec.conversion.as_ref().filter(|_| strategy == "Webhook");
    let webhook = conversion.map(|conversion| ConversionWebhook::new(conversion.webhook.as_ref()));
    // With only the storage version served, a webhook that cannot be called does no harm.
    if spec
        .versions
        .iter()
        .any(|version| version.served && !version.storage)
    {
        causes.extend(webhook.clone().and_then(Result::err));
    }
    if spec.preserve_unknown_fields == Some(true) {
        let cure =
            "set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead";
        causes.push(Cause::invalid("spec.preserveUnknownFields", &true, cure));
    }

    let mut versions: Vec<_> = (0..spec.versions.len())
        .map(|n| version(spec, n, default_column, &mut causes))
        .collect();
    let stored: Vec<_> = (0..versions.len())
        .filter(|n| spec.versions[*n].storage)
        .collect();
    if stored.len() != 1 {
        let names: Vec<_> = versions.iter().map(|version| &version.name).collect();
        causes.push(Cause::invalid(
            "spec.versions",
            &names,
            "must have exactly one version marked as storage version",
        ));
    }
    if !causes.is_empty() {
        return Err(refusal(
            if given_name.is_empty() {
                &name
            } else {
                given_name
            },
            &causes,
        ));
    }

    let shapes: Vec<_> = versions
        .iter()
        .map(|version| without_descriptions(version.open_api.clone()))
        .collect();
    for (version, shape) in versions.iter_mut().zip(&shapes) {
        version.same_schema_as_storage = *shape == shapes[stored[0]];
    }
    let versions: Vec<_> = versions.into_iter().map(Arc::new).collect();
    let storage = versions[stored[0]].clone();
    // Nothing can convert the others, so an import must not take them for the same thing under another name.
    let can_convert = !matches!(webhook, Some(Err(_)));
    let (versions, unconvertible) = versions
        .into_iter()
        .partition(|it| can_convert || it.name == storage.name);
    Ok(Definition {
        group: spec.group.clone(),
        plural: names.plural.clone(),
        singular,
        kind: names.kind.clone(),
        list_kind,
        short_names: names.short_names.clone().unwrap_or_default(),
        categories: names.categories.clone().unwrap_or_default(),
        namespaced: spec.scope == "Namespaced",
        has_metadata: true,
        lookup_names: None,
        storage,
        versions,
        unconvertible,
        conversion_webhook: webhook.and_then(Result::ok),
    })
}

fn refusal(name: &str, causes: &[Cause]) -> String {
    let mut shown: Vec<_> = causes
        .iter()
        .take(MAX_CAUSES)
        .map(Cause::to_string)
        .collect();
    if causes.len() > MAX_CAUSES {
        shown.push(format!("and {} more", causes.len() - MAX_CAUSES));
    }
    format!(
        "CustomResourceDefinition {name:?} is invalid: {}",
        shown.join("; ").replace('\n', " ")
    )
}

fn check_names(spec: &Spec, singular: &str, list_kind: &str, causes: &mut Vec<Cause>) {
    if spec.group.is_empty() {
        causes.push(Cause::required("spec.group", ""));
    } else if let Some(why) = names::dns_subdomain(&spec.group).first() {
        causes.push(Cause::invalid("spec.group", &spec.group, why));
    } else if !spec.group.contains('.') {
        causes.push(Cause::invalid(
            "spec.group",
            &spec.group,
            "should be a domain with at least one dot",
        ));
    }
    let names = &spec.names;
    check_label("spec.names.plural", &names.plural, causes);
    check_label("spec.names.kind", &names.kind.to_ascii_lowercase(), causes);
    check_label("spec.names.singular", singular, causes);
    check_label(
        "spec.names.listKind",
        &list_kind.to_ascii_lowercase(),
        causes,
    );
    if names.kind == list_kind {
        causes.push(Cause::invalid(
            "spec.names.listKind",
            list_kind,
            "kind and listKind may not be the same",
        ));
    }
    for (field, labels) in [
        ("shortNames", &names.short_names),
        ("categories", &names.categories),
    ] {
        for (n, label) in labels.iter().flatten().enumerate() {
            check_label(&format!("spec.names.{field}[{n}]"), label, causes);
        }
    }
}

fn check_label(field: &str, label: &str, causes: &mut Vec<Cause>) {
    if label.is_empty() {
        causes.push(Cause::required(field, ""));
    } else if let Some(why) = names::dns_1035_label(label).first() {
        causes.push(Cause::invalid(field, label, why));
    }
}

fn version(
    spec: &Spec,
    n: usize,
    default_column: fn() -> PrinterColumn,
    all_causes: &mut Vec<Cause>,
) -> Version {
    let (given, mut causes) = (&spec.versions[n], Vec::new());
    check_label("name", &given.name, &mut causes);
    if spec.versions[..n]
        .iter()
        .any(|other| other.name == given.name)
    {
        causes.push(Cause::duplicate("name", &given.name));
    }
    let (open_api, schema) = schema(given)
        .map_err(|faults| causes.extend(faults))
        .unwrap_or_default();
    let subresources = given.subresources.clone().unwrap_or_default();
    let selectable = given
        .selectable_fields
        .as_deref()
        .filter(|_| !open_api.is_null())
        .unwrap_or_default();
    let (selectable_fields, selectable_paths) =
        selectable::compile(selectable, &schema, &mut causes);
    let version = Version {
        name: given.name.clone(),
        api_version: format!("{}/{}", spec.group, given.name),
        view: View::new(&[
            &spec.group,
            &given.name,
            &spec.names.kind,
            &open_api.to_string(),
        ]),
        served: given.served,
        warning: warning(spec, given, &mut causes),
        open_api,
        schema,
        status: subresources.status.is_some(),
        scale: subresources
            .scale
            .map(|scale| scale_paths(&scale, &mut causes)),
        selectable_fields,
        selectable_paths,
        columns: match given.additional_printer_columns.as_deref() {
            None | Some([]) => vec![default_column()],
            Some(given) => columns::compile(given, &mut causes),
        },
        same_schema_as_storage: false,
    };
    all_causes.extend(
        causes
            .into_iter()
            .map(|cause| under(&format!("spec.versions[{n}]"), cause)),
    );
    version
}

fn under(parent: &str, cause: Cause) -> Cause {
    Cause {
        field: if cause.field.is_empty() {
            parent.into()
        } else {
            format!("{parent}.{}", cause.field)
        },
        ..cause
    }
}

fn schema(version: &CrdVersion) -> Result<(Value, Node), Vec<Cause>> {
    const FIELD: &str = "schema.openAPIV3Schema";
    let given = version
        .schema
        .as_ref()
        .and_then(|schema| schema.open_api_v3_schema.as_ref());
    let given = given.ok_or_else(|| vec![Cause::required(FIELD, "schemas are required")])?;
    let open_api = codec::json::to_value(given)
        .map_err(|error| vec![Cause::forbidden(FIELD, &error.to_string())])?;
    match Node::compile(&open_api) {
        Ok(schema) => Ok((open_api, schema)),
        Err(causes) => Err(causes
            .into_iter()
            .map(|cause| under(FIELD, cause))
            .collect()),
    }
}

fn without_descriptions(mut schema: Value) -> Value {
    let Some(keywords) = schema.as_object_mut() else {
        return schema;
    };
    keywords.remove("description");
    for (keyword, value) in keywords {
        let children = match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().collect(),
            ("items" | "additionalProperties", child) => vec![child],
            _ => Vec::new(),
        };
        children
            .into_iter()
            .for_each(|child| *child = without_descriptions(child.take()));
    }
    schema
}

fn warning(spec: &Spec, version: &CrdVersion, causes: &mut Vec<Cause>) -> Option<String> {
    let deprecated = |version: &CrdVersion| version.deprecated == Some(true);
    if let Some(text) = &version.deprecation_warning {
        let faults = [
            (
                !deprecated(version),
                "can only be set for deprecated versions",
            ),
            (text.is_empty(), "must not be an empty string"),
            (
                text.len() > MAX_WARNING_BYTES,
                "must be <= 256 characters long",
            ),
            (
                text.contains(char::is_control),
                "must only contain printable UTF-8 characters",
            ),
        ];
        let faults = faults.into_iter().filter(|(failed, _)| *failed);
        causes.extend(faults.map(|(_, why)| Cause::invalid("deprecationWarning", text, why)));
        return Some(text.clone());
    }
    let priority = |version: &CrdVersion| kube::core::Version::parse(&version.name).priority();
    let successors = spec
        .versions
        .iter()
        .filter(|v| v.served && !deprecated(v) && priority(v) > priority(version));
    let title =
        |version: &CrdVersion| format!("{}/{} {}", spec.group, version.name, spec.names.kind);
    let advice = successors
        .max_by_key(|v| priority(v))
        .map(|best| format!("; use {}", title(best)));
    deprecated(version).then(|| {
        format!(
            "{} is deprecated{}",
            title(version),
            advice.unwrap_or_default()
        )
    })
}

fn scale_paths(scale: &CustomResourceSubresourceScale, causes: &mut Vec<Cause>) -> ScalePaths {
    let mut fields = |field: &str, path: &str, roots: &[&str]| {
        if !roots.iter().any(|root| {
            path.strip_prefix(root)
                .is_some_and(|rest| rest.starts_with('.'))
        }) {
            let why = format!("should be a json path under {}", roots.join(" or "));
            causes.push(Cause::invalid(
                format!("subresources.scale.{field}"),
                path,
                &why,
            ));
        }
        path.split('.').skip(1).map(str::to_owned).collect()
    };
    let selector = scale
        .label_selector_path
        .as_deref()
        .filter(|path| !path.is_empty());
    ScalePaths {
        spec_replicas: fields("specReplicasPath", &scale.spec_replicas_path, &[".spec"]),
        status_replicas: fields(
            "statusReplicasPath",
            &scale.status_replicas_path,
            &[".status"],
        ),
        label_selector: selector
            .map(|path| fields("labelSelectorPath", path, &[".spec", ".status"])),
    }
}
