use serde_json::Value;

use super::{Body, Call, Change, Outcome, Part, fields};
use crate::{
    api::store::Capability,
    base::{
        error::{Error, Result},
        timestamp, work,
    },
};

/// Go's figures: with 5 characters, 8 tries make a clash unlikely even among a million names.
const NAME_ATTEMPTS: usize = 8;
const SUFFIX_LENGTH: usize = 5;
const MAX_PREFIX_LENGTH: usize = 63 - SUFFIX_LENGTH;
/// No vowels, and no digits that look like them, so that no word is spelled by chance.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

const SERVER_OWNED: [&str; 5] =
    ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"];

impl Call<'_> {
    /// Creates the object in `body`. `part` is [`Part::Main`] unless the server itself is writing.
    pub(crate) async fn create(self, body: &Body, part: Part) -> Result<Outcome> {
        let _room = self.room_for(None, body.weight(Change::Replace)).await?;
        let mut object = self.decode(body)?;
        self.ensure_namespace(&mut object)?;
        for key in SERVER_OWNED {
            fields::set(fields::metadata(&mut object), key, Value::Null);
        }
        self.record_update(None, &mut object, part).await?;
        let admitted = self.mutating_admission(None, &mut object).await;
        let admitted = admitted.map_err(|error| self.about(fields::meta(&object, "name"), error))?;
        let generates = fields::meta(&object, "name").is_empty() && !fields::meta(&object, "generateName").is_empty();
        let mut attempts_left = if generates { NAME_ATTEMPTS } else { 1 };
        loop {
            if generates {
                let name = generate_name(fields::meta(&object, "generateName"));
                fields::set(fields::metadata(&mut object), "name", name);
            }
            attempts_left -= 1;
            let name = fields::meta(&object, "name").to_owned();
            // An atomic Store settles races itself, and nameless requests have nothing to collide over.
            let needs_turn = !self.endpoint.has(Capability::Atomic) && !name.is_empty() && self.endpoint.can_find();
            let _turn =
                if needs_turn { Some(self.endpoint.locks.lock(self.ctx.namespace(), &name).await) } else { None };
            self.prepare_new(&mut object, part).await.map_err(|error| self.about(&name, error))?;
            admitted.prune(&mut object, self.version)?;
            // A hook may have named it.
            let name = fields::meta(&object, "name").to_owned();
            match self.insert(&mut object).await {
                Err(error) if error.is_already_exists() && attempts_left > 0 => {}
                Err(error) if error.is_already_exists() => return Err(self.explain_clash(&name, error).await),
                created => return created.map_err(|error| self.about(&name, error)),
            }
        }
    }

    /// Stamps and checks an object that has been through mutating admission.
    pub(super) async fn prepare_new(self, object: &mut Value, part: Part) -> Result<()> {
        let endpoint = self.endpoint;
        let drops_status = self.version.status && part != Part::Whole;
        if drops_status {
            fields::set(object, "status", Value::Null);
        }
        let metadata = fields::metadata(object);
        for key in SERVER_OWNED {
            fields::set(metadata, key, Value::Null);
        }
        if !endpoint.store_owns_metadata {
            fields::set(metadata, "uid", uuid::Uuid::new_v4().to_string());
            fields::set(metadata, "creationTimestamp", timestamp::now());
            fields::set(metadata, "generation", 1);
        }
        self.run_mutate_hooks(None, object, part).await?;
        self.validate(None, object, part).await?;
        self.validating_admission(None, object).await?;
        // Kubernetes defaults an object as it reads it back, so a default status appears at once, but unchecked.
        if drops_status {
            self.version.schema.apply_defaults(object);
        }
        Ok(())
    }

    /// Stores a prepared object.
    pub(super) async fn insert(self, object: &mut Value) -> Result<Outcome> {
        let endpoint = self.endpoint;

        let name = fields::meta(object, "name");
        let looks_first = self.ctx.is_dry_run() || endpoint.needs_plain_name() && !endpoint.has(Capability::Atomic);
        if looks_first && !name.is_empty() && endpoint.can_find() && self.find_anywhere(name).await?.is_some() {
            return Err(Error::already_exists());
        }
        if self.ctx.is_dry_run() {
            return endpoint.as_if_stored(object, self.version).await.map(Outcome::Created);
        }
        if fields::meta(object, "resourceVersion").parse::<u64>().is_ok_and(|version| version > 0) {
            return Err(Error::new(500, "", "resourceVersion should not be set on objects to be created"));
        }
        fields::set(fields::metadata(object), "resourceVersion", Value::Null);
        let stored = self.encode_for_store(object).await?;
        work::commit()?;
        let created = endpoint.backend.create(self.ctx, stored).await?;
        self.present(created).await.map(Outcome::Created)
    }

    async fn explain_clash(self, name: &str, error: Error) -> Error {
        let error = self.about(name, error);
        let existing = if self.endpoint.can_find() { self.find(name).await.ok().flatten() } else { None };
        match existing.and_then(|existing| existing.decode::<Value>().ok()) {
            Some(existing) if fields::is_deleting(&existing) => error.prefixed("object is being deleted: "),
            _ => error,
        }
    }
}

fn generate_name(prefix: &str) -> String {
    let mut name = prefix[..prefix.floor_char_boundary(MAX_PREFIX_LENGTH)].to_owned();
    name.extend((0..SUFFIX_LENGTH).map(|_| char::from(SUFFIX_ALPHABET[fastrand::usize(..SUFFIX_ALPHABET.len())])));
    name
}
