//! A watch whose client reads nothing for a while. It may end, but it must not go on with events left out.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{
    PATIENCE, Violation, atomicity::with_metadata, capabilities::Direct, fresh_name,
    subject::Checked,
};
use crate::{Encoded, ListOptions, Verb, Watch, WatchOptions, watch::Event};

/// More than the buffers that people choose. A slow Store is given fewer.
const MAX_WRITES: usize = 5_000;
const MAX_TIME: Duration = Duration::from_secs(5);
/// A write that takes this long is waiting for the watch to be read.
const STALLED: Duration = Duration::from_secs(1);
const LABEL: &str = "conformance-write";

pub(super) async fn check(direct: &Direct<'_>) -> Checked {
    if ![Verb::Create, Verb::Update, Verb::Watch]
        .iter()
        .all(|verb| direct.can(*verb))
    {
        return Ok(());
    }
    let Direct { store, ctx, .. } = direct;
    // Without the program's hooks the Store may refuse the sample, and this cannot be tested.
    let Ok(mut object) = store.create(ctx, direct.new_object(&fresh_name())?).await else {
        return Ok(());
    };
    let mut options = WatchOptions::default();
    if direct.can(Verb::List) {
        let list = store.list(ctx, &ListOptions::default()).await;
        options.resource_version = list
            .map_err(Violation::during("list"))?
            .meta
            .resource_version;
    }
    let watch = store.watch(ctx, &options).await;
    let watch = watch.map_err(Violation::during("watch"))?;
    // These come from a Feed or the built-in storage, which end a watch that lags. A Feed's source may merge writes.
    if watch.knows_old {
        return direct.clean_up(object).await;
    }
    let mut reader = Reader {
        watch: Some(watch),
        name: object.name().into(),
        seen: 0,
    };

    let (started, mut written) = (Instant::now(), 0);
    while written < MAX_WRITES && started.elapsed() < MAX_TIME {
        written += 1;
        let next = with_metadata(&object, "labels", json!({LABEL: written.to_string()}));
        let mut update = pin!(store.update(ctx, next.map_err(Violation::during("update"))?));
        let updated = match timeout(STALLED, &mut update).await {
            Ok(updated) => updated,
            Err(_) => {
                let (updated, read) = tokio::join!(update, reader.read_up_to(written));
                read?;
                updated
            }
        };
        object = updated.map_err(Violation::during("update"))?;
        if written == 1 && direct.can(Verb::Get) {
            let found = store.get(ctx, object.name()).await;
            let is_shown = found.is_ok_and(|found| found.label(LABEL).is_some());
            Violation::unless(is_shown, "get must show every update", "an earlier state")?;
        }
        // A task that forwards events gets its turn.
        tokio::task::yield_now().await;
    }
    reader.read_up_to(written).await?;
    drop(reader);
    direct.clean_up(object).await
}

struct Reader {
    /// `None` once it has ended.
    watch: Option<Watch<Encoded>>,
    name: String,
    /// The number of the last write that it has told of.
    seen: usize,
}

impl Reader {
    async fn read_up_to(&mut self, written: usize) -> Checked {
        let contract = "a watch that falls behind must end, and not leave events out (see `Feed`)";
        while self.seen < written
            && let Some(watch) = &mut self.watch
        {
            let wanted = self.seen + 1;
            let Ok(event) = timeout(PATIENCE, watch.next()).await else {
                let seen = format_args!("nothing of write {wanted} of {written}");
                return Violation::unless(false, contract, seen);
            };
            let Some(Ok(event)) = event else {
                self.watch = None;
                break;
            };
            if let Some(number) = self.number_in(&event) {
                let seen = format_args!("write {number} in the place of {wanted}");
                Violation::unless(number == wanted, contract, seen)?;
                self.seen = number;
            }
        }
        Ok(())
    }

    fn number_in(&self, event: &Event<Encoded>) -> Option<usize> {
        let object = event.object().filter(|object| object.name() == self.name)?;
        object.label(LABEL)?.parse().ok()
    }
}
