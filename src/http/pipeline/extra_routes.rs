//! The program's own paths.

use crate::{
    api::{
        auth::Attributes,
        definition::Definition,
        route::{
            group_path::{ANY_NAMESPACE, GroupPath},
            handler::RouteHandler,
            path,
        },
    },
    base::error::ServerError,
};

/// The server's own, with all that is below them.
const RESERVED: [&str; 9] = [
    "/api",
    "/apis",
    "/debug/loglevel",
    "/healthz",
    "/livez",
    "/metrics",
    "/openapi",
    "/readyz",
    "/version",
];

pub(crate) struct ExtraRoutes(Vec<RouteHandler<()>>);

/// A request's path, split after the name of a route.
pub(crate) struct ExtraPath {
    pub name: String,
    pub trailing_path: String,
}

impl ExtraRoutes {
    pub(crate) fn new(
        handlers: Vec<RouteHandler<()>>,
        served: &[&Definition],
    ) -> Result<Self, ServerError> {
        for (n, handler) in handlers.iter().enumerate() {
            let checked = check_path(handler, served).and_then(|()| handler.check(&handlers[..n]));
            checked.map_err(|why| {
                ServerError::new(format!("cannot serve {:?}: {why}", handler.route.name))
            })?;
        }
        Ok(Self(handlers))
    }

    /// The longest name wins. The path is made from what was authorized, so the two cannot disagree.
    pub(crate) fn find(&self, asked: &Attributes) -> Option<ExtraPath> {
        if self.0.is_empty() {
            return None;
        }
        let path = match asked.path() {
            Some(path) => path.to_owned(),
            None if asked.name().is_empty() => {
                let (group, version, name) = (asked.group(), asked.version(), asked.resource());
                match asked.namespace() {
                    "" => format!("/apis/{group}/{version}/{name}"),
                    _ => format!("/apis/{group}/{version}/namespaces/{ANY_NAMESPACE}/{name}"),
                }
            }
            None => return None,
        };
        let matches = self
            .0
            .iter()
            .map(|handler| &handler.route)
            .filter_map(|route| {
                let rest = below(&route.name, &path)
                    .filter(|rest| route.has_trailing_path || matches!(*rest, "" | "/"))?;
                Some(ExtraPath {
                    name: route.name.clone(),
                    trailing_path: rest.into(),
                })
            });
        matches.max_by_key(|found| found.name.len())
    }

    pub(crate) fn named<'a>(
        &'a self,
        name: &'a str,
    ) -> impl Iterator<Item = &'a RouteHandler<()>> + Clone {
        self.0
            .iter()
            .filter(move |handler| handler.route.name == name)
    }
}

/// What `path` has after `base`, if it is that or below it.
fn below<'a>(base: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(base)
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn check_path(handler: &RouteHandler<()>, served: &[&Definition]) -> Result<(), String> {
    let route = &handler.route;
    let in_group = GroupPath::parse(&route.name);
    let plain = match &in_group {
        Some(path) if path.is_namespaced => route.name.replacen(ANY_NAMESPACE, "default", 1),
        _ => route.name.clone(),
    };
    let mut segments = plain.strip_prefix('/').unwrap_or_default().split('/');
    if segments.any(str::is_empty)
        || plain.contains(['?', '#', '%', '{', '*'])
        || path::check(&plain).is_err()
    {
        return Err(
            "it must be a plain path, such as /queue or /apis/GROUP/VERSION/namespaces/{namespace}/NAME; for what is below it, use with_trailing_path"
                .into(),
        );
    }
    if let Some(GroupPath {
        group,
        version,
        name,
        ..
    }) = in_group
    {
        let has_the_path = |it: &&Definition| {
            it.group == group && it.plural == name && it.served().any(|v| v.name == version)
        };
        if route.has_trailing_path {
            return Err("a path in an API group cannot have a trailing path".into());
        }
        if served.iter().any(has_the_path) {
            return Err("a resource has that path".into());
        }
        return Ok(());
    }
    let overlaps =
        |own: &&str| below(own, &route.name).is_some() || below(&route.name, own).is_some();
    RESERVED
        .into_iter()
        .find(overlaps)
        .map_or(Ok(()), |own| Err(format!("{own} is the server's own")))
}
