//! Merge patch (RFC 7386) and JSON patch (RFC 6902), as kube-apiserver reads them.

use json_patch::{AddOperation, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde_json::{Map, Value};

use crate::{
    base::error::{Error, Result},
    semantics::codec::{MAX_DEPTH, depth},
};

const MAX_OPERATIONS: usize = 10_000;
/// What one patch may copy, or move to a deeper place, in bytes of JSON.
const MAX_COPIED_BYTES: usize = 3 * 1024 * 1024;

/// Applies a merge patch.
pub(crate) fn merge_patch(object: &mut Value, patch: &Value) -> Result<()> {
    if !patch.is_object() {
        return Err(Error::bad_request("error decoding patch: a merge patch must be a JSON object"));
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
            kept.map(|(name, value)| (name.clone(), without_nulls(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}

/// Applies a JSON patch. After an error, `object` may be partly patched.
pub(crate) fn json_patch(object: &mut Value, patch: Value) -> Result<()> {
    let operations: Option<Vec<Option<Map<String, Value>>>> = serde_json::from_value(patch)
        .map_err(|_| Error::bad_request("error decoding patch: a JSON patch must be a list of objects"))?;
    let operations = operations.unwrap_or_default();
    if operations.len() > MAX_OPERATIONS {
        return Err(Error::too_large(format_args!(
            "The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {}",
            operations.len()
        )));
    }
    let mut patcher = Patcher { object, allowance: MAX_COPIED_BYTES };
    let done = operations.into_iter().try_for_each(|operation| patcher.run(operation?));
    done.ok_or_else(|| Error::new(422, "Invalid", "the server rejected our request due to an error in our request"))
}

/// Each step gives `None` if it fails: kube-apiserver does not say why.
struct Patcher<'a> {
    object: &'a mut Value,
    allowance: usize,
}

impl Patcher<'_> {
    fn run(&mut self, mut operation: Map<String, Value>) -> Option<()> {
        let value = operation.remove("value").unwrap_or_default();
        let text = |key| operation.get(key).and_then(Value::as_str);
        let path = text("path")?;
        match text("op")? {
            "test" if path.is_empty() => (*self.object == value).then_some(()),
            "test" => (*self.read(&self.locate(path, false)?)? == value).then_some(()),
            "replace" if path.is_empty() => value.is_object().then(|| *self.object = value),
            "replace" => {
                let path = self.locate(path, false)?;
                self.read(&path)?;
                fits(&value, &path)?;
                match path.resolve_mut(self.object) {
                    Ok(place) => *place = value,
                    Err(_) => self.add(path, value)?,
                }
                Some(())
            }
            "add" => {
                let path = self.locate(path, true)?;
                fits(&value, &path)?;
                self.add(path, value)
            }
            "remove" => self.remove(self.locate(path, false)?).map(drop),
            "copy" => {
                let value = self.read(&self.locate(text("from")?, false)?)?.clone();
                let path = self.locate(path, true)?;
                self.charge(&value, &path)?;
                self.add(path, value)
            }
            "move" => {
                let from = self.locate(text("from")?, false)?;
                let depth = from.count();
                let value = self.remove(from)?;
                let path = self.locate(path, true)?;
                if path.count() > depth {
                    self.charge(&value, &path)?;
                }
                self.add(path, value)
            }
            _ => None,
        }
    }

    /// The strict form of a path whose parent exists. kube-apiserver ignores what precedes the first
    /// slash, and takes any integer as an index, counting a negative one from the end.
    fn locate(&self, path: &str, inserting: bool) -> Option<PointerBuf> {
        let (mut strict, mut here) = (PointerBuf::new(), Some(&*self.object));
        let mut steps = path.split_once('/')?.1.split('/').peekable();
        while let Some(step) = steps.next() {
            here = match here? {
                Value::Object(fields) => {
                    let name = step.replace("~1", "/").replace("~0", "~");
                    strict.push_back(name.as_str());
                    fields.get(&name)
                }
                Value::Array(items) => {
                    let appending = inserting && steps.peek().is_none();
                    let index: isize = if appending && step == "-" { -1 } else { step.parse().ok()? };
                    let end = if index < 0 { items.len() + usize::from(appending) } else { 0 };
                    let index = end.checked_add_signed(index)?;
                    strict.push_back(index);
                    items.get(index)
                }
                _ => return None,
            };
        }
        Some(strict)
    }

    /// A field that is missing reads as null; an item that is missing is an error.
    fn read(&self, path: &PointerBuf) -> Option<&Value> {
        let in_object = || path.parent()?.resolve(&*self.object).ok()?.is_object().then_some(&Value::Null);
        path.resolve(&*self.object).ok().or_else(in_object)
    }

    fn add(&mut self, path: PointerBuf, value: Value) -> Option<()> {
        json_patch::patch_unsafe(self.object, &[PatchOperation::Add(AddOperation { path, value })]).ok()
    }

    fn remove(&mut self, path: PointerBuf) -> Option<Value> {
        let value = path.resolve_mut(self.object).ok()?.take();
        json_patch::patch_unsafe(self.object, &[PatchOperation::Remove(RemoveOperation { path })]).ok()?;
        Some(value)
    }

    /// A short patch can name a large value many times, so both the growth and the measuring have a bound.
    fn charge(&mut self, value: &Value, path: &PointerBuf) -> Option<()> {
        self.allowance = self.allowance.checked_sub(value.to_string().len())?;
        fits(value, path)
    }
}

/// Whether the object stays within the depth limit with `value` at `path`.
fn fits(value: &Value, path: &PointerBuf) -> Option<()> {
    (path.count() + depth(value) <= MAX_DEPTH).then_some(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(patch: Value) -> Result<Value, u16> {
        let mut object = json!({"a/b": 1, "list": [1, 2]});
        json_patch(&mut object, patch).map(|()| object).map_err(|error| error.code())
    }

    #[test]
    fn a_merge_patch_drops_nulls_everywhere_and_must_be_an_object() {
        let mut object = json!({"a": {"b": 1, "c": 2}});
        merge_patch(&mut object, &json!({"a": {"b": null}, "d": [{"e": null}, null]})).unwrap();
        assert_eq!(object, json!({"a": {"c": 2}, "d": [{}, null]}));
        assert_eq!(merge_patch(&mut object, &json!([])).unwrap_err().code(), 400);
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
        let failing = [("remove", "/absent"), ("add", "/absent/a"), ("add", "/list/3"), ("replace", "/list/2")];
        for (op, path) in failing.into_iter().chain([("remove", "/list/-3"), ("test", "/list"), ("swap", "/list")]) {
            assert_eq!(patched(json!([{"op": op, "path": path, "value": 1}])), Err(422), "{op} {path}");
        }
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
            patched(steps.chain([json!({"op": "remove", "path": "/list"})]).collect())
        };
        assert!(wrapped(MAX_DEPTH - 2).is_ok());
        assert_eq!(wrapped(MAX_DEPTH - 1), Err(422));
    }
}
