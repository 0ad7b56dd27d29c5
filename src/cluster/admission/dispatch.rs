//! The order in which webhooks are called.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;

use super::{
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

/// Calls each in turn, and once more those that want to see what later ones did. Returns whether `object` changed.
pub(super) async fn mutate(
    hooks: &[Arc<Webhook>],
    request: Request<'_>,
    mut object: Option<&mut Value>,
) -> Result<bool> {
    let (mut again, mut changed) = (vec![Reinvocation::No; hooks.len()], false);
    for first_round in [true, false] {
        for (index, hook) in hooks.iter().enumerate() {
            if !first_round && again[index] != Reinvocation::Needed {
                continue;
            }
            let request = Request { object: object.as_deref(), ..request };
            let Some(invocation) = hook.invocation(request).await? else { continue };
            let operations = hook.call(request, &invocation.versioned).await?;
            if let (Some(patched), Some(object)) = (patch(hook, request, invocation, operations)?, &mut object) {
                (**object, changed) = (patched, true);
                for waiting in again.iter_mut().filter(|state| **state == Reinvocation::IfNeeded) {
                    *waiting = Reinvocation::Needed;
                }
            }
            again[index] = if hook.reinvocable { Reinvocation::IfNeeded } else { Reinvocation::No };
        }
    }
    Ok(changed)
}

/// The patched object in the request's version, or `None` if nothing changed.
fn patch(hook: &Webhook, request: Request<'_>, seen: Invocation<'_>, operations: Vec<Value>) -> Result<Option<Value>> {
    if operations.is_empty() {
        return Ok(None);
    }
    let fail = |what: &str| Error::internal_shown(format!("admission webhook {:?} {what}", hook.name));
    if request.object.is_none() {
        return Err(fail("attempted to modify the object, which is not supported for this operation"));
    }
    let before = &*seen.versioned.object;
    let mut after = before.clone();
    json_patch(&mut after, operations.into()).map_err(|_| fail("returned a patch that does not apply"))?;
    if after == *before {
        return Ok(None);
    }
    if ["apiVersion", "kind"].iter().any(|key| after[key] != before[key]) {
        return Err(fail("changed the apiVersion or the kind of the object"));
    }
    let (versions, asked) = (request.review.versions, request.attributes().version());
    versions.apply_defaults(&mut after);
    if seen.version == asked { Ok(Some(after)) } else { versions.convert(&after, asked).map(Some) }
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
