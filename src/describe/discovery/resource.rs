//! What is served, as discovery and OpenAPI need to know it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use serde_json::{Value, json};

use crate::{
    api::{
        definition::{Definition, Version},
        route::handler::{ActionSchema, RouteSchema},
        store::{Verb, Verbs},
    },
    base::error::ServerError,
};

/// A registered resource.
#[derive(Clone, Debug)]
pub(crate) struct Resource {
    pub definition: Definition,
    pub verbs: Verbs,
    pub has_history: bool,
    pub routes: Vec<RouteSchema>,
    pub nameless_routes: Vec<RouteSchema>,
}

impl Resource {
    /// Then it is not described itself, since kubectl would take it for the real resource of that name.
    pub(crate) fn has_only_subresources(&self) -> bool {
        self.verbs.iter().next().is_none()
    }

    /// The routes but for the actions, which are described as Kubernetes' own subresources are.
    pub(crate) fn streaming_routes(&self) -> impl Iterator<Item = &RouteSchema> {
        self.routes.iter().filter(|schema| schema.action.is_none())
    }
}

/// One served version of a resource.
#[derive(Clone, Copy)]
pub(crate) struct Served<'a> {
    pub resource: &'a Resource,
    pub version: &'a Version,
}

#[derive(Clone, Copy)]
pub(crate) enum Subresource<'a> {
    Status,
    Scale,
    History,
    Action(&'a str, &'a ActionSchema),
}

/// The resources of one version of a group, by name.
pub(crate) struct GroupVersion<'a> {
    pub version: &'a str,
    pub resources: Vec<Served<'a>>,
}

/// Every group, with its versions from the most preferred down.
pub(crate) fn groups(resources: &[Resource]) -> BTreeMap<&str, Vec<GroupVersion<'_>>> {
    let mut all: Vec<_> = resources
        .iter()
        .flat_map(|resource| {
            resource
                .definition
                .served()
                .map(move |version| Served { resource, version })
        })
        .collect();
    all.sort_by_key(|Served { resource, version }| {
        (
            Reverse(kube::core::Version::parse(&version.name).priority()),
            &version.name,
            &resource.definition.plural,
        )
    });
    let mut groups = BTreeMap::<_, Vec<GroupVersion<'_>>>::new();
    for served in all {
        let versions = groups
            .entry(served.resource.definition.group())
            .or_default();
        match versions
            .last_mut()
            .filter(|last| last.version == served.version.name)
        {
            Some(last) => last.resources.push(served),
            None => versions.push(GroupVersion {
                version: &served.version.name,
                resources: vec![served],
            }),
        }
    }
    groups
}

impl<'a> Served<'a> {
    pub(crate) fn group_version_kind(self, kind: &str) -> Value {
        json!({"group": self.resource.definition.group, "version": self.version.name, "kind": kind})
    }

    /// Each with its verbs, of which it has at least one.
    pub(crate) fn subresources(self) -> impl Iterator<Item = (Subresource<'a>, Verbs)> {
        let allowed = [Verb::Get, Verb::Patch, Verb::Update]
            .into_iter()
            .filter(|v| self.resource.verbs.contains(*v));
        let allowed: Verbs = allowed.collect();
        let standard = [
            (Subresource::Status, self.version.status),
            (Subresource::Scale, self.version.scale.is_some()),
        ];
        let standard = standard
            .into_iter()
            .filter(move |(_, on)| *on && allowed.iter().next().is_some());
        let actions = self.resource.routes.iter().filter_map(|schema| {
            Some((
                Subresource::Action(&schema.route.name, schema.action.as_ref()?),
                Verbs::from_iter([Verb::Create]),
            ))
        });
        standard
            .map(move |(subresource, _)| (subresource, allowed))
            .chain(self.resource.has_history.then(|| {
                (
                    Subresource::History,
                    Verbs::from_iter([Verb::Get, Verb::Delete]),
                )
            }))
            .chain(actions)
    }
}

impl<'a> Subresource<'a> {
    pub(crate) fn name(self) -> &'a str {
        match self {
            Self::Status => "status",
            Self::Scale => "scale",
            Self::History => "history",
            Self::Action(name, _) => name,
        }
    }
}

/// What no other resource of its group may have.
fn claimed_names(definition: &Definition) -> Vec<(&'static str, &String)> {
    if definition.lookup_names.is_some() {
        return vec![("lookup", &definition.storage.name)];
    }
    if definition.stands_for_routes() {
        return Vec::new();
    }
    let names = [&definition.plural, &definition.singular]
        .into_iter()
        .chain(&definition.short_names);
    let mut claimed: Vec<_> = names.map(|name| ("name", name)).collect();
    let is_foreign =
        |version: &Version| version.api_version != format!("{}/{}", definition.group, version.name);
    if !definition.served().any(|version| is_foreign(version)) {
        claimed.extend([("kind", &definition.kind), ("kind", &definition.list_kind)]);
    }
    claimed
}

/// Refuses what clients could not tell apart.
pub(super) fn check(resources: &[Resource]) -> Result<(), ServerError> {
    let mut owners = HashMap::new();
    for (n, resource) in resources.iter().enumerate() {
        let this = &resource.definition;
        for (what, name) in claimed_names(this) {
            let owner = *owners.entry((&this.group, what, name)).or_insert(n);
            let (this, other) = (this.name(), resources[owner].definition.name());
            if owner != n {
                return Err(ServerError::new(if this == other {
                    format!(
                        "{this} is registered twice; register it once, with all its versions in one definition or given to `also_in_version`"
                    )
                } else {
                    format!("{other} and {this} both have the {what} {name:?}; rename one")
                }));
            }
        }
    }
    Ok(())
}
