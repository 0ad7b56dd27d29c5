use std::time::{Duration, Instant};

const EVERY: Duration = Duration::from_secs(5);

/// Logs how far a long step has come.
pub(super) struct Progress<'a> {
    resource: &'a str,
    /// What happens to each object, such as "copied to etcd".
    step: &'static str,
    objects: usize,
    logged: Instant,
}

impl<'a> Progress<'a> {
    pub(super) fn new(resource: &'a str, step: &'static str) -> Self {
        Self {
            resource,
            step,
            objects: 0,
            logged: Instant::now(),
        }
    }

    pub(super) fn advance(&mut self, objects: usize) {
        self.objects += objects;
        if self.logged.elapsed() >= EVERY {
            self.logged = Instant::now();
            tracing::info!(
                "{}: {} objects {} so far",
                self.resource,
                self.objects,
                self.step
            );
        }
    }

    pub(super) fn finish(self) {
        tracing::info!("{}: {} objects {}", self.resource, self.objects, self.step);
    }
}
