//! What a request asks for, in the terms in which it is authorized.

use http::Method;
use percent_encoding::percent_decode_str;

use super::query::Query;
use crate::{
    api::{auth::Attributes, store::Verb},
    base::{
        error::{Error, Result},
        names,
    },
};

pub(crate) struct RequestInfo {
    pub attributes: Attributes,
    /// `None` for a non-resource request, and for a method that no resource has.
    pub verb: Option<Verb>,
    /// What follows a subresource, decoded. It is empty or starts with a slash.
    pub trailing_path: String,
    /// What is wrong with the request. The caller is told only once authorized.
    pub fault: Option<Error>,
}

impl RequestInfo {
    pub(crate) fn parse(method: &Method, path: &str, query: &Query) -> Self {
        let path = percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<&str> = path.trim_matches('/').splitn(10, '/').collect();
        let (group, version, rest) = match segments.as_slice() {
            ["apis", group, version, rest @ ..] if !rest.is_empty() => (*group, *version, rest),
            ["api", version, rest @ ..] if !rest.is_empty() => ("", *version, rest),
            _ => return Self::non_resource(method, &path, None),
        };
        let (watching, rest) = match rest {
            ["watch", rest @ ..] if !rest.is_empty() => (true, rest),
            _ => (false, rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let (rest, trailing) = rest.split_at(rest.len().min(3));
        // Only the namespace may be empty. Python's client asks for all namespaces in that way.
        if version.is_empty() || rest.contains(&"") || group.is_empty() && segments[0] == "apis" {
            return Self::non_resource(method, &path, Some(no_such_path()));
        }
        let part = |n: usize| rest.get(n).copied().unwrap_or_default();
        let verb = verb(method, watching, rest.len() > 1, query);
        let mut attributes = Attributes {
            version: version.into(),
            namespace: namespace.into(),
            name: part(1).into(),
            subresource: part(2).into(),
            ..Attributes::new(verb.map_or("", Verb::as_str), group, part(0))
        };
        let fault = if let Some(why) = [namespace, part(1)]
            .into_iter()
            .flat_map(names::path_segment)
            .next()
        {
            Some(Error::bad_request(format!("Name parameter invalid: {why}")))
        } else {
            let selects = matches!(
                verb,
                Some(Verb::List | Verb::Watch | Verb::DeleteCollection)
            );
            selects
                .then(|| add_selectors(&mut attributes, query).err())
                .flatten()
        };
        let trailing_path = if rest.len() == 3 {
            after(&path, segments.len() - trailing.len())
        } else {
            ""
        };
        Self {
            attributes,
            verb,
            trailing_path: trailing_path.into(),
            fault,
        }
    }

    fn non_resource(method: &Method, path: &str, fault: Option<Error>) -> Self {
        Self {
            attributes: Attributes::non_resource(&method.as_str().to_ascii_lowercase(), path),
            verb: None,
            trailing_path: String::new(),
            fault,
        }
    }

    pub(crate) fn is_mutating(&self) -> bool {
        self.verb
            .is_some_and(|verb| !matches!(verb, Verb::Get | Verb::List | Verb::Watch))
    }
}

/// What is left of `path` after that many segments.
fn after(path: &str, segments: usize) -> &str {
    let path = path.trim_start_matches('/');
    path.match_indices('/')
        .nth(segments - 1)
        .map_or("", |(start, _)| &path[start..])
}

fn verb(method: &Method, watching: bool, named: bool, query: &Query) -> Option<Verb> {
    Some(match *method {
        Method::GET | Method::HEAD if watching || !named && query.flag("watch") == Some(true) => {
            Verb::Watch
        }
        _ if watching => return None,
        Method::GET | Method::HEAD if named => Verb::Get,
        Method::GET | Method::HEAD => Verb::List,
        Method::POST => Verb::Create,
        Method::PUT => Verb::Update,
        Method::PATCH => Verb::Patch,
        Method::DELETE if named => Verb::Delete,
        Method::DELETE => Verb::DeleteCollection,
        _ => return None,
    })
}

/// A list or watch of one name is authorized as that name, so the two must never disagree.
fn add_selectors(attributes: &mut Attributes, query: &Query) -> Result<()> {
    if let Some(text) = query.text("fieldSelector") {
        attributes.field_selector = text.parse()?;
    }
    let selected = attributes.field_selector.required_value("metadata.name");
    if attributes.name.is_empty() {
        let named = selected.filter(|name| {
            attributes.verb != "deletecollection" && names::path_segment(name).is_empty()
        });
        attributes.name = named.unwrap_or_default().into();
    } else if selected != Some(&attributes.name) {
        if !attributes.field_selector.is_empty() {
            return Err(Error::bad_request(
                "fieldSelector metadata.name doesn't match requested name",
            ));
        }
        attributes
            .field_selector
            .require("metadata.name", &attributes.name);
    }
    if let Some(text) = query.text("labelSelector") {
        attributes.label_selector = text.parse()?;
    }
    Ok(())
}

pub(crate) fn no_such_path() -> Error {
    Error::new(
        404,
        "NotFound",
        "the server could not find the requested resource",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(method: &str, uri: &str) -> RequestInfo {
        let uri: http::Uri = uri.parse().unwrap();
        RequestInfo::parse(&method.parse().unwrap(), uri.path(), &Query::new(&uri))
    }

    #[test]
    fn requests_are_named_as_rbac_names_them() {
        for (request, expected) in [
            ("GET /apis/g/v/things", "list  things  "),
            (
                "GET /apis/g/v/namespaces/n/things?watch=1",
                "watch n things  ",
            ),
            (
                "GET /apis/g/v/things?watch=False&fieldSelector=metadata.name%3Da",
                "list  things a ",
            ),
            ("GET /apis/g/v/namespaces//things", "list  things  "),
            ("GET /apis/g/v/things/a?watch=true", "get  things a "),
            (
                "GET /apis/g/v/watch/namespaces/n/things/a",
                "watch n things a ",
            ),
            (
                "PUT /apis/g/v/namespaces/n/things/a%2Fstatus",
                "update n things a status",
            ),
            (
                "DELETE /apis/g/v/things?fieldSelector=metadata.name%3Da",
                "deletecollection  things  ",
            ),
            ("DELETE /apis/g/v/watch/things/a", "  things a "),
        ] {
            let (method, uri) = request.split_once(' ').unwrap();
            let RequestInfo {
                attributes: a,
                fault: None,
                ..
            } = parse(method, uri)
            else {
                panic!("{request}")
            };
            assert_eq!(
                [
                    a.verb(),
                    a.namespace(),
                    a.resource(),
                    a.name(),
                    a.subresource()
                ]
                .join(" "),
                expected
            );
        }
        assert_eq!(
            parse("GET", "/apis/g/v").attributes,
            Attributes::non_resource("get", "/apis/g/v")
        );
    }

    #[test]
    fn a_name_that_is_authorized_is_always_enforced() {
        let segments = [
            "watch",
            "namespaces",
            "things",
            "a",
            "b",
            "",
            "..",
            "%2F",
            "%25",
            "%ff",
        ];
        let queries = [
            "",
            "watch",
            "fieldSelector=metadata.name=a",
            "fieldSelector=metadata.name!=a",
            "labelSelector=!",
        ];
        let (mut random, mut named) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..20_000 {
            let path: Vec<_> = (0..random.usize(..7))
                .map(|_| segments[random.usize(..segments.len())])
                .collect();
            let uri = format!(
                "/apis/g/v/{}?{}",
                path.join("/"),
                queries[random.usize(..queries.len())]
            );
            let RequestInfo {
                attributes,
                verb,
                fault,
                ..
            } = parse("GET", &uri);
            if fault.is_none()
                && matches!(verb, Some(Verb::List | Verb::Watch))
                && !attributes.name().is_empty()
            {
                assert_eq!(
                    attributes.field_selector().required_value("metadata.name"),
                    Some(attributes.name()),
                    "{uri}"
                );
                named += 1;
            }
        }
        assert!(named > 100);
    }
}
