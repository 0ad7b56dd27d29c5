use serde_json::Value;

use super::{Action, Body, Call, Change, decode::report};
use crate::{
    api::admission::Operation,
    base::{
        error::{Error, Result},
        work,
    },
};

impl Call<'_> {
    /// A POST to an action subresource.
    pub(crate) async fn act(self, name: &str, action: &Action, body: &Body) -> Result<Value> {
        if self.ctx.is_dry_run() {
            return Err(Error::bad_request("dryRun is not supported on an action"));
        }
        let _room = self.room_for(None, body.weight(Change::Replace)).await?;
        let mut request = if body.bytes.trim_ascii().is_empty() {
            Value::Object(serde_json::Map::new())
        } else {
            let parsed = body.parse().map_err(Error::bad_request)?;
            report(self.ctx, parsed.duplicates, &[]).map_err(Error::bad_request)?;
            parsed.value
        };
        let stored = self.find(name).await?.ok_or_else(Error::not_found)?;
        self.admit_unstored(self.review(Operation::Connect, name, None), Some(&mut request)).await?;
        let object = self.endpoint.present(stored, &self.endpoint.definition.storage).await?;
        work::commit()?;
        (action.handler)(self.ctx, object, request).await
    }
}
