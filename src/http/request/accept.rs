//! Choosing the form of a reply from the Accept header.

use http::{HeaderMap, header};

use super::query::Query;
use crate::{
    base::error::{Error, Result},
    rest::Syntax,
};

/// No client sends more, and each one costs a parse.
const MAX_MEDIA_RANGES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    pub syntax: Syntax,
    pub form: Form,
    pub pretty: bool,
    pub gzip: bool,
}

/// Each `&str` is an apiVersion of `meta.k8s.io`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Object,
    Metadata(&'static str),
    MetadataList(&'static str),
    Table(&'static str, Include),
    /// Aggregated discovery, `v2` or `v2beta1`.
    Discovery(&'static str),
}

/// What a table's rows embed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Include {
    None,
    Metadata,
    Object,
}

impl Include {
    pub(crate) fn of(query: &Query) -> Result<Self> {
        match query.text("includeObject") {
            None | Some("Metadata") => Ok(Self::Metadata),
            Some("None") => Ok(Self::None),
            Some("Object") => Ok(Self::Object),
            Some(other) => Err(Error::bad_request(format!(
                "includeObject must be Metadata, Object or None, not {other:?}"
            ))),
        }
    }
}

impl Format {
    pub(crate) const JSON: Self = Self {
        syntax: Syntax::Json,
        form: Form::Object,
        pretty: false,
        gzip: false,
    };

    /// The client's favourite among the formats that `offered` accepts.
    pub(crate) fn negotiate(
        headers: &HeaderMap,
        query: &Query,
        offered: impl Fn(Syntax, Form) -> bool,
    ) -> Result<Self> {
        let text = |name| {
            headers
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        let Some((syntax, mut form)) = choose(text(header::ACCEPT), offered) else {
            let message =
                "only the following media types are accepted: application/json, application/yaml";
            return Err(Error::new(406, "NotAcceptable", message));
        };
        if let Form::Table(_, include) = &mut form {
            *include = Include::of(query)?;
        }
        let pretty = matches!(
            query.get("pretty"),
            Some("1" | "t" | "T" | "true" | "True" | "TRUE")
        );
        let gzip = text(header::ACCEPT_ENCODING)
            .split(',')
            .any(|coding| coding.trim() == "gzip");
        Ok(Self {
            syntax,
            form,
            pretty,
            gzip,
        })
    }

    pub(crate) fn content_type(self) -> &'static str {
        match self.syntax {
            Syntax::Json => "application/json",
            Syntax::Yaml => "application/yaml",
        }
    }
}

pub(crate) fn choose(
    accept: &str,
    offered: impl Fn(Syntax, Form) -> bool,
) -> Option<(Syntax, Form)> {
    let accept = if accept.trim().is_empty() {
        "*/*"
    } else {
        accept
    };
    let ranges = accept
        .split(',')
        .take(MAX_MEDIA_RANGES)
        .filter_map(MediaRange::parse);
    let best = ranges
        .filter(|range| offered(range.syntax, range.form))
        .reduce(|best, next| {
            // The first of equals wins, and a named type beats a wildcard.
            if (next.quality, next.named) > (best.quality, best.named) {
                next
            } else {
                best
            }
        });
    best.map(|range| (range.syntax, range.form))
}

struct MediaRange {
    syntax: Syntax,
    form: Form,
    quality: f32,
    named: bool,
}

impl MediaRange {
    /// `None` for anything that is not served, such as protobuf and CBOR.
    fn parse(range: &str) -> Option<Self> {
        let mut parts = range.split(';').map(str::trim);
        let (syntax, named) = match parts.next()? {
            "application/json" => (Syntax::Json, true),
            "application/yaml" => (Syntax::Yaml, true),
            "*/*" | "*" | "application/*" => (Syntax::Json, false),
            _ => return None,
        };
        let (mut kind, mut group, mut version, mut quality) = ("", "", "", 1.0);
        for (key, value) in parts.filter_map(|parameter| parameter.split_once('=')) {
            match (key.trim(), value.trim()) {
                ("as", value) => kind = value,
                ("g", value) => group = value,
                ("v", value) => version = value,
                ("q", value) => {
                    quality = value
                        .parse()
                        .ok()
                        .filter(|q: &f32| q.is_finite())
                        .unwrap_or(0.0)
                }
                _ => {}
            }
        }
        let meta = match (group, version) {
            ("meta.k8s.io", "v1") => Some("meta.k8s.io/v1"),
            ("meta.k8s.io", "v1beta1") => Some("meta.k8s.io/v1beta1"),
            _ => None,
        };
        let form = match (kind, group, version) {
            ("", "", "") => Form::Object,
            ("Table", ..) => Form::Table(meta?, Include::Metadata),
            ("PartialObjectMetadata", ..) => Form::Metadata(meta?),
            ("PartialObjectMetadataList", ..) => Form::MetadataList(meta?),
            ("APIGroupDiscoveryList", "apidiscovery.k8s.io", "v2") => Form::Discovery("v2"),
            ("APIGroupDiscoveryList", "apidiscovery.k8s.io", "v2beta1") => {
                Form::Discovery("v2beta1")
            }
            _ => return None,
        };
        Some(Self {
            syntax,
            form,
            quality,
            named,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

    #[test]
    fn the_best_that_is_served_wins() {
        let table = Some((
            Syntax::Json,
            Form::Table("meta.k8s.io/v1", Include::Metadata),
        ));
        let (json, yaml) = (
            Some((Syntax::Json, Form::Object)),
            Some((Syntax::Yaml, Form::Object)),
        );
        for (accept, expected) in [
            ("", json),
            (
                "application/vnd.kubernetes.protobuf, application/cbor, */*",
                json,
            ),
            ("*/*, application/yaml", yaml),
            ("application/json;q=0.5, application/yaml", yaml),
            (&format!("{TABLE},application/json"), table),
            ("application/json;as=Table;v=v9;g=meta.k8s.io", None),
            ("text/html", None),
        ] {
            assert_eq!(choose(accept, |_, _| true), expected, "{accept}");
        }
    }

    #[test]
    fn only_what_is_offered_is_chosen_and_a_fallback_always_works() {
        let pieces = [
            TABLE,
            "application/yaml",
            "*/*",
            "text/html",
            ",",
            ";",
            "=",
            "q=",
            "NaN",
            "0.5",
            " ",
            "as=",
            "é",
        ];
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..10_000 {
            let accept: String = (0..random.usize(..10))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let plain_json = |syntax, form| (syntax, form) == (Syntax::Json, Form::Object);
            assert_eq!(
                choose(&format!("{accept},application/json"), plain_json),
                Some((Syntax::Json, Form::Object))
            );
        }
    }
}
