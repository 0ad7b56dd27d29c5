//! What a Store with other writers must check itself, since no Delegate can do it for them all.

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::{Value, json};

use super::{Violation, capabilities::Direct, fresh_name};
use crate::{Encoded, Error, Result, Verb};

const RIVALS: usize = 8;

pub(super) async fn check(direct: &Direct<'_>) -> Result<(), Violation> {
    let Direct { store, ctx, .. } = direct;
    let new = direct.new_object(&fresh_name())?;
    let creates = (0..RIVALS).map(async |rival| store.create(ctx, labelled(&new, rival)?).await);
    let contract = "of several creates of one name, all but one must get already_exists";
    let mut created = join_all(creates).await;
    let names: HashSet<_> = created
        .iter()
        .flatten()
        .map(|object| object.name().to_owned())
        .collect();
    // A Store that gives each a name of its own has had no clash to refuse.
    let mut last = if names.len() == RIVALS {
        for spare in created.split_off(1).into_iter().flatten() {
            direct.clean_up(spare).await?;
        }
        created.remove(0).map_err(Violation::during("create"))?
    } else {
        sole_winner(created, Error::is_already_exists, contract)?
    };

    let mut wrong = Vec::new();
    if direct.can(Verb::Update) {
        let updates = (RIVALS..2 * RIVALS)
            .map(async |rival| store.update(ctx, labelled(&last, rival)?).await);
        let contract = "of several updates from one version, all but one must get stale";
        let updated = sole_winner(join_all(updates).await, Error::is_conflict, contract)?;
        wrong.push((Ok(last), "an old resourceVersion"));
        last = updated;
    }
    wrong.push((with_metadata(&last, "uid", json!("another")), "another uid"));
    for (object, what) in wrong.into_iter().filter(|_| direct.can(Verb::Delete)) {
        let deleted = async { store.delete(ctx, object?).await.map(drop) }.await;
        let is_refused = deleted.as_ref().is_err_and(Error::is_conflict);
        Violation::unless(
            is_refused,
            &format!("a delete with {what} must get stale"),
            &deleted,
        )?;
    }
    direct.clean_up(last).await
}

fn labelled(object: &Encoded, rival: usize) -> Result<Encoded> {
    with_metadata(object, "labels", json!({"rival": rival.to_string()}))
}

pub(super) fn with_metadata(object: &Encoded, field: &str, value: Value) -> Result<Encoded> {
    let mut object: Value = object.decode()?;
    object["metadata"][field] = value;
    Encoded::new(&object)
}

fn sole_winner(
    results: Vec<Result<Encoded>>,
    lost: fn(&Error) -> bool,
    contract: &str,
) -> Result<Encoded, Violation> {
    let losers = results
        .iter()
        .filter(|result| result.as_ref().is_err_and(lost))
        .count();
    let seen: Vec<_> = results
        .iter()
        .map(|result| result.as_ref().map_or_else(Error::reason, |_| "success"))
        .collect();
    let winner = results
        .iter()
        .flatten()
        .next()
        .filter(|_| losers == RIVALS - 1);
    winner
        .cloned()
        .ok_or_else(|| Violation(format!("{contract}, but saw {seen:?}")))
}
