//! What objects were before their latest updates, for a Store whose events do not say.
//!
//! A watch that resumes needs that to tell an object which has left its selection from one that was never in it.

use std::sync::{Arc, OnceLock};

use futures::TryStreamExt;
use quick_cache::{Weighter, sync::Cache};

use crate::{
    api::watch::{Event, Watch},
    base::object::Encoded,
};

const MAX_BYTES: u64 = 16 << 20;
/// Only for sizing tables.
const USUAL_COUNT: usize = 1024;

/// By the key of the object, and the version that the update gave it.
type States = Cache<(String, String), Encoded, ByBytes>;

/// It knows only of the updates that this process has made.
#[derive(Clone, Default)]
pub(crate) struct EarlierStates(Arc<OnceLock<States>>);

#[derive(Clone)]
struct ByBytes;

impl Weighter<(String, String), Encoded> for ByBytes {
    fn weight(&self, _: &(String, String), object: &Encoded) -> u64 {
        object.json().len() as u64
    }
}

impl EarlierStates {
    pub(in crate::rest) fn note_update(&self, old: &Encoded, new: &Encoded) {
        if let Some(version) = new.resource_version() {
            self.0
                .get_or_init(|| Cache::with_weighter(USUAL_COUNT, MAX_BYTES, ByBytes))
                .insert((new.key(), version.into()), old.clone());
        }
    }

    /// Gives each `Modified` its old state, where that is known. Only a watch that replays changes needs it.
    pub(super) fn add_to(&self, mut watch: Watch<Encoded>) -> Watch<Encoded> {
        let states = self.clone();
        let progress = watch.progress.take();
        let mut completed = Watch::from_stream(watch.map_ok(move |event| match event {
            Event::Modified(new) => match states.before(&new) {
                Some(old) => Event::changed(old, new),
                None => Event::Modified(new),
            },
            other => other,
        }));
        completed.progress = progress;
        completed
    }

    fn before(&self, new: &Encoded) -> Option<Encoded> {
        let version = new.resource_version()?.into();
        self.0.get()?.get(&(new.key(), version))
    }
}
