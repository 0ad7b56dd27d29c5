//! CRDs that share a group version with those being imported. An APIService takes a whole group
//! version, so their objects would seem to have been deleted.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::cli::stored::{StoredResource, say};

pub(super) struct LeftOut<'a> {
    resources: &'a [StoredResource],
    /// By name, a group version that it shares.
    found: BTreeMap<String, String>,
}

impl<'a> LeftOut<'a> {
    pub(super) fn new(resources: &'a [StoredResource]) -> Self {
        Self {
            resources,
            found: BTreeMap::new(),
        }
    }

    /// Those that the server will take over.
    pub(super) fn group_versions(&self) -> BTreeSet<&'a str> {
        let versions = self
            .resources
            .iter()
            .flat_map(|resource| resource.endpoint.definition.served());
        versions
            .map(|version| version.api_version.as_str())
            .collect()
    }

    /// Notes that the source serves the resource `name` in `api_version`.
    pub(super) fn saw(&mut self, name: &str, api_version: &str) {
        let is_imported = self.resources.iter().any(|resource| resource.name == name);
        if !is_imported && self.group_versions().contains(api_version) {
            self.found.insert(name.into(), api_version.into());
        }
    }

    pub(super) fn saw_crd(&mut self, crd: &Value) {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        let group = crd["spec"]["group"].as_str().unwrap_or_default();
        let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
        for version in versions.filter(|version| version["served"] == true) {
            self.saw(
                name,
                &format!("{group}/{}", version["name"].as_str().unwrap_or_default()),
            );
        }
    }

    pub(super) fn report(self) {
        for (name, api_version) in self.found {
            say(format_args!(
                "warning: {name} is left out, but it is in {api_version} too, and will be hidden once an APIService \
                 takes that over; give its CRD to --crd, here and to the server"
            ));
        }
    }
}
