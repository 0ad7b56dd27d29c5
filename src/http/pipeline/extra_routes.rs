//! The program's own paths.

use crate::{
    api::{
        auth::Attributes,
        definition::Definition,
        route::{handler::RouteHandler, path},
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
            None if asked.namespace().is_empty() && asked.name().is_empty() => {
                format!(
                    "/apis/{}/{}/{}",
                    asked.group(),
                    asked.version(),
                    asked.resource()
                )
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
    let segments: Vec<_> = route
        .name
        .strip_prefix('/')
        .unwrap_or_default()
        .split('/')
        .collect();
    if segments.contains(&"")
        || route.name.contains(['?', '#', '%', '{', '*'])
        || path::check(&route.name).is_err()
    {
        return Err(
            "it must be a plain path, such as /queue; for what is below it, use with_trailing_path"
                .into(),
        );
    }
    if let ["apis", group, version, name] = segments[..] {
        let mut neighbours = served
            .iter()
            .filter(|it| it.group == group && it.served().any(|v| v.name == version));
        return match neighbours.clone().next() {
            None => Err(format!(
                "nothing else is served in {group}/{version}, so no request would come"
            )),
            Some(_) if route.has_trailing_path => {
                Err("a path in an API group cannot have a trailing path".into())
            }
            Some(_) if neighbours.any(|it| it.plural == name) => {
                Err("a resource has that path".into())
            }
            Some(_) => Ok(()),
        };
    }
    let overlaps =
        |own: &&str| below(own, &route.name).is_some() || below(&route.name, own).is_some();
    RESERVED
        .into_iter()
        .find(overlaps)
        .map_or(Ok(()), |own| Err(format!("{own} is the server's own")))
}
