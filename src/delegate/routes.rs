//! Subresources of any shape, and resources that are served for nothing else.

use std::{collections::BTreeMap, sync::Arc};

use futures::FutureExt;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::api::GetParams;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Delegate, Dependency, Registration, bodies, built_in::NoStore, erased::Erased};
use crate::{
    api::{
        context::Context,
        definition::{Definition, DefinitionBuilder, ROUTES},
        route::{
            Request, Response, Route,
            group_path::GroupPath,
            handler::{ActionSchema, Input, RouteHandler},
            parameters::Parameters,
        },
        store::{Store, Verbs},
    },
    base::{
        error::{Error, Result, ServerError},
        object::{Encoded, Object},
    },
    describe::openapi::schema_of,
    rest::Endpoint,
};

impl<T> Delegate<T>
where
    T: Object + kube::Resource<DynamicType = (), Scope: 'static>,
{
    /// Serves only subresources and actions, for a kind that the cluster serves: a CRD, or one that is built in.
    /// `group_version` must be one of its own, such as `subresources.example.com/v1`.
    ///
    /// Each request reads the object with `client`, and `manifests` grants that right. Discovery does not list the
    /// resource itself, so kubectl still finds the real one.
    ///
    /// ```
    /// use kube_delegate::{Delegate, Server, k8s_openapi::api::core::v1::Pod, route::{Request, Response, Route}};
    ///
    /// # #[tokio::main] async fn main() {
    /// let server = Server::builder();
    /// let pods = Delegate::<Pod>::subresources_only("inspect.example.com/v1", server.client()).subresource(
    ///     Route::get("labels"),
    ///     |_ctx, pod, _request: Request| async move { Response::json(&pod.metadata.labels) },
    /// );
    /// let server = server.resource(pods);
    /// # }
    /// ```
    pub fn subresources_only(group_version: &str, client: kube::Client) -> Self {
        let rule = PolicyRule {
            api_groups: Some(vec![T::group(&()).into()]),
            resources: Some(vec![T::plural(&()).into()]),
            verbs: vec!["get".into()],
            ..PolicyRule::default()
        };
        let dependency = Dependency {
            rule,
            namespace: None,
            synced: Mutex::new(std::future::ready(Ok(())).boxed()),
        };
        let builder = Definition::builder_with_schema::<T, Value>(group_version);
        Self::over(
            Self::beside_the_kind(&builder),
            InCluster(client),
            Erased::<_, T, _>::new,
        )
        .verbs([])
        .configure(|it| (it.dependency, it.builder) = (Some(dependency), Some(builder)))
    }

    /// Serves the same subresources in one more version of their group, such as `v1alpha3`. Admission rules for
    /// one version apply to the others. It is only for a Delegate from [`subresources_only`](Self::subresources_only).
    pub fn also_in_version(mut self, version: &str) -> Self {
        self.registration = self.registration.and_then(|mut it| {
            let builder = it.builder.take().ok_or_else(|| {
                let name = it.endpoint.definition.name();
                ServerError::new(format!(
                    "cannot serve {name} in {version}: add the version to its Definition"
                ))
            })?;
            let builder = it.builder.insert(builder.also_in_version(version));
            it.endpoint.definition = Self::beside_the_kind(builder)?;
            Ok(it)
        });
        self
    }

    fn beside_the_kind(builder: &DefinitionBuilder) -> Result<Definition, ServerError> {
        let (kind, own_version) = (T::kind(&()), T::api_version(&()));
        let refusal = format!(
            "the cluster serves {kind} in {own_version}, so its subresources need another group"
        );
        // Its APIService would take the kind's own requests, and we would be asking ourselves for the object.
        if builder.api_versions().any(|served| served == own_version) {
            return Err(ServerError::new(refusal));
        }
        builder.clone().build()
    }
}

/// An entry for each group version that has routes of no object, so that it is registered and described.
pub(crate) fn groups_of_routes<'a>(
    handlers: impl Iterator<Item = &'a RouteHandler<()>>,
) -> Vec<Result<Registration, ServerError>> {
    let mut by_version = BTreeMap::<_, Vec<_>>::new();
    for handler in handlers {
        if let Some(path) = GroupPath::parse(&handler.route.name) {
            by_version
                .entry(path.api_version())
                .or_default()
                .push(handler.schema());
        }
    }
    let register = |(api_version, routes): (String, _)| {
        let mut definition =
            Definition::builder::<Value>(&api_version, "routes", "Route").build()?;
        definition.plural = ROUTES.into();
        let store = Box::new(Erased::new(NoStore, &definition));
        let mut endpoint = Endpoint::new(definition, store, Verbs::from_iter([]));
        endpoint.nameless_routes = routes;
        Ok(Registration::of(endpoint))
    };
    by_version.into_iter().map(register).collect()
}

/// Reads objects from the cluster, with the server's own rights.
struct InCluster(kube::Client);

impl<T: Object + kube::Resource<DynamicType = ()>> Store<T> for InCluster {
    async fn get(&self, ctx: &Context, name: &str) -> Result<T> {
        let request = kube::core::Request::new(T::url_path(&(), ctx.namespace()))
            .get(name, &GetParams::default());
        // kube would log the whole of an object that does not fit `T`.
        let object: Encoded = self
            .0
            .request(request.map_err(Error::internal)?)
            .await
            .map_err(Error::from_cluster)?;
        object.into_object()
    }
}

/// `start` turns the erased parent into the handler's own, and calls it.
pub(crate) fn erase_route<Parent: Send + 'static, Q, F>(
    route: Route,
    start: impl FnOnce(Context, Parent, Request<Q>) -> Result<F> + Clone + Send + Sync + 'static,
) -> Result<RouteHandler<Parent>, ServerError>
where
    Q: DeserializeOwned + JsonSchema,
    F: Future<Output = Result<Response>> + Send + 'static,
{
    let parameters = if bodies::is_unit::<Q>() {
        Ok(Parameters::none())
    } else {
        Parameters::from_schema(&schema_of::<Q>())
    };
    let parameters = parameters
        .map_err(|why| ServerError::new(format!("cannot serve {:?}: {why}", route.name)))?;
    let decoder = Arc::new(parameters.clone());
    let begin = move |ctx: Context, parent: Parent, mut request: Request<Input>| {
        let Value::Object(options) = request.query.take() else {
            return Err(Error::internal("a query is an object"));
        };
        let query = decoder.decode(options)?;
        start(ctx, parent, request.with_query(query))
    };
    let call = move |ctx: Context, parent: Parent, request: Request<Input>| {
        let begin = begin.clone();
        async move {
            let handling = begin(ctx, parent, request)?;
            handling.await
        }
        .boxed()
    };
    Ok(RouteHandler {
        route,
        parameters,
        fits: |parameters, options| parameters.decode::<Q>(options).map(drop),
        action: None,
        call: Box::new(call),
    })
}

/// An action is a POST route whose input is its body.
pub(super) fn erase_action<T: Object, Body, Answer, F>(
    name: &str,
    handler: impl FnOnce(Context, T, Body) -> F + Clone + Send + Sync + 'static,
) -> RouteHandler<Encoded>
where
    Body: DeserializeOwned + JsonSchema,
    Answer: Serialize + JsonSchema,
    F: Future<Output = Result<Answer>> + Send + 'static,
{
    let call = move |ctx: Context, object: Encoded, request: Request<Input>| {
        let acting = bodies::decode(request.query)
            .and_then(|body| Ok(handler.clone()(ctx, object.into_object()?, body)));
        async { Response::json(&bodies::encode(acting?.await?)?) }.boxed()
    };
    RouteHandler {
        route: Route::post(name),
        parameters: Parameters::none(),
        fits: |_, _| Ok(()),
        action: Some(ActionSchema {
            request: bodies::schema::<Body>(),
            response: bodies::schema::<Answer>(),
        }),
        call: Box::new(call),
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, Deserialize, JsonSchema, PartialEq)]
    #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
    struct Log {
        follow: bool,
        tail_lines: Option<u8>,
        container: Vec<String>,
        ratio: f64,
        stream: Option<Stream>,
    }

    #[derive(Debug, Deserialize, JsonSchema, PartialEq)]
    enum Stream {
        /// A description makes its schema a choice.
        Stdout,
        Stderr,
    }

    fn read<Q: DeserializeOwned + JsonSchema>(query: &str) -> Result<Q> {
        let parameters = Parameters::from_schema(&schema_of::<Q>()).unwrap();
        parameters.decode(parameters.read(query)?)
    }

    #[test]
    fn a_query_fills_its_type() {
        let expected = Log {
            follow: true,
            tail_lines: Some(7),
            container: vec!["a b".into(), "1".into()],
            ratio: 0.5,
            stream: Some(Stream::Stdout),
        };
        let query = "follow&tailLines=7&tailLines=8&container=a+b&container=1&ratio=.5&stream=Stdout&timeout=1s";
        assert_eq!(read::<Log>(query).unwrap(), expected);
        assert_eq!(read::<Log>("follow=False").unwrap(), Log::default());
        assert_eq!(
            read::<BTreeMap<String, u8>>("a=1").unwrap(),
            BTreeMap::from([("a".into(), 1)])
        );
        for bad in [
            "tailLines=many",
            "tailLines=256",
            "ratio=NaN",
            "stream=Other",
        ] {
            let error = read::<Log>(bad).unwrap_err();
            assert_eq!(error.code(), 400);
            assert!(
                error.to_string().contains(bad.split('=').next().unwrap()),
                "{error}"
            );
        }
    }

    #[test]
    fn any_query_fits_or_gets_400() {
        let pieces = [
            "follow",
            "tailLines",
            "container",
            "ratio",
            "stream",
            "=",
            "=",
            "&",
            "1",
            "-",
            "e",
            "%ff",
            "%",
        ];
        let parameters = Parameters::from_schema(&schema_of::<Log>()).unwrap();
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..10_000 {
            let query: String = (0..random.usize(..8))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            match parameters
                .read(&query)
                .and_then(|options| parameters.decode::<Log>(options))
            {
                Ok(log) => assert!(
                    log.ratio.is_finite() && (!log.follow || query.contains("follow")),
                    "{query}"
                ),
                Err(error) => assert_eq!(error.code(), 400, "{query}"),
            }
        }
    }

    #[test]
    fn a_type_that_no_query_can_fill_is_refused() {
        assert!(Parameters::from_schema(&schema_of::<String>()).is_err());
        assert!(Parameters::from_schema(&schema_of::<BTreeMap<String, Log>>()).is_err());
    }
}
