use serde_json::Value;

use super::Node;

impl Node {
    /// Fills in missing fields, and nulls that are not allowed, from the schema's defaults.
    pub(crate) fn apply_defaults(&self, value: &mut Value) {
        if !self.contains.defaults {
            return;
        }
        if let (Value::Null, false, Some(default)) = (&value, self.nullable, &self.default) {
            *value = default.clone();
        }
        match value {
            Value::Object(fields) => {
                for (name, property) in &self.properties {
                    if let Some(default) = &property.default
                        && !fields.contains_key(name)
                    {
                        fields.insert(name.clone(), default.clone());
                    }
                }
                for (name, value) in fields {
                    if let Some(member) = self.member(name) {
                        member.apply_defaults(value);
                    }
                }
            }
            Value::Array(values) => {
                if let Some(items) = &self.items {
                    values
                        .iter_mut()
                        .for_each(|value| items.apply_defaults(value));
                }
            }
            _ => {}
        }
    }
}
