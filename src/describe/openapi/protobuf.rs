//! The definitions of the OpenAPI v2 document as protobuf, which is the only form in which kubectl reads them.
//!
//! kubectl checks the items of a `List` against these before it sends any, so `kubectl get -o yaml | kubectl apply`
//! needs them where no kube-apiserver is in front. It looks at the structure of a schema, so only that is written:
//! paths and limits on values are in the JSON document alone.
//!
//! The field numbers are those of
//! <https://github.com/kubernetes/kubernetes/blob/master/vendor/github.com/google/gnostic-models/openapiv2/OpenAPIv2.proto>.

use serde_json::Value;

pub(super) const MEDIA_TYPE: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
/// kubectl asks by this name, and cannot parse it in a reply.
const OLDER_MEDIA_TYPE: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";

pub(super) fn is_preferred(accept: &str) -> bool {
    accept
        .split(',')
        .next()
        .is_some_and(|first| matches!(first.trim(), MEDIA_TYPE | OLDER_MEDIA_TYPE))
}

/// An encoded message. Every field that we write is a string or a message, and those are written alike.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn of(number: usize, value: impl AsRef<[u8]>) -> Self {
        Self::default().with(number, value)
    }

    /// See <https://protobuf.dev/programming-guides/encoding/#length-types>.
    fn with(mut self, number: usize, value: impl AsRef<[u8]>) -> Self {
        const LENGTH_DELIMITED: usize = 2;
        self.push_varint(number << 3 | LENGTH_DELIMITED);
        self.push_varint(value.as_ref().len());
        self.0.extend_from_slice(value.as_ref());
        self
    }

    fn with_each(self, number: usize, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values
            .into_iter()
            .fold(self, |message, value| message.with(number, value))
    }

    fn push_varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A `Document`.
pub(super) fn document(json: &Value) -> Vec<u8> {
    let info = &json["info"];
    let info = Message::default()
        .with_each(1, info["title"].as_str())
        .with_each(2, info["version"].as_str());
    let no_paths = Message::default();
    Message::of(1, "2.0")
        .with(2, info)
        .with(8, no_paths)
        .with(9, named_schemas(&json["definitions"]))
        .0
}

/// `Definitions` or `Properties`, which are lists of `NamedSchema`.
fn named_schemas(schemas: &Value) -> Message {
    let schemas = schemas.as_object().into_iter().flatten();
    Message::default().with_each(
        1,
        schemas.map(|(name, value)| Message::of(1, name).with(2, schema(value))),
    )
}

/// A `Schema`.
fn schema(json: &Value) -> Message {
    let keywords = json.as_object().into_iter().flatten();
    keywords.fold(Message::default(), |message, (keyword, value)| {
        match (keyword.as_str(), value) {
            ("$ref", Value::String(text)) => message.with(1, text),
            ("format", Value::String(text)) => message.with(2, text),
            ("description", Value::String(text)) => message.with(4, text),
            ("required", Value::Array(names)) => {
                message.with_each(19, names.iter().filter_map(Value::as_str))
            }
            ("additionalProperties", Value::Object(_)) => {
                message.with(21, Message::of(1, schema(value)))
            }
            ("type", Value::String(name)) => message.with(22, Message::of(1, name)),
            ("items", _) => message.with(23, Message::of(1, schema(value))),
            ("properties", _) => message.with(25, named_schemas(value)),
            // An extension's value is YAML text, and JSON is YAML.
            _ if keyword.starts_with("x-") => message.with(
                31,
                Message::of(1, keyword).with(2, Message::of(2, value.to_string())),
            ),
            _ => message,
        }
    })
}
