//! The program's say in a write: the closures given to its Delegate. They see the storage version.

use serde_json::Value;

use super::{Call, Hook, Part, convert::prune};
use crate::base::error::{Error, Result};

impl Call<'_> {
    pub(super) async fn run_mutate_hooks(
        self,
        old: Option<&Value>,
        new: &mut Value,
        part: Part,
    ) -> Result<()> {
        // A hook is only ever shown its own kind.
        self.check_kind(new)?;
        for hook in &self.endpoint.mutators {
            let mutated = match self.run_hook(hook, old, new).await {
                Ok(mutated) => mutated,
                // If the object did not even fit the hook's type, the schema says why more clearly.
                Err(error) if error.code() == 400 => {
                    return Error::check(self.causes(old, new, part)).and(Err(error));
                }
                Err(error) => return Err(error),
            };
            *new = self.endpoint.convert(mutated, self.version).await?;
            prune(new, self.version)?;
            self.version.schema.apply_defaults(new);
            self.ensure_namespace(new)?;
        }
        Ok(())
    }

    pub(super) async fn run_validate_hooks(self, old: Option<&Value>, new: &Value) -> Result<()> {
        for hook in &self.endpoint.validators {
            self.run_hook(hook, old, new).await?;
        }
        Ok(())
    }

    pub(super) async fn run_delete_hooks(self, object: &Value) -> Result<()> {
        for hook in &self.endpoint.delete_validators {
            self.run_hook(hook, None, object).await?;
        }
        Ok(())
    }

    async fn run_hook<R>(self, hook: &Hook<R>, old: Option<&Value>, new: &Value) -> Result<R> {
        let storage = &self.endpoint.definition.storage;
        let old = match old {
            Some(old) => Some(self.endpoint.in_version(old, storage).await?),
            None => None,
        };
        let new = self.endpoint.in_version(new, storage).await?;
        hook(self.ctx, old.as_deref(), &new).await
    }
}
