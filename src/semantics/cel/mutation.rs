//! What a MutatingAdmissionPolicy's expressions build, `Object{…}` and `JSONPatch{…}`, as JSON:
//! <https://github.com/kubernetes/kubernetes/blob/master/staging/src/k8s.io/apiserver/pkg/cel/mutation/dynamic/objects.go>.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    Env, Program, Result,
    cost::Meter,
    fail, library,
    value::{Map, Val},
};
use crate::semantics::codec::{self, MAX_DEPTH};

/// The root of the types `Object`, `Object.spec` and so on.
pub(super) const OBJECT: &str = "Object";
pub(super) const JSON_PATCH: &str = "JSONPatch";

impl<'a> Env<'a> {
    /// Evaluates an expression that gives an `Object`.
    pub(crate) fn apply_configuration(&mut self, program: &'a Program) -> Result<Value> {
        let value = self.run(program)?;
        if struct_name(&value) != Some(OBJECT) {
            return fail(format!(
                "must evaluate to Object, but got {}",
                value.type_name()
            ));
        }
        Encoder::new().encode(&value, Some(OBJECT), MAX_DEPTH)
    }

    /// Evaluates an expression that gives a list of `JSONPatch`.
    pub(crate) fn json_patch(&mut self, program: &'a Program) -> Result<Value> {
        let wrong_type = || fail("must evaluate to a list of JSONPatch");
        let Val::List(list) = self.run(program)? else {
            return wrong_type();
        };
        let mut encoder = Encoder::new();
        let mut operations = Vec::new();
        for item in list.to_vec(&mut encoder.meter)? {
            let Val::Map(fields @ Map::Built(_, Some(JSON_PATCH))) = &item else {
                return wrong_type();
            };
            let mut operation = serde_json::Map::new();
            for name in ["op", "path", "from", "value"] {
                if let Some(value) = fields.named(name, &mut encoder.meter)? {
                    operation.insert(
                        name.into(),
                        encoder.encode(&value, struct_name(&value), MAX_DEPTH)?,
                    );
                }
            }
            operations.push(Value::Object(operation));
        }
        Ok(Value::Array(operations))
    }
}

fn struct_name<'a>(value: &Val<'a>) -> Option<&'a str> {
    if let Val::Map(Map::Built(_, name)) = value {
        *name
    } else {
        None
    }
}

/// A cheap expression can name one large value many times, so encoding has a cost limit of its own.
struct Encoder {
    meter: Meter,
}

impl Encoder {
    fn new() -> Self {
        Self {
            meter: Meter::new(Env::BUDGET),
        }
    }

    /// `expected` is the name that a struct must have in this place, if that is known.
    fn encode(&mut self, value: &Val, expected: Option<&str>, depth_left: usize) -> Result<Value> {
        self.meter.bytes(4)?;
        let Some(depth_left) = depth_left.checked_sub(1) else {
            return fail(format!("the value {}", codec::too_deep(MAX_DEPTH)));
        };
        Ok(match value {
            Val::Null => Value::Null,
            Val::Bool(value) => (*value).into(),
            Val::Int(value) => (*value).into(),
            Val::Uint(value) => (*value).into(),
            Val::Double(value) if value.is_finite() => codec::number(*value),
            Val::String(_) | Val::Timestamp(_) | Val::Duration(_) => {
                library::to_string(value, &mut self.meter)?.into()
            }
            Val::Bytes(bytes) => self
                .meter
                .bytes(bytes.len())
                .map(|()| BASE64_STANDARD.encode(bytes))?
                .into(),
            Val::Optional(Some(inner)) => self.encode(inner, expected, depth_left)?,
            Val::List(list) => {
                let items = (0..list.len()).map(|index| {
                    let item = list.get(index, &mut self.meter)?;
                    self.encode(&item, expected, depth_left)
                });
                items.collect::<Result<_>>()?
            }
            Val::Map(map) => self.encode_map(map, struct_name(value), expected, depth_left)?,
            other => return fail(format!("this {} has no form in JSON", other.type_name())),
        })
    }

    /// A struct is named for the fields that lead to it. The lists and maps on the way add nothing to its name.
    fn encode_map(
        &mut self,
        map: &Map,
        name: Option<&str>,
        expected: Option<&str>,
        depth_left: usize,
    ) -> Result<Value> {
        if let Some((name, expected)) = name
            .zip(expected)
            .filter(|(name, expected)| name != expected)
        {
            return fail(format!(
                "type mismatch: unexpected type name {name:?}, expected {expected:?}, which matches field name path \
                 from root Object type"
            ));
        }
        let mut fields = serde_json::Map::new();
        for key in map.keys() {
            let Val::String(field) = &key else {
                return fail("a map's keys must be strings");
            };
            self.meter.bytes(field.len())?;
            let below = name
                .and(expected)
                .map(|parent| format!("{parent}.{}", &**field));
            let value = map.at(&key, &mut self.meter)?;
            fields.insert(
                (**field).to_owned(),
                self.encode(&value, below.as_deref().or(expected), depth_left)?,
            );
        }
        Ok(Value::Object(fields))
    }
}
