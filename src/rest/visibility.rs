//! Objects that exist only for some callers.

use std::sync::Arc;

use super::{Call, without_waiting};
use crate::{
    api::{auth::User, store::List, watch::Watch},
    base::{error::Result, object::Encoded},
};

/// Given a caller and an object in the storage version.
pub(crate) type Visibility = Arc<dyn Fn(&User, Encoded) -> Result<bool> + Send + Sync>;

impl Call<'_> {
    /// `found`, unless it is hidden from the caller.
    pub(super) async fn if_visible(self, found: Option<Encoded>) -> Result<Option<Encoded>> {
        let (Some(is_own), Some(object)) = (self.own_objects(), &found) else {
            return Ok(found);
        };
        let is_visible = is_own(object)? || self.ctx.may_see_everything().await?;
        Ok(found.filter(|_| is_visible))
    }

    pub(super) async fn visible_in_list(self, list: List<Encoded>) -> Result<List<Encoded>> {
        let Some(is_own) = self.own_objects() else {
            return Ok(list);
        };
        Ok(if self.ctx.may_see_everything().await? {
            list
        } else {
            list.try_filter(is_own)
        })
    }

    pub(super) async fn visible_in_watch(self, watch: Watch<Encoded>) -> Result<Watch<Encoded>> {
        let Some(is_own) = self.own_objects() else {
            return Ok(watch);
        };
        Ok(if self.ctx.may_see_everything().await? {
            watch
        } else {
            watch.narrowed(is_own)
        })
    }

    /// The Delegate's test for this caller, if it has one.
    fn own_objects(self) -> Option<impl Fn(&Encoded) -> Result<bool> + Send + Sync + use<>> {
        let visibility = self.endpoint.visibility.clone()?;
        let endpoint = self.endpoint.clone();
        let user = self.ctx.user.clone();
        Some(move |stored: &Encoded| {
            visibility(
                &user,
                without_waiting(endpoint.present(stored.clone(), &endpoint.definition.storage))?,
            )
        })
    }
}
