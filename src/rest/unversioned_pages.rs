//! The pages of a Store whose lists have no version.
//!
//! A watch can go on only from the version of the whole list. client-go takes that from the first page, and
//! kube-rs from the last, so every page has to carry it.

use serde::{Deserialize, Serialize};

use super::{Call, Page, content_version::ListState, filter::Filter};
use crate::{
    api::store::{List, ListOptions, Verb, from_token, to_token},
    base::{
        error::{Error, Result},
        object::Encoded,
    },
};

/// Tells our continue tokens from the Store's own.
const PREFIX: &str = "unversioned.";

/// How far a client has come. It travels as the continue token, so any replica can go on.
#[derive(Deserialize, Serialize)]
pub(super) struct Place {
    /// The Store's token for the next page.
    next: Option<String>,
    /// The version that the whole list had at the start.
    version: String,
    sent: ListState,
}

impl Place {
    /// `None` if there is no token, or it is the Store's.
    pub(super) fn of(options: &ListOptions) -> Result<Option<Self>> {
        let Some(token) = options
            .continue_token()
            .and_then(|token| token.strip_prefix(PREFIX))
        else {
            return Ok(None);
        };
        from_token(token)
            .map(Some)
            .ok_or_else(|| Error::bad_request("invalid continue token"))
    }

    fn token(&self) -> String {
        format!("{PREFIX}{}", to_token(self))
    }
}

impl Call<'_> {
    /// Whether `first` is only a part of a list that has no version, and that a client may watch from.
    pub(super) fn needs_whole_version(self, first: &List<Encoded>, options: &ListOptions) -> bool {
        let is_first_of_several =
            options.continue_token.is_none() && first.meta.continue_token.is_some();
        is_first_of_several
            && first.meta.resource_version.is_none()
            && self.endpoint.verbs.contains(Verb::Watch)
    }

    pub(super) async fn first_unversioned_page(
        self,
        filter: Filter,
        options: &ListOptions,
    ) -> Result<Page> {
        let everything = self
            .list_whole(&ListOptions {
                limit: None,
                ..options.clone()
            })
            .await?;
        let whole = Page::new(everything, filter.clone(), options).await?;
        // As in Kubernetes, a list at any version may ignore the limit. Informers ask so, and get one consistent page.
        if options.limit.is_none() || options.resource_version() == Some("0") {
            return Ok(whole);
        }
        let version = whole.meta().resource_version.clone();
        drop(whole);
        // The first page is read again, since none may be older than the version that it carries.
        self.unversioned_page(
            Place {
                next: None,
                version,
                sent: ListState::default(),
            },
            filter,
            options,
        )
        .await
    }

    pub(super) async fn unversioned_page(
        self,
        place: Place,
        filter: Filter,
        options: &ListOptions,
    ) -> Result<Page> {
        let options = ListOptions {
            continue_token: place.next,
            resource_version: None,
            exact: false,
            ..options.clone()
        };
        let list = self.page_from_store(&options).await?;
        let mut page = Page::new(list, filter, &options).await?;
        let objects = page.collect_objects().await?;
        let sent = place.sent.with(&objects);
        let mut meta = page.meta().clone();
        match meta.continue_token.take() {
            // This differs from the earlier pages' only if something changed on the way. It is what the client has.
            None => meta.resource_version = sent.version(),
            next => {
                meta.resource_version = place.version.clone();
                meta.continue_token = Some(
                    Place {
                        next,
                        version: place.version,
                        sent,
                    }
                    .token(),
                );
            }
        }
        Ok(Page::of(objects, meta))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_token_of_the_store_survives_and_damage_is_a_bad_request() {
        let mut random = fastrand::Rng::with_seed(1);
        let read =
            |token: &str| Place::of(&ListOptions::default().with_page(1, Some(token.into())));
        for _ in 0..2_000 {
            let next: String = (0..random.usize(..20)).map(|_| random.char(..)).collect();
            assert!(read(&next).unwrap().is_none());
            let token = Place {
                next: Some(next.clone()),
                version: "v".into(),
                sent: ListState::default(),
            }
            .token();
            assert_eq!(read(&token).unwrap().unwrap().next, Some(next));
            let cut = &token[..random.usize(PREFIX.len()..token.len())];
            assert_eq!(read(cut).err().unwrap().code(), 400);
        }
    }
}
