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
                let defaulted = self.defaulted.iter();
                for (name, property) in defaulted.filter_map(|at| self.properties.get_index(*at)) {
                    match (fields.get_mut(name), &property.default) {
                        (Some(value), _) => property.apply_defaults(value),
                        (None, Some(default)) => {
                            property.apply_defaults(fields.entry(name).or_insert(default.clone()))
                        }
                        (None, None) => {}
                    }
                }
                if let Some(member) = &self.additional_properties
                    && member.contains.defaults
                {
                    for (name, value) in fields {
                        if !self.properties.contains_key(name) {
                            member.apply_defaults(value);
                        }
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
