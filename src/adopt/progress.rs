use std::time::{Duration, Instant};

use super::activity::Activity;
use crate::cluster::untyped::Page;

const EVERY: Duration = Duration::from_secs(5);

/// Logs how far a long step has come.
pub(super) struct Progress<'a> {
    resource: &'a str,
    /// What happens to each object, such as "copied to etcd".
    step: &'static str,
    objects: usize,
    total: Option<usize>,
    logged: Instant,
    activity: Option<&'a Activity>,
}

impl<'a> Progress<'a> {
    /// With `activity`, the resource's status shows it too.
    pub(super) fn new(
        resource: &'a str,
        step: &'static str,
        activity: Option<&'a Activity>,
    ) -> Self {
        Self {
            resource,
            step,
            objects: 0,
            total: None,
            logged: Instant::now(),
            activity,
        }
    }

    /// Learns the total from the next page of the objects.
    pub(super) fn expect(&mut self, page: &Page) {
        self.total = page
            .remaining
            .map(|rest| self.objects + page.objects.len() + rest);
    }

    pub(super) fn advance(&mut self, objects: usize) {
        self.objects += objects;
        let total = self
            .total
            .map(|total| format!(" of {total}"))
            .unwrap_or_default();
        let text = format!("{}{total} objects {}", self.objects, self.step);
        if self.logged.elapsed() >= EVERY {
            self.logged = Instant::now();
            tracing::info!("{}: {text} so far", self.resource);
        }
        self.activity
            .iter()
            .for_each(|it| it.set_progress(self.resource, Some(text.clone())));
    }

    pub(super) fn finish(self) {
        tracing::info!("{}: {} objects {}", self.resource, self.objects, self.step);
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.activity
            .iter()
            .for_each(|it| it.set_progress(self.resource, None));
    }
}
