//! What requests need of an object without parsing it again.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use compact_str::CompactString;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;

/// Why a text is not a Kubernetes object. It never quotes the text.
pub(super) type Flaw = Cow<'static, str>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Head {
    pub name: CompactString,
    pub namespace: CompactString,
    pub resource_version: CompactString,
    pub labels: Box<[(CompactString, CompactString)]>,
    pub api_version_at: Span,
    pub metadata_at: Span,
    pub resource_version_at: Span,
    pub uid_at: Span,
}

/// Where the fields of a [`Head`] lie.
#[derive(Default)]
pub(super) struct Layout {
    pub api_version: Span,
    pub metadata: Span,
    pub name: Span,
    pub namespace: Span,
    pub labels: Span,
    pub uid: Span,
    pub resource_version: Span,
}

/// Where a JSON value lies in the text; empty if the field is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Span(pub u32, pub u32);

impl Span {
    pub(super) fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == self.1
    }

    /// Follows a change of length by `growth` in the text that ended at `end`.
    pub(super) fn shift(&mut self, end: u32, growth: i32) {
        for edge in [&mut self.0, &mut self.1]
            .into_iter()
            .filter(|edge| **edge >= end)
        {
            *edge = edge.wrapping_add_signed(growth);
        }
    }
}

/// So that a span, and any change in one, can be counted.
pub(super) const MAX_BYTES: usize = i32::MAX as usize;

impl Head {
    pub(super) fn read(json: &str) -> Result<Self, Flaw> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Top<'a> {
            #[serde(borrow)]
            api_version: Option<&'a RawValue>,
            metadata: &'a RawValue,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata<'a> {
            #[serde(borrow)]
            name: Option<&'a RawValue>,
            namespace: Option<&'a RawValue>,
            labels: Option<&'a RawValue>,
            uid: Option<&'a RawValue>,
            #[serde(default, deserialize_with = "even_null")]
            resource_version: Option<&'a RawValue>,
        }
        fn even_null<'de, D: Deserializer<'de>>(
            from: D,
        ) -> Result<Option<&'de RawValue>, D::Error> {
            Deserialize::deserialize(from).map(Some)
        }

        if json.len() > MAX_BYTES {
            return Err("it is too large".into());
        }
        let top: Top<'_> = serde_json::from_str(json).map_err(malformed)?;
        if !json.trim_start().starts_with('{') || !top.metadata.get().starts_with('{') {
            return Err("it and its metadata must be JSON objects".into());
        }
        let metadata: Metadata<'_> = serde_json::from_str(top.metadata.get()).map_err(malformed)?;
        let span = |value: Option<&RawValue>| {
            value.map_or_else(Span::default, |value| {
                let start = (value.get().as_ptr().addr() - json.as_ptr().addr()) as u32;
                Span(start, start + value.get().len() as u32)
            })
        };
        let layout = Layout {
            api_version: span(top.api_version),
            metadata: span(Some(top.metadata)),
            name: span(metadata.name),
            namespace: span(metadata.namespace),
            labels: span(metadata.labels),
            uid: span(metadata.uid),
            resource_version: span(metadata.resource_version),
        };
        Self::at(&layout, json)
    }

    pub(super) fn at(layout: &Layout, json: &str) -> Result<Self, Flaw> {
        Ok(Self {
            name: text(json, layout.name)?,
            namespace: text(json, layout.namespace)?,
            resource_version: text(json, layout.resource_version)?,
            labels: field::<BTreeMap<_, _>>(json, layout.labels)?
                .into_iter()
                .collect(),
            api_version_at: layout.api_version,
            metadata_at: layout.metadata,
            resource_version_at: layout.resource_version,
            uid_at: layout.uid,
        })
    }
}

fn text(json: &str, at: Span) -> Result<CompactString, Flaw> {
    let unquoted = json[at.range()]
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    unquoted
        .filter(|text| !text.contains('\\'))
        .map_or_else(|| field(json, at), |text| Ok(text.into()))
}

fn field<T: DeserializeOwned + Default>(json: &str, at: Span) -> Result<T, Flaw> {
    match &json[at.range()] {
        "" | "null" => Ok(T::default()),
        value => serde_json::from_str(value).map_err(malformed),
    }
}

fn malformed(error: serde_json::Error) -> Flaw {
    format!("malformed or missing metadata ({:?})", error.classify()).into()
}
