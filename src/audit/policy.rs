//! Kubernetes' audit `Policy`: which requests are recorded, and how much of each.
//!
//! <https://kubernetes.io/docs/reference/config-api/apiserver-audit.v1/#audit-k8s-io-v1-Policy>

use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::Value;

use crate::api::auth::{Attributes, User};

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    None,
    Metadata,
    Request,
    RequestResponse,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub(super) enum Stage {
    RequestReceived,
    ResponseStarted,
    ResponseComplete,
    Panic,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Policy {
    #[serde(rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(default, rename = "metadata")]
    _metadata: IgnoredAny,
    #[serde(default, deserialize_with = "or_default")]
    rules: Vec<Rule>,
    #[serde(default, deserialize_with = "or_default")]
    omit_stages: Vec<Stage>,
    omit_managed_fields: Option<bool>,
}

/// An empty list matches everything.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    level: Level,
    #[serde(default, deserialize_with = "or_default")]
    users: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    user_groups: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    verbs: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    resources: Vec<GroupResources>,
    #[serde(default, deserialize_with = "or_default")]
    namespaces: Vec<String>,
    #[serde(default, deserialize_with = "or_default", rename = "nonResourceURLs")]
    non_resource_urls: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    omit_stages: Vec<Stage>,
    omit_managed_fields: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct GroupResources {
    #[serde(default, deserialize_with = "or_default")]
    group: String,
    #[serde(default, deserialize_with = "or_default")]
    resources: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    resource_names: Vec<String>,
}

/// What the policy says of one request.
pub(super) struct Verdict {
    pub level: Level,
    pub omitted_stages: Vec<Stage>,
    pub omits_managed_fields: bool,
}

/// In YAML, a key with nothing after it is null.
fn or_default<'a, T: Deserialize<'a> + Default, D: Deserializer<'a>>(
    field: D,
) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}

impl Policy {
    pub(super) fn parse(document: Value) -> Result<Self, String> {
        if document["kind"] != "Policy" || document["apiVersion"] != "audit.k8s.io/v1" {
            return Err("it must be a Policy of audit.k8s.io/v1".into());
        }
        let policy: Self =
            serde_path_to_error::deserialize(document).map_err(|error| error.to_string())?;
        if policy.rules.is_empty() {
            return Err("it has no rules".into());
        }
        for (n, rule) in policy.rules.iter().enumerate() {
            rule.check().map_err(|why| format!("rules[{n}]: {why}"))?;
        }
        Ok(policy)
    }

    /// The first rule that matches decides. `None` if the request is not recorded.
    pub(super) fn evaluate(&self, user: &User, request: &Attributes) -> Option<Verdict> {
        let rule = self.rules.iter().find(|rule| rule.matches(user, request))?;
        (rule.level > Level::None).then(|| Verdict {
            level: rule.level,
            omitted_stages: [&self.omit_stages[..], &rule.omit_stages].concat(),
            omits_managed_fields: rule.omit_managed_fields.or(self.omit_managed_fields)
                == Some(true),
        })
    }
}

impl Rule {
    fn is_for_resources(&self) -> bool {
        !self.resources.is_empty() || !self.namespaces.is_empty()
    }

    fn check(&self) -> Result<(), &'static str> {
        let is_url = |url: &String| {
            url == "*"
                || url.starts_with('/') && !url.strip_suffix('*').unwrap_or(url).contains('*')
        };
        if !self.non_resource_urls.iter().all(is_url) {
            return Err(
                "each of nonResourceURLs must begin with /, and may have a * only at its end",
            );
        }
        if self.is_for_resources() && !self.non_resource_urls.is_empty() {
            return Err("a rule cannot be both for resources and for nonResourceURLs");
        }
        if self
            .resources
            .iter()
            .any(|it| it.resources.is_empty() && !it.resource_names.is_empty())
        {
            return Err("resourceNames need resources");
        }
        if self.resources.iter().any(|it| {
            !["", "*"].contains(&&*it.group)
                && !crate::base::names::dns_subdomain(&it.group).is_empty()
        }) {
            return Err("a group must be the name of an API group, with no version");
        }
        Ok(())
    }

    fn matches(&self, user: &User, request: &Attributes) -> bool {
        let is_for_target = match request.path() {
            Some(path) => {
                let fits = |url: &String| {
                    url.strip_suffix('*')
                        .map_or(url == path, |start| path.starts_with(start))
                };
                !self.is_for_resources() && any(&self.non_resource_urls, fits)
            }
            None => {
                self.non_resource_urls.is_empty()
                    && any(&self.namespaces, |it| it == request.namespace())
                    && any(&self.resources, |it| it.matches(request))
            }
        };
        is_for_target
            && any(&self.users, |it| *it == user.name)
            && any(&self.user_groups, |it| user.in_group(it))
            && any(&self.verbs, |it| it == request.verb())
    }
}

impl GroupResources {
    fn matches(&self, request: &Attributes) -> bool {
        let (resource, subresource) = (request.resource(), request.subresource());
        let fits = |pattern: &String| match pattern.split_once('/') {
            None => pattern == "*" || pattern == resource && subresource.is_empty(),
            Some((parent, "*")) => parent == resource,
            Some((parent, child)) => {
                (parent == "*" || parent == resource) && child == subresource && !child.is_empty()
            }
        };
        (self.group == "*" || self.group == request.group())
            && any(&self.resources, fits)
            && any(&self.resource_names, |it| it == request.name())
    }
}

/// True for an empty list.
fn any<T>(list: &[T], fits: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(fits)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(rules: Value) -> Result<Policy, String> {
        Policy::parse(json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}))
    }

    #[test]
    fn a_field_that_is_mistyped_is_named() {
        let refusal = policy(json!([{"level": "None"}, {"level": "Metadata", "verb": ["get"]}]))
            .err()
            .unwrap();
        assert!(
            refusal.contains("rules[1]") && refusal.contains("`verb`"),
            "{refusal}"
        );
    }

    #[test]
    fn a_further_condition_never_widens_a_rule() {
        let conditions = [
            ("users", json!(["alice"])),
            ("userGroups", json!(["dev"])),
            ("verbs", json!(["get"])),
            ("verbs", json!(null)),
            ("namespaces", json!([""])),
            (
                "resources",
                json!([{"group": "a.io", "resources": ["*/status"]}]),
            ),
            (
                "resources",
                json!([{"group": "a.io", "resources": ["notes/*"], "resourceNames": ["x"]}]),
            ),
            ("nonResourceURLs", json!(["/health*"])),
            ("nonResourceURLs", json!(["*x"])),
        ];
        let note = Attributes {
            name: "x".into(),
            ..Attributes::new("get", "a.io", "notes")
        };
        let requests = [
            Attributes {
                subresource: "status".into(),
                ..note.clone()
            },
            note,
            Attributes::non_resource("get", "/healthz"),
        ];
        let (mut random, mut matched) = (fastrand::Rng::with_seed(28), 0);
        for _ in 0..1000 {
            let (user, request) = (User::new("alice"), random.choice(&requests).unwrap());
            let (mut rule, mut did_match) = (json!({"level": "Request"}), true);
            for (field, value) in random.choose_multiple(&conditions, 3) {
                rule.as_object_mut()
                    .unwrap()
                    .entry(*field)
                    .or_insert(value.clone());
                let matches =
                    policy(json!([rule])).is_ok_and(|it| it.evaluate(&user, request).is_some());
                assert!(did_match || !matches, "{rule}");
                did_match = matches;
            }
            matched += usize::from(did_match);
        }
        assert!((50..950).contains(&matched), "{matched}");
    }
}
