//! POST to a collection.

use serde_json::Value;

use super::{Body, Call, Outcome, Part, fields, strategy::clear_system_metadata};
use crate::{
    api::store::Capability,
    base::{
        error::{Error, Result},
        timing,
    },
};

/// Go's figures: with 5 characters, 8 tries make a clash unlikely even among a million names.
const NAME_ATTEMPTS: usize = 8;
const SUFFIX_LENGTH: usize = 5;
const MAX_PREFIX_LENGTH: usize = 63 - SUFFIX_LENGTH;
/// No vowels, and no digits that look like them, so that no word is spelled by chance.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

impl Call<'_> {
    pub(super) async fn create_from(self, body: &Body, part: Part) -> Result<Outcome> {
        let mut object = self.decode(body)?;
        self.ensure_namespace(&mut object)?;
        clear_system_metadata(&mut object);
        self.update_managed_fields(None, &mut object, part).await?;
        let admitted = self.mutating_admission(None, &mut object).await;
        let admitted =
            admitted.map_err(|error| self.about(fields::meta(&object, "name"), error))?;
        let generates = fields::meta(&object, "name").is_empty()
            && !fields::meta(&object, "generateName").is_empty();
        let mut attempts_left = if generates { NAME_ATTEMPTS } else { 1 };
        loop {
            if generates {
                let name = generate_name(fields::meta(&object, "generateName"));
                fields::set(fields::metadata(&mut object), "name", name);
            }
            attempts_left -= 1;
            let name = fields::meta(&object, "name").to_owned();
            // An atomic Store settles races itself, and nameless requests have nothing to collide over.
            let needs_lock = !self.endpoint.has(Capability::Atomic)
                && !name.is_empty()
                && self.endpoint.can_find();
            let _lock = if needs_lock {
                Some(self.endpoint.locks.lock(self.ctx.namespace(), &name).await)
            } else {
                None
            };
            self.prepare_for_create(&mut object, part)
                .await
                .map_err(|error| self.about(&name, error))?;
            admitted.prune(&mut object, self.version)?;
            // A hook may have named it.
            let name = fields::meta(&object, "name").to_owned();
            match self.insert(&mut object).await {
                Err(error) if error.is_already_exists() && attempts_left > 0 => {}
                Err(error) if error.is_already_exists() => {
                    return Err(self.explain_clash(&name, error).await);
                }
                created => return created.map_err(|error| self.about(&name, error)),
            }
        }
    }

    /// Stores a prepared object.
    pub(super) async fn insert(self, object: &mut Value) -> Result<Outcome> {
        let endpoint = self.endpoint;

        let name = fields::meta(object, "name");
        let looks_first = self.ctx.is_dry_run()
            || endpoint.needs_plain_name() && !endpoint.has(Capability::Atomic);
        if looks_first && !name.is_empty() && endpoint.can_find() && self.is_taken(name).await? {
            return Err(Error::already_exists());
        }
        if self.ctx.is_dry_run() {
            return endpoint
                .as_if_stored(object, self.version)
                .await
                .map(Outcome::Created);
        }
        if fields::meta(object, "resourceVersion")
            .parse::<u64>()
            .is_ok_and(|version| version > 0)
        {
            return Err(Error::new(
                500,
                "",
                "resourceVersion should not be set on objects to be created",
            ));
        }
        fields::set(fields::metadata(object), "resourceVersion", Value::Null);
        let mut stored = self.encode_for_store(object, None).await?;
        let mut reveals = Vec::new();
        for hook in &endpoint.create_hooks {
            let key = stored.key();
            let (completed, reveal) = hook(self.ctx, stored).await?;
            if completed.key() != key {
                return Err(Error::internal("`reply_to_create` renamed the object"));
            }
            stored = completed;
            reveals.push(reveal);
        }
        timing::begin_write()?;
        let mut created = endpoint.store.create(self.ctx, stored).await?;
        for reveal in reveals {
            created = reveal(created)?;
        }
        self.present(created).await.map(Outcome::Created)
    }

    async fn explain_clash(self, name: &str, error: Error) -> Error {
        let error = self.about(name, error);
        let existing = if self.endpoint.can_find() {
            self.find(name).await.ok().flatten()
        } else {
            None
        };
        match existing.and_then(|existing| existing.decode::<Value>().ok()) {
            Some(existing) if fields::is_deleting(&existing) => {
                error.prefixed("object is being deleted: ")
            }
            _ => error,
        }
    }
}

fn generate_name(prefix: &str) -> String {
    let mut name = prefix[..prefix.floor_char_boundary(MAX_PREFIX_LENGTH)].to_owned();
    name.extend(
        (0..SUFFIX_LENGTH)
            .map(|_| char::from(SUFFIX_ALPHABET[fastrand::usize(..SUFFIX_ALPHABET.len())])),
    );
    name
}
