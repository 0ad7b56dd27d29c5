//! Who is shown what has been kept.

use compact_str::CompactString;
use serde::Deserialize;

use super::{Past, Source};
use crate::{
    api::{auth::Attributes, definition::deleted::NAMESPACE_UID},
    base::{
        error::{Error, Result},
        object::Encoded,
    },
    rest::Call,
    semantics::selector::FieldSelector,
};

impl Call<'_> {
    /// The uid of the one namespace whose past the caller may see. `None` if they may see that of any.
    ///
    /// RBAC names a namespace, and so cannot tell one from an earlier one of the same name.
    pub(crate) async fn confinement(self) -> Result<Option<String>> {
        let Some(Past::Revisions(source) | Past::Deleted(source)) = &self.endpoint.past else {
            return Ok(None);
        };
        let Source {
            store,
            is_behind_a_store,
            ..
        } = &**source;
        if *is_behind_a_store && !self.ctx.may_see_everything().await? {
            return Err(Error::forbidden(
                "its Store may hide objects or fields, so its past is only for those who have this verb on every resource",
            ));
        }
        let everywhere = Attributes {
            namespace: CompactString::default(),
            ..self.ctx.attributes.clone()
        };
        if self.ctx.namespace().is_none() || self.ctx.authorize(&everywhere).await?.is_allowed() {
            return Ok(None);
        }
        // What has no uid noted is of no namespace, and neither is a caller whose namespace is gone.
        let uid = store.namespace_uid(self.ctx).await?;
        Ok(uid.map(|uid| if uid.is_empty() { "none".into() } else { uid }))
    }

    /// For a list of deleted objects. As a term, it is applied wherever the objects or their columns are read.
    pub(in crate::rest) fn term_for_this_namespace(self) -> FieldSelector {
        let mut term = FieldSelector::default();
        if let Some(uid) = &self.ctx.namespace_uid {
            term.require(&format!("metadata.annotations[{NAMESPACE_UID}]"), uid);
        }
        term
    }

    /// The same test, for one deleted object.
    pub(in crate::rest) fn is_of_this_namespace(self, copy: &Encoded) -> bool {
        #[derive(Deserialize)]
        struct Metadata {
            annotations: serde_json::Value,
        }
        self.ctx.namespace_uid.as_ref().is_none_or(|uid| {
            serde_json::from_str::<Metadata>(copy.metadata_json())
                .is_ok_and(|it| it.annotations[NAMESPACE_UID] == *uid)
        })
    }
}
