//! The objects of a query that has an order or a window, and its counts.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Inquiry, Reader,
    scan::{Found, PASS_BYTES},
};
use crate::{
    api::{
        query::{Ranked, Ranking, Tally},
        store::{ListOptions, from_token, to_token},
    },
    base::{
        error::{Error, Result},
        memory::Reservation,
        object::Encoded,
    },
    rest::{
        Page,
        list::{PageMeta, too_old},
    },
};

/// Tells these continue tokens from any others.
const PREFIX: &str = "query.";
/// A token has to fit in a URL.
const MAX_RANK_BYTES: usize = 1024;
/// How many objects of an answer are read from the storage at once.
const AT_ONCE: usize = 4;

/// How far a client has come. It travels as the continue token, so any replica can go on.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Place {
    version: String,
    /// What ages are measured from, in microseconds.
    now: i64,
    /// How many matches are behind, sent or skipped.
    passed: u64,
    /// The rank of one of those, and how many of them follow it. The rank is empty for the start.
    rank: Vec<u8>,
    beyond: u64,
}

/// Some rows of the answer, in order.
struct Rows {
    rows: Vec<Ranked<Found>>,
    matches: u64,
    memory: Option<Reservation>,
}

impl Place {
    /// `None` if there is no token, or it is of another kind.
    pub(super) fn of(options: &ListOptions) -> Result<Option<Self>> {
        let Some(token) = options
            .continue_token()
            .and_then(|it| it.strip_prefix(PREFIX))
        else {
            return Ok(None);
        };
        from_token(token).map(Some).ok_or_else(invalid_token)
    }

    pub(super) fn now(&self) -> Result<Timestamp> {
        Timestamp::from_microsecond(self.now).map_err(|_| invalid_token())
    }

    fn token(&self) -> String {
        format!("{PREFIX}{}", to_token(self))
    }
}

fn invalid_token() -> Error {
    Error::bad_request("invalid continue token")
}

impl Inquiry {
    /// `options` are the client's, with its limit and its token. It also tells how many objects match.
    pub(super) async fn page(mut self, options: &ListOptions) -> Result<(Page, u64)> {
        let query = self.query.clone();
        let mut place = match Place::of(options)? {
            Some(place) => {
                self.options = self.options.exactly_at(&place.version);
                place
            }
            None if options.continue_token.is_some() => return Err(invalid_token()),
            None => Place {
                now: query.now.as_microsecond(),
                passed: query.skip,
                beyond: query.skip,
                ..Place::default()
            },
        };
        let end = query.skip.saturating_add(query.top.unwrap_or(u64::MAX));
        let limit = options.limit.map_or(u64::MAX, |limit| limit as u64);
        let (before, wanted) = (place.clone(), end.saturating_sub(place.passed).min(limit));
        let first = self.rows(&mut place, wanted).await?;

        let (matches, end) = (first.matches, end.min(first.matches));
        // With a limit, a page that took too much memory is just shorter.
        let sent_to = if options.limit.is_some() {
            place.passed
        } else {
            end.max(place.passed)
        };
        let mut next = place.clone();
        if next.rank.len() > MAX_RANK_BYTES {
            (next.rank, next.beyond) = (
                before.rank,
                before.beyond.saturating_add(first.rows.len() as u64),
            );
        }
        let meta = PageMeta {
            resource_version: place.version.clone(),
            continue_token: (sent_to < end).then(|| next.token()),
            remaining: Some(matches.saturating_sub(sent_to))
                .filter(|_| query.has_window() || sent_to < end && !query.order.is_empty()),
        };
        let (reader, version) = (self.reader.clone(), place.version.clone());
        let further =
            stream::try_unfold((self, place), move |(mut inquiry, mut place)| async move {
                if place.passed >= sent_to {
                    return Ok(None);
                }
                let wanted = sent_to - place.passed;
                let rows = inquiry.rows(&mut place, wanted).await?;
                match rows.rows.is_empty() {
                    true => Err(Error::internal("a second pass found fewer objects")),
                    false => Ok(Some((rows, (inquiry, place)))),
                }
            });
        let objects = stream::iter([Ok(first)])
            .chain(further)
            .map_ok(move |rows| reader.objects(rows, &version));
        Ok((
            Page::streaming(objects.try_flatten().boxed(), meta),
            matches,
        ))
    }

    /// Up to `wanted` rows from `place`, which it moves past them. From then on, `self` keeps to their version.
    async fn rows(&mut self, place: &mut Place, wanted: u64) -> Result<Rows> {
        let query = self.query.clone();
        if query.order.is_empty() {
            (place.rank, place.beyond) = (Ranking::<Found>::before_position(place.passed), 0);
        }
        // Only the built-in storage is sure to show one version twice.
        let max_bytes = if self.reader.endpoint.is_built_in {
            PASS_BYTES
        } else {
            usize::MAX
        };
        loop {
            let needed = if wanted == 0 {
                0
            } else {
                place.beyond.saturating_add(wanted)
            };
            let mut ranking = Ranking::new(
                &query.order,
                &place.rank,
                needed.try_into().unwrap_or(usize::MAX),
                max_bytes,
            );
            let (version, mut memory) = self.scan(&mut ranking).await?;
            let matches = ranking.matches;
            let mut rows = ranking.into_rows();
            self.options = self.options.clone().exactly_at(&version);
            place.version = version;
            let is_last = rows.is_empty() || place.passed >= matches;
            if let Some(last) = rows.last() {
                place.rank = last.rank.to_vec();
            }
            let skipped = place.beyond.min(rows.len() as u64);
            place.beyond -= skipped;
            rows = rows.split_off(skipped as usize);
            if is_last || !rows.is_empty() {
                place.passed = place.passed.saturating_add(rows.len() as u64);
                memory
                    .iter_mut()
                    .for_each(|it| it.shrink_to(Ranking::weight_of(&rows)));
                return Ok(Rows {
                    rows,
                    matches,
                    memory,
                });
            }
        }
    }

    /// The Table of `@count`.
    pub(super) async fn counts(&self) -> Result<Encoded> {
        let mut tally = Tally::new(&self.query, PASS_BYTES);
        let (version, _memory) = self.scan(&mut tally).await?;
        let (fields, remaining) = tally.into_table();
        let mut metadata = json!({"resourceVersion": version});
        if self.query.has_window() {
            metadata["remainingItemCount"] = remaining.into();
        }
        Encoded::from_json(&format!(
            r#"{{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{metadata},{fields}}}"#
        ))
    }
}

impl Reader {
    fn objects(
        &self,
        rows: Rows,
        version: &str,
    ) -> impl futures::Stream<Item = Result<Encoded>> + use<> {
        let (reader, version) = (
            std::sync::Arc::new(self.clone()),
            std::sync::Arc::<str>::from(version),
        );
        let Rows { rows, memory, .. } = rows;
        let objects = stream::iter(rows).map(move |Ranked { row, .. }| {
            let (reader, version, _) = (reader.clone(), version.clone(), &memory);
            async move {
                match row {
                    Found::Object(object) => Ok(object),
                    Found::Key(key) => reader.object_at(&key, &version).await,
                }
            }
        });
        objects.buffered(AT_ONCE)
    }

    /// Of the built-in storage.
    async fn object_at(&self, key: &str, version: &str) -> Result<Encoded> {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        let (store, ctx) = (
            &self.endpoint.store,
            self.ctx.clone().in_namespace(namespace),
        );
        let revision = |version: Option<&str>| version?.parse::<u64>().ok();
        let stored = match store.get(&ctx, name).await {
            Ok(current) if revision(current.resource_version()) <= revision(Some(version)) => {
                current
            }
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {
                let mut options = ListOptions::default().exactly_at(version);
                options.field_selector.require("metadata.name", name);
                store
                    .list(&ctx, &options)
                    .await?
                    .items
                    .try_next()
                    .await?
                    .ok_or_else(too_old)?
            }
        };
        self.present(stored).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_place_survives_its_token_and_damage_is_a_bad_request() {
        let mut random = fastrand::Rng::with_seed(26);
        let read =
            |token: &str| Place::of(&ListOptions::default().with_page(1, Some(token.into())));
        for _ in 0..1_000 {
            let place = Place {
                version: String::from_iter((0..random.u8(..9)).map(|_| random.char(..))),
                now: random.i64(..),
                passed: random.u64(..),
                rank: Vec::from_iter((0..random.u8(..)).map(|_| random.u8(..))),
                beyond: random.u64(..),
            };
            let token = place.token();
            assert_eq!(read(&token).unwrap(), Some(place));
            let cut = &token[..random.usize(PREFIX.len()..token.len())];
            assert_eq!(read(cut).unwrap_err().code(), 400);
        }
    }
}
