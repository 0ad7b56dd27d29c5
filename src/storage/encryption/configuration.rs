//! Reading Kubernetes' `EncryptionConfiguration`. No error quotes a value, since any may be a key.
//!
//! <https://kubernetes.io/docs/reference/config-api/apiserver-config.v1/#apiserver-config-k8s-io-v1-EncryptionConfiguration>

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;
use serde_json::Value;

use super::cipher::Key;
use crate::{base::error::ServerError, semantics::codec};

/// The shortest key has 24 characters in base64.
const LONGEST_QUOTED_FIELD: usize = 20;

/// One item of `resources`.
#[derive(Clone)]
pub(super) struct Entry {
    pub resources: Vec<String>,
    /// Each key of each provider, in order, with `None` for `identity`. The first is written with.
    pub keys: Vec<Option<Key>>,
}

impl Entry {
    /// `resource` is such as `widgets.shop.example.com`.
    pub(super) fn covers(&self, resource: &str) -> bool {
        let group = resource.split_once('.').map_or("", |(_, group)| group);
        let covers = |pattern: &String| match pattern.strip_prefix("*.") {
            Some(groups) => groups == "*" || groups == group,
            None => pattern == resource,
        };
        self.resources.iter().any(covers)
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<Entry>, String> {
    std::fs::read(path)
        .map_err(|error| ServerError::unreadable(path.display(), &error).to_string())?;
    let document = codec::document(path).map_err(|error| {
        let (error, line) = (
            error.to_string(),
            Regex::new(r"line \d+").expect("the pattern is valid"),
        );
        let place = line
            .find(&error)
            .map(|line| format!(" (see {})", line.as_str()));
        format!(
            "it is not one well-formed YAML or JSON document{}",
            place.unwrap_or_default()
        )
    });
    document
        .and_then(|it| parse(&it))
        .map_err(|why| format!("{}: {why}", path.display()))
}

pub(super) fn parse(document: &Value) -> Result<Vec<Entry>, String> {
    if document["kind"] != "EncryptionConfiguration"
        || document["apiVersion"] != "apiserver.config.k8s.io/v1"
    {
        return Err("it must be an EncryptionConfiguration of apiserver.config.k8s.io/v1".into());
    }
    only(document, &["apiVersion", "kind", "metadata", "resources"])?;
    let entries = each(document, "resources", entry)?;
    for (n, entry) in entries.iter().enumerate() {
        // Only the first entry that covers a resource applies, and this one may be the one that encrypts.
        if let Some(masked) = entry
            .resources
            .iter()
            .position(|it| entries[..n].iter().any(|earlier| earlier.covers(it)))
        {
            return Err(format!(
                "resources[{n}]: resources[{masked}] has no effect, as an earlier entry covers it"
            ));
        }
    }
    Ok(entries)
}

fn entry(entry: &Value) -> Result<Entry, String> {
    only(entry, &["resources", "providers"])?;
    let resource = |name: &Value| {
        let is_valid = |name: &&str| {
            let rest = name.strip_prefix("*.").unwrap_or(name);
            *name == "*.*"
                || rest
                    .bytes()
                    .all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
        };
        let name = name.as_str().filter(|it| !it.is_empty()).filter(is_valid);
        name.map(String::from)
            .ok_or("it must be PLURAL.GROUP in lower case, *.GROUP or *.*".to_owned())
    };
    Ok(Entry {
        resources: each(entry, "resources", resource)?,
        keys: each(entry, "providers", provider)?.concat(),
    })
}

fn provider(provider: &Value) -> Result<Vec<Option<Key>>, String> {
    match Vec::from_iter(provider.as_object().into_iter().flatten())[..] {
        [(name, _)] if name == "identity" => Ok(vec![None]),
        [(name, settings)] if name == "aesgcm" => {
            only(settings, &["keys"])?;
            each(settings, "keys", |it| key(it).map(Some))
        }
        [(name, _)] => Err(format!(
            "the provider {} is not supported; use aesgcm or identity",
            quoted(name)
        )),
        _ => Err("it must name one provider, as in `aesgcm: {keys: […]}` or `identity: {}`".into()),
    }
}

fn key(key: &Value) -> Result<Key, String> {
    only(key, &["name", "secret"])?;
    let name = key["name"]
        .as_str()
        .filter(|name| (1..=Key::MAX_NAME_BYTES).contains(&name.len()));
    let secret = key["secret"]
        .as_str()
        .and_then(|text| BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok());
    Ok(Key::new(
        name.ok_or_else(|| {
            format!(
                "its name must be a string of 1 to {} bytes",
                Key::MAX_NAME_BYTES
            )
        })?,
        &secret
            .filter(|it| [16, 24, 32].contains(&it.len()))
            .ok_or("its secret must be 16, 24 or 32 bytes in base64")?,
    ))
}

/// Reads each item of a list that must not be empty.
fn each<T>(
    parent: &Value,
    field: &str,
    read: impl Fn(&Value) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let items = parent[field].as_array().filter(|items| !items.is_empty());
    let items = items.ok_or_else(|| format!("{field} must be a list with at least one item"))?;
    let placed = |(n, item)| read(item).map_err(|why| format!("{field}[{n}]: {why}"));
    items.iter().enumerate().map(placed).collect()
}

fn only(map: &Value, known: &[&str]) -> Result<(), String> {
    let mut fields = map.as_object().into_iter().flat_map(|map| map.keys());
    match fields.find(|field| !known.contains(&field.as_str())) {
        Some(other) => Err(format!(
            "there is no field {}; there are: {}",
            quoted(other),
            known.join(", ")
        )),
        None => Ok(()),
    }
}

fn quoted(field: &str) -> &str {
    if field.len() <= LONGEST_QUOTED_FIELD {
        field
    } else {
        "of that name"
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SECRET: &str = "MDEyMzQ1Njc4OWFiY2RlZg==";

    fn configuration(resources: Value) -> Value {
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources})
    }

    #[test]
    fn a_pattern_covers_its_group_and_no_other() {
        for (pattern, is_covered) in [
            ("*.*", true),
            ("*.b.io", true),
            ("a.b.io", true),
            ("*.io", false),
            ("*.", false),
            ("a", false),
        ] {
            let entries = parse(&configuration(
                json!([{"resources": [pattern], "providers": [{"identity": {}}]}]),
            ));
            assert_eq!(
                entries.unwrap()[0].covers("a.b.io"),
                is_covered,
                "{pattern}"
            );
        }
    }

    #[test]
    fn an_entry_that_an_earlier_one_hides_is_refused() {
        let entry = |pattern| json!({"resources": [pattern], "providers": [{"identity": {}}]});
        assert!(
            parse(&configuration(json!([
                entry("a.b.io"),
                entry("*.b.io"),
                entry("*.*")
            ])))
            .is_ok()
        );
        for later in ["a.b.io", "*.b.io"] {
            assert!(
                parse(&configuration(json!([entry("*.b.io"), entry(later)])))
                    .err()
                    .unwrap()
                    .contains("no effect")
            );
        }
    }

    #[test]
    fn wherever_a_key_is_misplaced_no_refusal_quotes_it() {
        let keys = json!([{"name": "a", "secret": SECRET}]);
        let good = configuration(
            json!([{"resources": ["*.*"], "providers": [{"aesgcm": {"keys": keys}}]}]),
        );
        let steps = [
            "resources",
            "0",
            "providers",
            "0",
            "aesgcm",
            "keys",
            "0",
            "secret",
        ];
        let wrong = [
            json!(SECRET),
            json!([SECRET]),
            json!({SECRET: {}}),
            json!({"x": SECRET}),
            json!([]),
            json!(null),
            json!(1),
        ];
        let (mut random, mut refused) = (fastrand::Rng::with_seed(28), 0);
        for _ in 0..500 {
            let mut document = good.clone();
            let pointer = String::from_iter(
                steps[..random.usize(..=steps.len())]
                    .iter()
                    .map(|step| format!("/{step}")),
            );
            *document.pointer_mut(&pointer).unwrap() = random.choice(&wrong).unwrap().clone();
            match parse(&document) {
                Ok(_) => assert_eq!(document, good),
                Err(why) => refused += usize::from(!why.contains(&SECRET[..8])),
            }
            refused += usize::from(document == good);
        }
        assert_eq!(refused, 500);
    }
}
