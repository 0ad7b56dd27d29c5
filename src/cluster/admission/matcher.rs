//! Which requests a webhook, a policy or a binding is for.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::request::Request;
use crate::{
    api::{admission::Operation, definition::Definition},
    base::error::Result,
    semantics::selector::{LabelOperator, LabelSelector},
};

/// A policy's or a binding's `MatchResources`, or the same fields of a webhook.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Matcher {
    /// None at all is no constraint, as in a binding:
    /// <https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/admission/plugin/policy/matching/matching.go>.
    #[serde(alias = "rules")]
    resource_rules: Vec<Rule>,
    exclude_resource_rules: Vec<Rule>,
    match_policy: String,
    namespace_selector: Selector,
    object_selector: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    scope: String,
}

impl Matcher {
    pub(super) fn has_rules(&self) -> bool {
        !self.resource_rules.is_empty()
    }

    /// Whether a rule names anything that this server serves.
    pub(super) fn concerns(&self, served: &[Definition]) -> bool {
        served.iter().any(|definition| {
            self.resource_rules.iter().any(|rule| {
                lists(&rule.api_groups, &definition.group)
                    && definition
                        .declared()
                        .any(|version| lists(&rule.api_versions, &version.name))
                    && rule.subresources_of(&definition.plural).next().is_some()
            })
        })
    }

    /// The version in which the request is to be shown, if it matches.
    pub(super) async fn select<'a>(&self, request: Request<'a>) -> Result<Option<&'a str>> {
        let Some(version) = self
            .version(request)
            .filter(|_| self.selects_object(request))
        else {
            return Ok(None);
        };
        let Some(name) = self.namespace_to_test(request) else {
            return Ok(Some(version));
        };
        Ok(request
            .namespaces
            .get(name)
            .await?
            .is_selected_by(&self.namespace_selector)
            .then_some(version))
    }

    /// False if what is in memory rules a match out.
    pub(super) fn may_match(&self, request: Request<'_>) -> bool {
        self.may_match_any_object(request) && self.selects_object(request)
    }

    pub(super) fn may_match_any_object(&self, request: Request<'_>) -> bool {
        let selected = |name| {
            request
                .namespaces
                .cached(name, |found| found.is_selected_by(&self.namespace_selector))
        };
        self.version(request).is_some()
            && self.namespace_to_test(request).and_then(selected) != Some(false)
    }

    fn namespace_to_test<'a>(&self, request: Request<'a>) -> Option<&'a str> {
        request
            .namespace()
            .filter(|_| !self.namespace_selector.0.is_empty())
    }

    /// An action's body is no object with labels, whatever the caller has put in it.
    fn selects_object(&self, request: Request<'_>) -> bool {
        let mut objects = request.object.into_iter().chain(request.review.old);
        self.object_selector.0.is_empty()
            || request.review.operation != Operation::Connect
                && objects.any(|object| self.object_selector.selects(object))
    }

    fn version<'a>(&self, request: Request<'a>) -> Option<&'a str> {
        if self
            .version_in(&self.exclude_resource_rules, request)
            .is_some()
        {
            None
        } else if self.resource_rules.is_empty() {
            Some(request.attributes().version())
        } else {
            self.version_in(&self.resource_rules, request)
        }
    }

    /// The request's own version is preferred to an equivalent one.
    fn version_in<'a>(&self, rules: &[Rule], request: Request<'a>) -> Option<&'a str> {
        let (mut rules, asked) = (
            rules.iter().filter(|rule| rule.covers(request)),
            request.attributes().version(),
        );
        if rules.clone().any(|rule| lists(&rule.api_versions, asked)) {
            return Some(asked);
        }
        if self.match_policy == "Exact" {
            return None;
        }
        let subresource = request.attributes().subresource();
        let equivalents = || request.review.versions.having(subresource).into_iter();
        rules.find_map(|rule| equivalents().find(|version| lists(&rule.api_versions, version)))
    }
}

impl Rule {
    /// Everything but the version.
    fn covers(&self, request: Request<'_>) -> bool {
        let asked = request.attributes();
        let other_scope = if request.namespace().is_some() {
            "Cluster"
        } else {
            "Namespaced"
        };
        self.scope != other_scope
            && lists(&self.operations, request.review.operation.as_str())
            && lists(&self.api_groups, asked.group())
            && self
                .subresources_of(asked.resource())
                .any(|listed| listed == "*" || listed == asked.subresource())
            && (self.resource_names.is_empty()
                || self
                    .resource_names
                    .iter()
                    .any(|name| name == request.review.name))
    }

    /// The resource itself is the empty subresource.
    fn subresources_of<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a str> {
        let split = self
            .resources
            .iter()
            .map(|listed| listed.split_once('/').unwrap_or((listed, "")));
        split
            .filter(move |(listed, _)| *listed == "*" || *listed == resource)
            .map(|(_, subresource)| subresource)
    }
}

fn lists(list: &[String], wanted: &str) -> bool {
    list.iter().any(|listed| listed == "*" || listed == wanted)
}

/// A label selector, as an object spells it.
#[derive(Default, Deserialize)]
#[serde(from = "Spelled")]
pub(super) struct Selector(pub LabelSelector);

impl Selector {
    pub(super) fn selects(&self, object: &Value) -> bool {
        self.0
            .matches_with(|key| object["metadata"]["labels"][key].as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spelled {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

#[derive(Deserialize)]
struct Requirement {
    key: String,
    operator: SetOperator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Deserialize)]
enum SetOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl From<Spelled> for Selector {
    fn from(spelled: Spelled) -> Self {
        let labels = spelled
            .match_labels
            .into_iter()
            .map(|(key, value)| (key, LabelOperator::In, vec![value]));
        let expressions = spelled.match_expressions.into_iter().map(
            |Requirement {
                 key,
                 operator,
                 values,
             }| {
                let operator = match operator {
                    SetOperator::In => LabelOperator::In,
                    SetOperator::NotIn => LabelOperator::NotIn,
                    SetOperator::Exists => LabelOperator::Exists,
                    SetOperator::DoesNotExist => LabelOperator::DoesNotExist,
                };
                (key, operator, values)
            },
        );
        Self(LabelSelector::from_requirements(labels.chain(expressions)))
    }
}
