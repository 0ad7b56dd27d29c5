//! The bodies of an action. Clients expect objects, so `()` travels as `{}`.

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    base::error::{Error, Result},
    describe::openapi::schema_of,
};

pub(super) fn decode<T: DeserializeOwned + JsonSchema>(body: Value) -> Result<T> {
    let body = if is_unit::<T>() && body == json!({}) {
        Value::Null
    } else {
        body
    };
    serde_path_to_error::deserialize(body)
        .map_err(|error| Error::bad_request(format!("bad request body: {error}")))
}

pub(super) fn encode<T: Serialize + JsonSchema>(response: T) -> Result<Value> {
    if is_unit::<T>() {
        Ok(json!({}))
    } else {
        serde_json::to_value(response).map_err(Error::internal)
    }
}

pub(super) fn schema<T: JsonSchema>() -> Value {
    if is_unit::<T>() {
        json!({"type": "object"})
    } else {
        schema_of::<T>()
    }
}

pub(super) fn is_unit<T: JsonSchema>() -> bool {
    T::schema_id() == <()>::schema_id()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn unit_is_an_empty_object() {
        decode::<()>(json!({})).unwrap();
        assert_eq!(
            decode::<()>(json!({"force": true})).unwrap_err().code(),
            400
        );
        assert_eq!(
            (encode(()).unwrap(), schema::<()>()),
            (json!({}), json!({"type": "object"}))
        );
    }

    #[test]
    fn a_refusal_names_the_field() {
        let error = decode::<BTreeMap<String, u8>>(json!({"count": "many"})).unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("bad request body: count: invalid type"),
            "{error}"
        );
    }
}
