//! The task behind `--expire`, and the check of the history flags against what is served.
//!
//! Every replica runs the task. Each delete names the version that was listed, so only one of them makes it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{
    api::{
        auth::{Attributes, User},
        context::Context,
    },
    base::{
        counters::{EXPIRED_OBJECTS, EXPIRY_FAILURES},
        error::ServerError,
    },
    catalogue::{Resources, ServedResource},
    delegate::RetentionOptions,
    http::Handler,
    rest::Call,
    storage::Storage,
};

/// Whom admission and the history are shown as the one who deletes.
const USER: &str = "system:kube-delegate:expire";
/// A pass follows the last after this long, or after so many times what that one took, up to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const PAUSE_FACTOR: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

/// Fails if a flag names what is not served, or a selector is unfit. `adopted` are groups whose CRDs may yet come,
/// and `removed` are their CRDs that have gone. What an operator's upgrade does to those must not stop the next start.
pub(crate) fn check(
    resources: &Resources,
    options: &RetentionOptions,
    adopted: &[&str],
    removed: &[String],
) -> Result<(), ServerError> {
    let served = Vec::from_iter(
        resources
            .preferred()
            .filter(|it| !it.endpoint.serves_deleted()),
    );
    for (name, flag) in options
        .named()
        .filter(|(name, _)| !removed.iter().any(|it| it == name))
    {
        let group = name.split_once('.').map_or("", |(_, group)| group);
        let has_crds = served
            .iter()
            .any(|it| it.endpoint.is_built_in && it.endpoint.definition.group == group);
        if (has_crds || !adopted.contains(&group))
            && !served
                .iter()
                .any(|it| it.endpoint.definition.name() == name)
        {
            let stored = served.iter().filter(|it| it.endpoint.is_built_in);
            let mut names = Vec::from_iter(stored.map(|it| it.endpoint.definition.name()));
            names.sort_unstable();
            return Err(ServerError::new(format!(
                "{flag} names {name}, which is not served; there are: {}",
                names.join(", ")
            )));
        }
    }
    let ctx = Context::new(User::new(USER));
    let refusal = |resource: &ServedResource, selector| {
        let call = Call::of_server(&resource.endpoint, &resource.version, &ctx);
        call.expiry_options(selector, &resource.table).err()
    };
    for resource in &served {
        let definition = &resource.endpoint.definition;
        for selector in &resource.endpoint.expiry {
            let fits_another = || served.iter().any(|it| refusal(it, selector).is_none());
            let is_excused = || {
                adopted.contains(&&*definition.group)
                    && options.expires_all_by(selector)
                    && fits_another()
            };
            if let Some(error) = refusal(resource, selector).filter(|_| !is_excused()) {
                let name = definition.name();
                return Err(ServerError::new(format!(
                    "cannot expire {name} by {selector}: {error}"
                )));
            }
        }
    }
    Ok(())
}

/// It never returns.
pub(super) async fn run(handler: Arc<Handler>) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        sleep(pause.mul_f64(1.0 + fastrand::f64() / 5.0)).await;
        let (began, catalogue) = (Instant::now(), handler.catalogue.current());
        for resource in Vec::from_iter(catalogue.resources.preferred()) {
            expire(&handler, resource).await;
        }
        pause = (began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }
}

async fn expire(handler: &Handler, resource: &ServedResource) {
    let ServedResource {
        endpoint,
        version,
        table,
        retired,
    } = resource;
    let may_go_on = || {
        !retired.is_cancelled()
            && !endpoint.store.is_moving()
            && handler.storages.iter().all(Storage::is_answering)
    };
    for selector in endpoint.expiry.iter().take_while(|_| may_go_on()) {
        let (definition, name) = (&endpoint.definition, endpoint.definition.name());
        let request = Attributes {
            version: version.name.as_str().into(),
            ..Attributes::new("list", &definition.group, &definition.plural)
        };
        let mut ctx = Context::for_request(
            Arc::new(User::new(USER)),
            request,
            handler.access.authorizers.clone(),
        );
        ctx.sees_everything = true;
        let call = handler.call(resource, &ctx);
        let expired = async {
            call.expire(call.expiry_options(selector, table)?, may_go_on)
                .await
        };
        let failure = expired.await.err();
        EXPIRED_OBJECTS.add_many([&name], 0);
        EXPIRY_FAILURES.add_many([&name], failure.iter().len());
        if let Some(error) = failure {
            tracing::error!(resource = name, %selector, %error, "cannot look for objects that have expired");
        }
    }
}
