//! Definitions of types that have no CRD.

use std::{any::TypeId, sync::Arc};

use kube::core::NamespaceResourceScope;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Definition, PrinterColumn, Version, crd, structural};
use crate::base::error::ServerError;

/// Names a resource whose type does not derive `CustomResource`. [`Definition::builder`] and
/// [`Definition::builder_of`] make one.
#[derive(Clone, Debug)]
#[must_use]
pub struct DefinitionBuilder {
    group_version: String,
    further_versions: Vec<String>,
    plural: String,
    kind: String,
    schema: Value,
    namespaced: bool,
    status: bool,
    short_names: Vec<String>,
    selectable_fields: Vec<String>,
    /// The apiVersion that clients send and expect, if it is not that of the path.
    sent_as: Option<String>,
    /// The apiVersion that the Rust type insists on, if it has one.
    typed_as: Option<String>,
}

impl Definition {
    /// Describes a cluster-scoped resource with the schema of `T`, which need not have `apiVersion` and `kind`.
    ///
    /// If `T` has no `metadata`, replies have none either, and the Store can only have `get` and `create`.
    ///
    /// ```
    /// use kube_delegate::{Definition, kube::api::ObjectMeta};
    ///
    /// #[derive(serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
    /// struct PodMetrics {
    ///     metadata: ObjectMeta,
    ///     window: String,
    /// }
    ///
    /// let pods = Definition::builder::<PodMetrics>("metrics.k8s.io/v1beta1", "pods", "PodMetrics").namespaced();
    /// assert_eq!(pods.build()?.name(), "pods.metrics.k8s.io");
    /// # Ok::<(), kube_delegate::ServerError>(())
    /// ```
    pub fn builder<T: JsonSchema>(
        group_version: &str,
        plural: &str,
        kind: &str,
    ) -> DefinitionBuilder {
        DefinitionBuilder {
            group_version: group_version.into(),
            further_versions: Vec::new(),
            plural: plural.into(),
            kind: kind.into(),
            schema: structural::schema_of::<T>(),
            namespaced: false,
            status: false,
            short_names: Vec::new(),
            selectable_fields: Vec::new(),
            sent_as: None,
            typed_as: None,
        }
    }

    /// Describes a type that knows its kind, plural and scope, as k8s-openapi's do, served in `group_version`.
    ///
    /// Clients see that as the objects' apiVersion. The Store and the hooks see the type's own.
    ///
    /// ```
    /// use kube_delegate::{Definition, k8s_openapi::api::core::v1::ConfigMap};
    ///
    /// let definition = Definition::builder_of::<ConfigMap>("edge.example.com/v1").build()?;
    /// assert_eq!(definition.name(), "configmaps.edge.example.com");
    /// # Ok::<(), kube_delegate::ServerError>(())
    /// ```
    pub fn builder_of<K>(group_version: &str) -> DefinitionBuilder
    where
        K: kube::Resource<DynamicType = (), Scope: 'static> + JsonSchema,
    {
        Self::builder_with_schema::<K, K>(group_version)
    }

    /// The names and scope of `K`, with the schema of `T`.
    pub(crate) fn builder_with_schema<K, T: JsonSchema>(group_version: &str) -> DefinitionBuilder
    where
        K: kube::Resource<DynamicType = (), Scope: 'static>,
    {
        DefinitionBuilder {
            namespaced: TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>(),
            typed_as: Some(K::api_version(&()).into()),
            ..Self::builder::<T>(group_version, &K::plural(&()), &K::kind(&()))
        }
    }

    /// Notes that objects have metadata if `T` reads such a field, which its schema need not say.
    pub(crate) fn held_as<T: DeserializeOwned>(mut self) -> Self {
        let misfit = serde_path_to_error::deserialize::<_, T>(json!({"metadata": 0})).err();
        self.has_metadata |= misfit.is_some_and(|error| {
            error.path().to_string() == "metadata"
                && error.inner().to_string().starts_with("invalid type")
        });
        self
    }

    /// The storage version, unless that is only a type's own apiVersion. An export in that could not be imported,
    /// and `kubectl create` would send it to the other group.
    pub(crate) fn export_version(&self) -> &Version {
        let namesake = self
            .served()
            .find(|version| version.name == self.storage.name);
        namesake
            .filter(|_| !self.storage.served)
            .unwrap_or(&self.storage)
    }
}

impl DefinitionBuilder {
    /// Its objects live in namespaces.
    pub fn namespaced(self) -> Self {
        Self {
            namespaced: true,
            ..self
        }
    }

    /// Serves the same fields in one more version of the group, such as `v1`.
    pub fn also_in_version(mut self, version: &str) -> Self {
        self.further_versions.push(version.into());
        self
    }

    /// `status` is written through the subresource of that name, and not with the rest.
    pub fn status_subresource(self) -> Self {
        Self {
            status: true,
            ..self
        }
    }

    /// Adds a name that kubectl accepts too.
    pub fn short_name(mut self, name: &str) -> Self {
        self.short_names.push(name.into());
        self
    }

    /// Accepts a string, boolean or integer field, such as `spec.nodeName`, in field selectors.
    pub fn selectable_field(mut self, field: &str) -> Self {
        self.selectable_fields.push(field.into());
        self
    }

    /// The kind belongs to another group: requests and replies carry this apiVersion, and not that of the path.
    /// Several resources of one group can then share the kind.
    ///
    /// ```
    /// # #[derive(schemars::JsonSchema)] struct ChallengePayload { request: String }
    /// // cert-manager posts its own kind to a resource that is named after the solver.
    /// let solver = kube_delegate::Definition::builder::<ChallengePayload>("acme.example.com/v1alpha1", "dns", "ChallengePayload")
    ///     .kind_from("webhook.acme.cert-manager.io/v1alpha1")
    ///     .build()?;
    /// # Ok::<(), kube_delegate::ServerError>(())
    /// ```
    pub fn kind_from(self, api_version: &str) -> Self {
        Self {
            sent_as: Some(api_version.into()),
            ..self
        }
    }

    /// The definition, or what is wrong with its names or its schema.
    pub fn build(self) -> Result<Definition, ServerError> {
        let mut definition = self.compile()?;
        if let Some(sent_as) = &self.sent_as {
            if !self.further_versions.is_empty() {
                let plural = &self.plural;
                return Err(ServerError::new(format!(
                    "cannot serve {plural}: `kind_from` allows only one version"
                )));
            }
            definition = self.compile_as(sent_as, true)?;
            // The singular follows from the kind, which other resources may have too.
            definition.singular = definition.plural.clone();
        }
        // The type's own apiVersion becomes a storage version that is not served, so conversion does the rest.
        if let Some(typed_as) = &self.typed_as {
            match definition
                .versions
                .iter()
                .find(|version| version.api_version == *typed_as)
            {
                Some(served) => definition.storage = served.clone(),
                None => {
                    definition.storage = self.compile_as(typed_as, false)?.storage;
                    definition.versions.push(definition.storage.clone());
                }
            }
        }
        let properties = self.schema["properties"].as_object();
        // Every `kube::Resource` has metadata, although a derived one leaves that out of its schema.
        definition.has_metadata = self.typed_as.is_some()
            || properties.is_none_or(|properties| properties.contains_key("metadata"));
        Ok(definition)
    }

    pub(crate) fn api_versions(&self) -> impl Iterator<Item = String> {
        let group = self.group_version.split('/').next().unwrap_or_default();
        let further = self.further_versions.iter();
        std::iter::once(self.group_version.clone())
            .chain(further.map(move |version| format!("{group}/{version}")))
    }

    /// As [`Self::compile`], with `api_version` in the objects of the first version.
    fn compile_as(&self, api_version: &str, served: bool) -> Result<Definition, ServerError> {
        let mut definition = self.compile()?;
        definition.versions.remove(0);
        let first = Arc::get_mut(&mut definition.storage).expect("nothing else holds the version");
        first.api_version = api_version.into();
        first.served = served;
        definition.versions.insert(0, definition.storage.clone());
        Ok(definition)
    }

    /// It goes through a CRD, so that names and schemas have one set of rules.
    fn compile(&self) -> Result<Definition, ServerError> {
        let Self {
            group_version,
            plural,
            kind,
            ..
        } = self;
        let refuse = |why: &str| {
            ServerError::new(format!("cannot serve {plural} in {group_version:?}: {why}"))
        };
        let (group, first) = group_version
            .split_once('/')
            .ok_or_else(|| refuse("give a group and a version, such as demo.example.com/v1"))?;
        let selectable = self
            .selectable_fields
            .iter()
            .map(|field| field.trim_start_matches('.'));
        let selectable: Vec<_> = selectable
            .map(|field| json!({"jsonPath": format!(".{field}")}))
            .collect();
        let versions = std::iter::once(first)
            .chain(self.further_versions.iter().map(String::as_str))
            .map(|name| {
                json!({
                    "name": name,
                    "served": true,
                    "storage": name == first,
                    "schema": {"openAPIV3Schema": self.schema},
                    "subresources": {"status": self.status.then(|| json!({}))},
                    "selectableFields": selectable,
                })
            });
        let manifest = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
                "names": {"plural": plural, "kind": kind, "shortNames": self.short_names},
                "versions": versions.collect::<Vec<_>>(),
            },
        });
        let manifest =
            serde_json::from_value(manifest).map_err(|error| refuse(&error.to_string()))?;
        crd::compile(&manifest, PrinterColumn::created_at).map_err(|why| {
            refuse(
                why.split_once(" is invalid: ")
                    .map_or(why.as_str(), |(_, causes)| causes),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{
        api::{apps::v1 as apps, core::v1 as core},
        apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    };

    use super::*;

    const GROUP_VERSION: &str = "edge.example.com/v1";

    #[test]
    fn kubernetes_own_types_keep_their_names_and_scope() {
        let builders = [
            (
                Definition::builder_of::<core::Pod>(GROUP_VERSION)
                    .selectable_field("spec.nodeName"),
                "pods",
                true,
            ),
            (
                Definition::builder_of::<core::Node>(GROUP_VERSION).status_subresource(),
                "nodes",
                false,
            ),
            (
                Definition::builder_of::<core::Secret>(GROUP_VERSION),
                "secrets",
                true,
            ),
            (
                Definition::builder_of::<apps::Deployment>(GROUP_VERSION),
                "deployments",
                true,
            ),
            // Its schema contains itself.
            (
                Definition::builder_of::<CustomResourceDefinition>(GROUP_VERSION),
                "customresourcedefinitions",
                false,
            ),
        ];
        for (builder, plural, namespaced) in builders {
            let definition = builder.build().unwrap();
            assert_eq!(definition.plural(), plural);
            assert_eq!(definition.is_namespaced(), namespaced);
            assert!(definition.has_metadata);
            assert_eq!(definition.export_version().api_version, GROUP_VERSION);
        }
    }

    #[test]
    fn free_form_fields_are_not_pruned() {
        let definition = Definition::builder_of::<apps::ControllerRevision>(GROUP_VERSION)
            .build()
            .unwrap();
        let mut object =
            json!({"metadata": {}, "revision": 1, "data": {"any": ["thing"]}, "typo": 1});
        let mut unknown = Vec::new();
        definition
            .storage
            .schema
            .prune(&mut object, &mut unknown)
            .unwrap();
        assert_eq!(unknown, ["typo"]);
        assert_eq!(object["data"], json!({"any": ["thing"]}));
    }

    #[test]
    fn a_bad_name_is_explained() {
        for (group_version, cause) in [
            ("v1", "give a group and a version"),
            ("apps/v1", "at least one dot"),
        ] {
            let refusal = Definition::builder_of::<core::Secret>(group_version)
                .build()
                .unwrap_err()
                .to_string();
            assert!(
                refusal.starts_with("cannot serve secrets in") && refusal.contains(cause),
                "{refusal}"
            );
        }
    }
}
