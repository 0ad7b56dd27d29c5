//! The order in which policies and webhooks are called.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::{
    configuration::Configuration,
    policy::mutating::Rounds,
    request::Request,
    webhook::{Invocation, Webhook},
};
use crate::{
    base::error::{Error, Result},
    semantics::patch::json_patch,
};

#[derive(Clone, Copy, PartialEq)]
enum Reinvocation {
    No,
    /// It asked to be called again if the object changes.
    IfNeeded,
    Needed,
}

/// Runs the policies and then the webhooks, and once more those that want to see what later ones did:
/// <https://kubernetes.io/docs/reference/access-authn-authz/extensible-admission-controllers/#reinvocation-policy>.
///
/// Gives the object if it was changed.
pub(super) async fn mutate(
    configuration: &Configuration,
    request: Request<'_>,
) -> Result<Option<Value>> {
    let hooks = &configuration.mutating_webhooks;
    let mut policies = Rounds::new(&configuration.mutating_policies);
    let mut again = vec![Reinvocation::No; hooks.len()];
    let mut mutated = None;
    for is_first_round in [true, false] {
        if let Some(changed) = policies.run(request.with_mutated(&mutated)).await? {
            mutated = Some(changed);
            note_change(&mut again);
        }
        for (index, hook) in hooks.iter().enumerate() {
            if !is_first_round && again[index] != Reinvocation::Needed {
                continue;
            }
            let request = request.with_mutated(&mutated);
            let Some(invocation) = hook.invocation(request).await? else {
                continue;
            };
            let operations = hook.call(request, &invocation.versioned).await?;
            if let Some(changed) = patch(hook, request, invocation, operations).await? {
                mutated = Some(changed);
                note_change(&mut again);
            }
            again[index] = if hook.reinvocable {
                Reinvocation::IfNeeded
            } else {
                Reinvocation::No
            };
        }
        if mutated.is_none() && !policies.has_mutated() {
            break;
        }
    }
    Ok(mutated)
}

fn note_change(again: &mut [Reinvocation]) {
    for waiting in again
        .iter_mut()
        .filter(|state| **state == Reinvocation::IfNeeded)
    {
        *waiting = Reinvocation::Needed;
    }
}

/// The patched object in the request's version, or `None` if nothing changed.
async fn patch(
    hook: &Webhook,
    request: Request<'_>,
    seen: Invocation<'_>,
    operations: Vec<Value>,
) -> Result<Option<Value>> {
    if operations.is_empty() {
        return Ok(None);
    }
    let fail =
        |what: &str| Error::internal_shown(format!("admission webhook {:?} {what}", hook.name));
    if request.object.is_none() {
        return Err(fail(
            "attempted to modify the object, which is not supported for this operation",
        ));
    }
    let before = &*seen.versioned.object;
    let mut after = before.clone();
    json_patch(
        &mut after,
        operations.into(),
        request.review.max_object_bytes,
    )
    .map_err(|_| fail("returned a patch that does not apply"))?;
    if after == *before {
        return Ok(None);
    }
    request.accept_mutation(before, &mut after).map_err(fail)?;
    request.in_own_version(after, seen.version).await.map(Some)
}

/// Calls them all at once, and hears each out for its warnings. The first refusal to arrive counts.
pub(super) async fn validate(hooks: &[Arc<Webhook>], request: Request<'_>) -> Result<()> {
    let mut calls = FuturesUnordered::new();
    for hook in hooks {
        if let Some(invocation) = hook.invocation(request).await? {
            calls.push(async move { hook.call(request, &invocation.versioned).await.map(drop) });
        }
    }
    let mut verdict = Ok(());
    while let Some(answer) = calls.next().await {
        verdict = verdict.and(answer);
    }
    verdict
}
