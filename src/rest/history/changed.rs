//! The paths at which two states of an object differ.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::value::RawValue;

/// Every write changes these, so they say nothing.
const IGNORED: [&str; 3] = [
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
];
/// Each level reads what is below it again.
const MAX_DEPTH: usize = 8;
const MAX_PATHS: usize = 100;

/// Spelled as a query's keys are. A list counts as one value. Past [`MAX_PATHS`], the last is `...`.
pub(super) fn paths(old: &str, new: &str) -> Vec<String> {
    let mut paths = Vec::new();
    compare(String::new(), [Some(old), Some(new)], MAX_DEPTH, &mut paths);
    if let Some(beyond) = paths.get_mut(MAX_PATHS) {
        *beyond = "...".into();
    }
    paths
}

fn compare(path: String, states: [Option<&str>; 2], depth: usize, paths: &mut Vec<String>) {
    if states[0] == states[1] || paths.len() > MAX_PATHS || IGNORED.contains(&&*path) {
        return;
    }
    let members = |json| serde_json::from_str::<BTreeMap<Cow<'_, str>, &RawValue>>(json).ok();
    // A map that appears or goes is named by what is in it.
    let [old, new] = states.map(|json| members(json.unwrap_or("{}")).filter(|_| depth > 0));
    let Some((old, new)) = old.zip(new).filter(|(old, new)| old.len() + new.len() > 0) else {
        return paths.push(path);
    };
    let mut keys = Vec::from_iter(old.keys().chain(new.keys()));
    keys.sort_unstable();
    keys.dedup();
    for key in keys {
        let is_plain = key
            .chars()
            .all(|it| it.is_alphanumeric() || matches!(it, '-' | '_'));
        let path = match &*path {
            _ if !is_plain || key.is_empty() => format!("{path}[{key}]"),
            "" => key.to_string(),
            _ => format!("{path}.{key}"),
        };
        compare(
            path,
            [&old, &new].map(|it| it.get(key).map(|it| it.get())),
            depth - 1,
            paths,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_is_named() {
        let old = r#"{"metadata":{"resourceVersion":"1","name":"a"},"spec":{"b":[1],"a":{"x":1,"y":2},"c":{}}}"#;
        let new = r#"{"spec":{"a":{"y":2,"x":1},"b":[2]},"metadata":{"name":"a","labels":{"a.io/b":"c"}},"z":null}"#;
        assert_eq!(
            paths(old, new),
            ["metadata.labels[a.io/b]", "spec.b", "spec.c", "z"]
        );
        assert!(paths(old, old).is_empty());
    }

    #[test]
    fn a_great_many_are_cut_short() {
        let many = BTreeMap::from_iter((0..1000).map(|n| (n.to_string(), n)));
        let found = paths("{}", &serde_json::to_string(&many).unwrap());
        assert_eq!((found.len(), &*found[MAX_PATHS]), (MAX_PATHS + 1, "..."));
    }
}
