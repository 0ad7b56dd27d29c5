//! A controller lists in pages, and then watches from the list's version.

use std::time::Duration;

use kube::api::ListParams;

use super::{
    Violation,
    subject::{Checked, Listed, Subject, next_about},
};
use crate::Verb;

/// A watch that has expired says so at once.
const QUIET: Duration = Duration::from_millis(300);
/// Someone else may write between the list and the watch, but hardly every time.
const ATTEMPTS: usize = 3;

impl Subject {
    pub(super) async fn check_watch_follows_pages(&self) -> Checked {
        if !self.has_all(&[Verb::List, Verb::Watch]) {
            return Ok(());
        }
        let count = self
            .list(&self.api, ListParams::default())
            .await?
            .objects
            .len();
        let limit = u32::try_from(count / 3).unwrap_or(u32::MAX).max(1);
        for _ in 0..ATTEMPTS {
            let listed = self
                .list(&self.api, ListParams::default().limit(limit))
                .await?;
            // client-go takes the first page's version, and kube-rs the last one's.
            let expired = futures::try_join!(
                self.expires(&listed.first_version),
                self.expires(&listed.version)
            )?;
            if expired == (false, false) {
                return Ok(());
            }
        }
        Err(Violation(
            "a watch must go on from the version of a paged list, or controllers list for ever"
                .into(),
        ))
    }

    async fn expires(&self, version: &str) -> Checked<bool> {
        let Some(mut events) = self.watch(&self.api, version).await? else {
            return Ok(false);
        };
        let seen = tokio::time::timeout(QUIET, next_about(&mut events, &[])).await;
        Ok(seen.is_ok_and(|seen| matches!(seen.kind, "EXPIRED" | "ERROR")))
    }

    /// Changes one of `names` after a page has shown it, and returns which, if the pages allow that.
    pub(super) async fn check_change_between_pages<'a>(
        &self,
        names: &'a [String],
    ) -> Checked<Option<&'a String>> {
        if !self.has_all(&[Verb::List, Verb::Watch, Verb::Patch]) {
            return Ok(None);
        }
        let mut params = ListParams::default().limit(1);
        let mut listed = Listed::default();
        let mut changed = None;
        while listed.read_page(&self.api, &mut params).await? {
            if changed.is_none()
                && let Some(name) = names.iter().find(|name| listed.has(name))
            {
                self.set_label(name, "conformance-paged").await?;
                changed = Some(name);
            }
        }
        if let Some(name) = changed
            && let Some(mut events) = self.watch(&self.api, &listed.version).await?
        {
            let seen = next_about(&mut events, names).await;
            if seen.kind != "EXPIRED" {
                let contract = "every page must have the first one's version, or a watch misses a change between pages";
                seen.must_be("MODIFIED", name, contract)?;
            }
        }
        Ok(changed)
    }
}
