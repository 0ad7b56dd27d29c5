//! Merge patch (RFC 7386) and JSON patch (RFC 6902), as kube-apiserver reads them.

mod draft;

use serde_json::{Map, Value};

use self::draft::Draft;
use crate::{
    base::error::{Error, Result},
    semantics::codec::{MAX_DEPTH, depth},
};

const MAX_OPERATIONS: usize = 10_000;

/// Applies a merge patch.
pub(crate) fn merge_patch(object: &mut Value, patch: &Value) -> Result<()> {
    if !patch.is_object() {
        return Err(Error::bad_request(
            "error decoding patch: a merge patch must be a JSON object",
        ));
    }
    merge(object, patch);
    Ok(())
}

fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(fields), Value::Object(patch)) => {
            for (name, value) in patch {
                match fields.get_mut(name) {
                    _ if value.is_null() => drop(fields.remove(name)),
                    Some(field) => merge(field, value),
                    None => drop(fields.insert(name.clone(), without_nulls(value))),
                }
            }
        }
        (target @ Value::Object(_), patch) => *target = patch.clone(),
        (target, patch) => *target = without_nulls(patch),
    }
}

/// Unlike the RFC, kube-apiserver drops null fields inside lists too.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(_, value)| !value.is_null());
            kept.map(|(name, value)| (name.clone(), without_nulls(value)))
                .collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}

/// Applies a JSON patch, which may copy at most `max_bytes`. After an error, `object` may be partly patched.
pub(crate) fn json_patch(object: &mut Value, patch: Value, max_bytes: usize) -> Result<()> {
    if json_patch_if_tests_pass(object, patch, max_bytes)? {
        Ok(())
    } else {
        Err(does_not_apply())
    }
}

/// The same, but a `test` that finds another value gives `false`, and no error.
pub(crate) fn json_patch_if_tests_pass(
    object: &mut Value,
    patch: Value,
    max_bytes: usize,
) -> Result<bool> {
    let operations: Option<Vec<Option<Map<String, Value>>>> = serde_json::from_value(patch)
        .map_err(|_| {
            Error::bad_request("error decoding patch: a JSON patch must be a list of objects")
        })?;
    let operations = operations.unwrap_or_default();
    if operations.len() > MAX_OPERATIONS {
        return Err(Error::too_large(format_args!(
            "The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {}",
            operations.len()
        )));
    }
    let mut patcher = Patcher {
        object: Draft::Whole(object.take()),
        allowance: max_bytes,
        failed_test: false,
    };
    let done = operations
        .into_iter()
        .try_for_each(|operation| patcher.run(operation?));
    *object = patcher.object.into_value();
    if done.is_some() || patcher.failed_test {
        Ok(done.is_some())
    } else {
        Err(does_not_apply())
    }
}

fn does_not_apply() -> Error {
    Error::new(
        422,
        "Invalid",
        "the server rejected our request due to an error in our request",
    )
}

/// Each step gives `None` if it fails: kube-apiserver does not say why.
struct Patcher {
    object: Draft,
    /// What the patch may still copy, or move to a deeper place, in bytes of JSON.
    allowance: usize,
    failed_test: bool,
}

impl Patcher {
    fn run(&mut self, mut operation: Map<String, Value>) -> Option<()> {
        let value = operation.remove("value").unwrap_or_default();
        let text = |key| operation.get(key).and_then(Value::as_str);
        let path = text("path")?;
        match text("op")? {
            "test" => {
                let found = if path.is_empty() {
                    &self.object
                } else {
                    self.read(path)?
                };
                self.failed_test = !found.equals(&value);
                (!self.failed_test).then_some(())
            }
            "replace" if path.is_empty() => {
                value.is_object().then(|| self.object = Draft::Whole(value))
            }
            "replace" => {
                fits(&value, path)?;
                let (parent, step) = self.parent(path)?;
                parent.replace(step, Draft::Whole(value))
            }
            "add" => {
                fits(&value, path)?;
                self.add(path, Draft::Whole(value))
            }
            "remove" => self.remove(path).map(drop),
            "copy" => {
                let value = self.read(text("from")?)?.clone().into_value();
                self.charge(&value, path)?;
                self.add(path, Draft::Whole(value))
            }
            "move" => {
                let from = text("from")?;
                let moved = self.remove(from)?;
                if steps_in(path) <= steps_in(from) {
                    return self.add(path, moved);
                }
                let value = moved.into_value();
                self.charge(&value, path)?;
                self.add(path, Draft::Whole(value))
            }
            _ => None,
        }
    }

    /// What holds the value at `path`, and the last step. kube-apiserver ignores what precedes the first slash.
    fn parent<'p>(&mut self, path: &'p str) -> Option<(&mut Draft, &'p str)> {
        let mut steps = path.split_once('/')?.1.split('/');
        let last = steps.next_back()?;
        let parent = steps.try_fold(&mut self.object, Draft::child)?;
        Some((parent, last))
    }

    fn read(&mut self, path: &str) -> Option<&Draft> {
        let (parent, step) = self.parent(path)?;
        parent.read(step)
    }

    fn add(&mut self, path: &str, value: Draft) -> Option<()> {
        let (parent, step) = self.parent(path)?;
        parent.add(step, value)
    }

    fn remove(&mut self, path: &str) -> Option<Draft> {
        let (parent, step) = self.parent(path)?;
        parent.remove(step)
    }

    /// A short patch can name a large value many times, so both the growth and the measuring have a bound.
    fn charge(&mut self, value: &Value, path: &str) -> Option<()> {
        self.allowance = self.allowance.checked_sub(value.to_string().len())?;
        fits(value, path)
    }
}

fn steps_in(path: &str) -> usize {
    path.matches('/').count()
}

/// Whether the object stays within the depth limit with `value` at `path`.
fn fits(value: &Value, path: &str) -> Option<()> {
    (steps_in(path) + depth(value) <= MAX_DEPTH).then_some(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::object_size;

    fn patched(patch: Value) -> Result<Value, u16> {
        let mut object = json!({"a/b": 1, "list": [1, 2]});
        json_patch(&mut object, patch, object_size::DEFAULT)
            .map(|()| object)
            .map_err(|error| error.code())
    }

    #[test]
    fn a_merge_patch_drops_nulls_everywhere_and_must_be_an_object() {
        let mut object = json!({"a": {"b": 1, "c": 2}});
        merge_patch(
            &mut object,
            &json!({"a": {"b": null}, "d": [{"e": null}, null]}),
        )
        .unwrap();
        assert_eq!(object, json!({"a": {"c": 2}, "d": [{}, null]}));
        assert_eq!(
            merge_patch(&mut object, &json!([])).unwrap_err().code(),
            400
        );
    }

    #[test]
    fn a_json_patch_is_as_lenient_as_kube_apiservers() {
        let patch = json!([
            {"op": "test", "path": "/absent", "value": null},
            {"op": "replace", "path": "/new", "value": 3},
            {"op": "move", "from": "/a~1b", "path": "/list/-"},
            {"op": "remove", "path": "/list/-2"},
            {"op": "copy", "from": "/new", "path": "/list/00"},
        ]);
        assert_eq!(patched(patch), Ok(json!({"list": [3, 1, 1], "new": 3})));
    }

    #[test]
    fn a_bad_json_patch_gets_kube_apiservers_code() {
        let test = json!({"op": "test", "path": "/list/0", "value": 1});
        assert_eq!(patched(test.clone()), Err(400));
        assert!(patched(vec![test.clone(); MAX_OPERATIONS].into()).is_ok());
        assert_eq!(patched(vec![test; MAX_OPERATIONS + 1].into()), Err(413));
        let failing = [
            ("remove", "/absent"),
            ("add", "/absent/a"),
            ("add", "/list/3"),
            ("replace", "/list/2"),
        ];
        for (op, path) in failing.into_iter().chain([
            ("remove", "/list/-3"),
            ("test", "/list"),
            ("swap", "/list"),
        ]) {
            assert_eq!(
                patched(json!([{"op": op, "path": path, "value": 1}])),
                Err(422),
                "{op} {path}"
            );
        }
    }

    #[test]
    fn edits_of_long_lists_agree_with_another_implementation() {
        let mut random = fastrand::Rng::with_seed(1);
        let original = json!({"a": (0..3000).collect::<Vec<_>>(), "b": [[1, 2], {"c": 3}]});
        let mut expected = original.clone();
        let mut operations = Vec::new();
        for n in 0..5000 {
            let mut place = || {
                let length = expected["a"].as_array().unwrap().len();
                // Near the ends, whole chunks are emptied.
                let index = random.choice([0, 0, length - 2, n % (length - 1)]).unwrap();
                format!("/a/{index}")
            };
            let operation = match n % 7 {
                0 => json!({"op": "add", "path": place(), "value": n}),
                1 => json!({"op": "move", "from": place(), "path": place()}),
                2 => json!({"op": "replace", "path": place(), "value": [n]}),
                3 => json!({"op": "copy", "from": "/b/1", "path": place()}),
                _ => json!({"op": "remove", "path": place()}),
            };
            let theirs: json_patch::PatchOperation =
                serde_json::from_value(operation.clone()).unwrap();
            json_patch::patch(&mut expected, &[theirs]).unwrap();
            operations.push(operation);
        }
        operations.push(json!({"op": "test", "path": "", "value": expected}));
        let mut ours = original;
        json_patch(&mut ours, operations.into(), object_size::DEFAULT).unwrap();
        assert_eq!(ours, expected);
    }

    #[test]
    fn growth_and_depth_are_bounded_at_every_step() {
        let double = json!({"op": "copy", "from": "/list", "path": "/list/-"});
        assert_eq!(patched(vec![double; 64].into()), Err(422));

        let wrap = [
            json!({"op": "add", "path": "/outer", "value": []}),
            json!({"op": "move", "from": "/list", "path": "/outer/0"}),
            json!({"op": "move", "from": "/outer", "path": "/list"}),
        ];
        let wrapped = |times: usize| {
            let steps = wrap.iter().cycle().take(3 * times).cloned();
            patched(
                steps
                    .chain([json!({"op": "remove", "path": "/list"})])
                    .collect(),
            )
        };
        assert!(wrapped(MAX_DEPTH - 2).is_ok());
        assert_eq!(wrapped(MAX_DEPTH - 1), Err(422));
    }
}
