//! Who may start an operation, and when.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_delegate::{Attributes, Collection, Context, Error, ListOptions, Result};

use crate::{
    api::{Policy, Reconfiguration},
    strategies::Strategy,
};

pub(crate) async fn check(
    ctx: Context,
    new: Reconfiguration,
    operations: Collection<Reconfiguration>,
) -> Result<()> {
    let (spec, namespace) = (&new.spec, new.namespace());
    let strategy = Strategy::of(&spec.workload_type)?;
    if spec.target.kind != strategy.kind {
        return Err(Error::invalid(
            "spec.target.kind",
            format!("must be {} for {}", strategy.kind, strategy.key),
        ));
    }
    if matches!(spec.policy, Policy::Rolling | Policy::Parallel) && !strategy.restarts_containers {
        return Err(Error::invalid(
            "spec.policy",
            format!("must be Restart or Online for {}", strategy.key),
        ));
    }
    if spec.window(1).is_none() {
        return Err(Error::invalid(
            "spec.maxUnavailable",
            "must be 0 or more, or a percentage up to 100%",
        ));
    }

    // The work is done later with the server's rights, which must not be lent to a caller who lacks them.
    let resource = strategy.resource();
    let target =
        Attributes::new("patch", &resource.group, &resource.plural).named(&spec.target.name);
    ctx.require(&target.in_namespace(namespace)).await?;
    ctx.require(
        &Attributes::of::<ConfigMap>("patch")
            .named(&spec.config_map)
            .in_namespace(namespace),
    )
    .await?;

    let others = operations
        .in_namespace(namespace)
        .list(&ListOptions::default())
        .await?;
    match others
        .iter()
        .find(|other| other.spec.target == spec.target && other.is_unfinished())
    {
        Some(other) => Err(Error::conflict(format!(
            "{:?} is still at work on this target",
            other.name_any()
        ))),
        None => Ok(()),
    }
}
