//! Carrying out a plan.

use std::{fs::File, io, ops::Range};

use futures::future::join_all;

use super::{
    plan::{Plan, Step},
    progress::Progress,
    spool::{self, Records},
};
use crate::{
    Encoded, Error, Result, ServerError, Store, base::error::chain, cli::stored::everywhere,
    storage::RawStore,
};

/// Writes that are under way together share a commit. A batch ends at either of these.
const BATCH_STEPS: usize = 1024;
const BATCH_BYTES: u64 = 4 << 20;

/// A step, with its objects.
struct Loaded {
    step: Step,
    delete: Option<Encoded>,
    write: Option<Encoded>,
}

pub(super) async fn carry_out(
    plan: Plan<'_>,
    steps: &File,
    bodies: &File,
    floor: u64,
) -> Result<(), ServerError> {
    let name = &plan.resource.name;
    let unwritten = |what: &str, error: Error| {
        let cause = match error.code() {
            404 | 409 => "something else wrote it meanwhile".to_owned(),
            _ => chain(&error),
        };
        ServerError::new(format!(
            "{name}: cannot write {what}: {cause}; run the import again to finish it"
        ))
    };
    let unrecorded = |error| unwritten("the record of this import", error);

    let store = plan.resource.storage.raw(name).writing_above(floor);
    let is_recorded = !plan.tally.changes_ledger && plan.ledger.is_above(floor);
    let mut ledger = (!is_recorded).then(|| plan.ledger.rewrite(floor));
    let mut steps = Records::within(steps, plan.steps);
    let mut progress = Progress::new(format!("of {} {name} written", plan.tally.writes()));
    // The rest go on after a failure, so that the ledger knows of every write that was made.
    let mut failure = None;
    loop {
        let batch = next_batch(&mut steps, bodies).map_err(spool::failed)?;
        if batch.is_empty() {
            break;
        }
        let outcomes = join_all(batch.iter().map(|loaded| write(&store, loaded))).await;
        for (Loaded { step, .. }, outcome) in batch.into_iter().zip(outcomes) {
            if step.delete.is_some() || step.write.is_some() {
                progress.advance();
            }
            let digest = if outcome.is_ok() {
                step.after
            } else {
                step.before
            };
            if let Err(error) = outcome {
                failure.get_or_insert_with(|| unwritten(&step.key, error));
            }
            if let Some((ledger, digest)) = ledger.as_mut().zip(digest) {
                ledger.push(step.key, digest).await.map_err(unrecorded)?;
            }
        }
    }
    let saved = match ledger {
        Some(ledger) => ledger.save().await.map_err(unrecorded),
        None => Ok(()),
    };
    failure.map_or(saved, Err)
}

fn next_batch(steps: &mut Records<'_, Step>, bodies: &File) -> io::Result<Vec<Loaded>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while batch.len() < BATCH_STEPS
        && bytes < BATCH_BYTES
        && let Some(step) = steps.next()?
    {
        let mut load = |range: Range<u64>| {
            bytes += range.end - range.start;
            spool::object_at(bodies, range)
        };
        let delete = step.delete.clone().map(&mut load).transpose()?;
        let write = step.write.clone().map(&mut load).transpose()?;
        batch.push(Loaded {
            step,
            delete,
            write,
        });
    }
    Ok(batch)
}

/// Each write holds only if the stored object is still the one that was planned for.
async fn write(store: &RawStore, loaded: &Loaded) -> Result<()> {
    let ctx = everywhere();
    if let Some(stored) = &loaded.delete {
        store.delete(&ctx, stored.clone()).await?;
    }
    match loaded.write.clone() {
        Some(object) if object.resource_version().is_some() => {
            store.update(&ctx, object).await.map(drop)
        }
        Some(object) => store.create(&ctx, object).await.map(drop),
        None => Ok(()),
    }
}
