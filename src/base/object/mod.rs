//! An object as JSON, encoded once and shared by every reader.

mod conforming;
mod head;
mod write;

use std::{
    any::Any,
    borrow::Cow,
    fmt,
    sync::{
        Arc, LazyLock, Mutex, OnceLock,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
};

use aws_lc_rs::digest::{Context, SHA256};
use memchr::memmem::Finder;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use self::head::{Flaw, Head, Layout, Span};
use crate::base::{
    blocking,
    error::{Error, Result},
};

/// A type that a [`Store`](crate::Store) can hold: a `CustomResource`, a `DynamicObject`, an
/// [`Encoded`], or anything else that serializes to a Kubernetes object. It is never implemented by hand.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be served as a Kubernetes object",
    note = "it must be `Serialize + DeserializeOwned + Send + Sync + 'static`",
    note = "`#[derive(CustomResource)]` on `NoteSpec` makes such a type, called `Note`"
)]
pub trait Object: Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Object for T {}

/// An object of any kind, held as JSON. Clones share the bytes.
///
/// A `Store<Encoded>` is the fastest kind: what it returns is sent without being encoded again.
///
/// ```
/// use kube_delegate::Encoded;
///
/// let object = Encoded::new(&serde_json::json!({"metadata": {"name": "a", "labels": {"tier": "gold"}}}))?;
/// assert_eq!((object.name(), object.label("tier")), ("a", Some("gold")));
/// assert_eq!(object.with_resource_version("7").resource_version(), Some("7"));
/// # Ok::<(), kube_delegate::Error>(())
/// ```
#[derive(Clone)]
pub struct Encoded(Arc<Inner>);

struct Inner {
    json: Box<str>,
    head: Head,
    /// The `schema` of a [`View`], or zero.
    conforms_to: AtomicU64,
    /// What it becomes under a schema that it does not conform to. Unlike parking_lot's, this lock is `RefUnwindSafe`.
    conforming: Mutex<Option<Encoded>>,
    /// A copy with a resourceVersion, if it has none itself.
    versioned: OnceLock<Encoded>,
    /// Who wrote this state, in the built-in storage's own form, if that keeps history.
    author: OnceLock<Box<str>>,
    memos: [OnceLock<(View, Box<[u8]>)>; 2],
}

/// One served version of one resource. What is derived from an object holds for one view only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct View {
    id: u32,
    /// The same in every process for the same schema, so that a database can keep it with an object.
    schema: u64,
}

impl View {
    /// A view unlike any other. `schema` is all that decides how its objects are pruned and defaulted.
    pub(crate) fn new(schema: &[&str]) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        Self {
            id: NEXT.fetch_add(1, Relaxed),
            schema: lasting_hash(schema),
        }
    }

    /// Another view of the same schema.
    pub(crate) fn sibling(self) -> Self {
        Self {
            schema: self.schema,
            ..Self::new(&[])
        }
    }
}

/// A hash that is stored in databases, and so must stay the same in every release.
pub(crate) fn lasting_hash(parts: &[&str]) -> u64 {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(part.as_bytes());
        // UTF-8 never has this byte.
        hash.update(&[0xFF]);
    }
    hash.finish().as_ref()[..8]
        .iter()
        .fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Something derived from an object that is worth keeping with it.
#[derive(Clone, Copy)]
pub(crate) enum Memo {
    TableCells,
    SelectableFields,
}

impl Encoded {
    /// Encodes an object. It must have `metadata`.
    pub fn new(object: &(impl Serialize + ?Sized)) -> Result<Self> {
        write::with_json(object, Self::from_written).map_err(Error::internal)?
    }

    fn from_written(json: &[u8], layout: Option<Layout>) -> Result<Self> {
        // serde_json gives this key a meaning of its own, so such an object could never be read back, or deleted.
        static RESERVED_KEY: LazyLock<Finder<'_>> =
            LazyLock::new(|| Finder::new(r#""$serde_json::private::RawValue":"#));
        if RESERVED_KEY.find(json).is_some() {
            return Err(Error::bad_request(
                "the field name $serde_json::private::RawValue is reserved",
            ));
        }
        let json = std::str::from_utf8(json).map_err(Error::internal)?;
        let Some(layout) = layout else {
            return Self::from_json(json);
        };
        Ok(Self::assemble(
            json.into(),
            Head::at(&layout, json).map_err(not_an_object)?,
            0,
        ))
    }

    /// Takes JSON text as it is. It must be an object with `metadata`.
    pub fn from_json(json: &str) -> Result<Self> {
        // A watch sends one event a line. In valid JSON a newline is only ever white space.
        let has_lines = memchr::memchr(b'\n', json.as_bytes()).is_some();
        let json: Box<str> = if has_lines {
            json.replace('\n', " ").into()
        } else {
            json.into()
        };
        let head = Head::read(&json).map_err(not_an_object)?;
        Ok(Self::assemble(json, head, 0))
    }

    fn assemble(json: Box<str>, head: Head, conforms_to: u64) -> Self {
        Self(Arc::new(Inner {
            json,
            head,
            conforms_to: conforms_to.into(),
            conforming: Mutex::default(),
            versioned: OnceLock::new(),
            author: OnceLock::new(),
            memos: Default::default(),
        }))
    }

    /// Parses the object as a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        self.try_decode().map_err(|error| {
            // serde's message may quote the content, which must not reach a log.
            let (name, wanted) = (self.name(), std::any::type_name::<T>());
            Error::internal(format!(
                "{name:?} does not fit {wanted}, at byte {}",
                error.column()
            ))
        })
    }

    pub(crate) fn try_decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        blocking::if_large(self.json().len(), || serde_json::from_str(self.json()))
    }

    /// The JSON text, on one line.
    pub fn json(&self) -> &str {
        &self.0.json
    }

    /// `metadata.name`, or the empty string.
    pub fn name(&self) -> &str {
        &self.0.head.name
    }

    /// `metadata.namespace`.
    pub fn namespace(&self) -> Option<&str> {
        non_empty(&self.0.head.namespace)
    }

    /// `metadata.resourceVersion`.
    pub fn resource_version(&self) -> Option<&str> {
        non_empty(&self.0.head.resource_version)
    }

    /// `metadata.uid`.
    pub fn uid(&self) -> Option<&str> {
        non_empty(self.text_at(self.0.head.uid_at))
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        let labels = &self.0.head.labels;
        labels
            .binary_search_by(|(other, _)| other.as_str().cmp(key))
            .ok()
            .map(|at| labels[at].1.as_str())
    }

    /// Every label, ordered by key.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .head
            .labels
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// A copy at another resourceVersion, made without parsing.
    #[must_use]
    pub fn with_resource_version(&self, version: &str) -> Self {
        let (mut head, quoted) = (self.0.head.clone(), quote(version));
        head.resource_version = version.into();
        let json = if head.resource_version_at.is_empty() {
            const KEY: &str = "\"resourceVersion\":";
            let bare = self.metadata_json()[1..].trim_start().starts_with('}');
            // Just inside the brace, so that no other field's span begins here.
            let brace = Span(head.metadata_at.0, head.metadata_at.0 + 1);
            let json = self.splice(
                &mut head,
                brace,
                &["{", KEY, &quoted, if bare { "" } else { "," }].concat(),
            );
            let start = brace.1 + KEY.len() as u32;
            head.resource_version_at = Span(start, start + quoted.len() as u32);
            json
        } else {
            let at = head.resource_version_at;
            self.splice(&mut head, at, &quoted)
        };
        Self::assemble(json, head, self.0.conforms_to.load(Relaxed))
    }

    /// Itself if it has a resourceVersion, and otherwise a copy at one that `make_up` is asked for once.
    pub(crate) fn or_at_version(self, make_up: fn(&Self) -> String) -> Self {
        if self.resource_version().is_some() {
            return self;
        }
        let at_version = || {
            self.0
                .versioned
                .get_or_init(|| self.with_resource_version(&make_up(&self)))
        };
        self.0
            .versioned
            .get()
            .unwrap_or_else(|| blocking::if_large(self.json().len(), at_version))
            .clone()
    }

    /// A copy under another apiVersion, made without parsing. `None` if the object has no apiVersion.
    pub(crate) fn with_api_version(&self, api_version: &str) -> Option<Self> {
        let mut head = self.0.head.clone();
        let at = head.api_version_at;
        (!at.is_empty())
            .then(|| Self::assemble(self.splice(&mut head, at, &quote(api_version)), head, 0))
    }

    fn splice(&self, head: &mut Head, at: Span, text: &str) -> Box<str> {
        let growth = text.len() as i32 - at.range().len() as i32;
        for span in [
            &mut head.api_version_at,
            &mut head.metadata_at,
            &mut head.resource_version_at,
            &mut head.uid_at,
        ] {
            span.shift(at.1, growth);
        }
        [
            &self.json()[..at.range().start],
            text,
            &self.json()[at.range().end..],
        ]
        .concat()
        .into()
    }

    pub(crate) fn api_version(&self) -> &str {
        self.text_at(self.0.head.api_version_at)
    }

    pub(crate) fn key(&self) -> String {
        key_of(self.namespace(), self.name())
    }

    pub(crate) fn author(&self) -> Option<&str> {
        self.0.author.get().map(Box::as_ref)
    }

    /// For an object that has just been made. No copy of it has the author.
    pub(crate) fn set_author(&self, author: Box<str>) {
        self.0.author.get_or_init(|| author);
    }

    /// The JSON of `metadata` alone.
    pub(crate) fn metadata_json(&self) -> &str {
        &self.json()[self.0.head.metadata_at.range()]
    }

    /// The text before the metadata, and after it.
    pub(crate) fn outside_metadata(&self) -> (&str, &str) {
        let metadata = self.0.head.metadata_at.range();
        (&self.json()[..metadata.start], &self.json()[metadata.end..])
    }

    fn text_at(&self, span: Span) -> &str {
        self.json()[span.range()].trim_matches('"')
    }

    /// What `derive` gives, computed once for the first view that asks.
    pub(crate) fn memo(
        &self,
        memo: Memo,
        view: View,
        derive: impl Fn() -> Vec<u8>,
    ) -> Cow<'_, [u8]> {
        let slot = &self.0.memos[memo as usize];
        let length = self.json().len();
        // Waiting for another thread's `derive` takes as long as running it.
        match slot.get().unwrap_or_else(|| {
            blocking::if_large(length, || slot.get_or_init(|| (view, derive().into())))
        }) {
            (owner, bytes) if *owner == view => Cow::Borrowed(bytes),
            _ => Cow::Owned(blocking::if_large(length, derive)),
        }
    }

    /// Encodes `object`, unless it is an `Encoded` already.
    pub(crate) fn from_object<T: Object>(object: T) -> Result<Self> {
        cast(object).or_else(|object| Self::new(&object))
    }

    /// Decodes to a `T`, unless that is `Encoded` itself.
    pub(crate) fn into_object<T: Object>(self) -> Result<T> {
        cast(self).or_else(|encoded: Self| encoded.decode())
    }
}

/// `value` as a `B`, if that is what it is.
pub(crate) fn cast<A: 'static, B: 'static>(value: A) -> Result<B, A> {
    let mut slot = Some(value);
    match (&mut slot as &mut dyn Any)
        .downcast_mut::<Option<B>>()
        .and_then(Option::take)
    {
        Some(same) => Ok(same),
        None => Err(slot.expect("only a successful downcast empties the slot")),
    }
}

fn not_an_object(flaw: Flaw) -> Error {
    Error::internal(format!("not a Kubernetes object: {flaw}"))
}

pub(crate) fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

/// `text` as a JSON string.
pub(crate) fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("any text can be JSON")
}

impl AsRef<[u8]> for Encoded {
    fn as_ref(&self) -> &[u8] {
        self.json().as_bytes()
    }
}

/// Shows which object this is, never its content.
impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoded")
            .field("namespace", &self.namespace())
            .field("name", &self.name())
            .field("resource_version", &self.resource_version())
            .finish_non_exhaustive()
    }
}

impl Serialize for Encoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.try_decode::<serde_json::Value>()
            .map_err(serde::ser::Error::custom)?
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Encoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&serde_json::Value::deserialize(deserializer)?)
            .map_err(|error| serde::de::Error::custom(error.hidden_cause().unwrap_or_default()))
    }
}

/// `namespace/name`, or `name` at cluster scope: the order of a list.
pub(crate) fn key_of(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(
        || name.to_owned(),
        |namespace| [namespace, "/", name].concat(),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn splicing_matches_editing() {
        let shapes = [
            r#"{"apiVersion":"a/v1","metadata":{}}"#,
            r#"{"metadata":{ },"apiVersion":"a/v1"}"#,
            "{\"apiVersion\":\"a/v1\",\n\"metadata\":{\"uid\":\"u\",\"resourceVersion\":null,\"name\":\"n\"}}",
            r#"{"spec":{"metadata":1},"metadata":{"resourceVersion":"123","uid":"u"},"apiVersion":"a/v1"}"#,
            r#"{"apiVersion":"a/v1","metadata":{"uid":"u","labels":{"b":"2","a":"1"}},"z":"é"}"#,
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for shape in shapes {
            let mut object = Encoded::from_json(shape).unwrap();
            let mut expected: Value = serde_json::from_str(shape).unwrap();
            for _ in 0..50 {
                let text = "9".repeat(random.usize(1..30));
                if random.bool() {
                    object = object.with_resource_version(&text);
                    expected["metadata"]["resourceVersion"] = json!(text);
                } else {
                    object = object.with_api_version(&text).unwrap();
                    expected["apiVersion"] = json!(text);
                }
                assert_eq!(object.decode::<Value>().unwrap(), expected);
                assert_eq!(
                    serde_json::from_str::<Value>(object.metadata_json()).unwrap(),
                    expected["metadata"]
                );
                assert_eq!(object.api_version(), expected["apiVersion"]);
                assert_eq!(object.uid(), expected["metadata"]["uid"].as_str());
                assert_eq!(
                    object.resource_version(),
                    expected["metadata"]["resourceVersion"].as_str()
                );
                assert!(!object.json().contains('\n'));
            }
        }
    }

    #[test]
    fn what_could_not_be_decoded_is_not_encoded() {
        const KEY: &str = "$serde_json::private::RawValue";
        assert_eq!(
            Encoded::new(&json!({"metadata": {}, "spec": {KEY: "x"}}))
                .unwrap_err()
                .code(),
            400
        );
        assert!(
            Encoded::new(&json!({"metadata": {}, "spec": json!({KEY: "x"}).to_string()})).is_ok()
        );
    }

    #[test]
    fn only_objects_with_metadata_are_taken() {
        for json in [
            "",
            "[]",
            r#"["v1",{}]"#,
            "{}",
            r#"{"metadata":[]}"#,
            r#"{"metadata":{"labels":{"a":1}}}"#,
        ] {
            assert!(Encoded::from_json(json).is_err(), "{json}");
        }
    }
}
