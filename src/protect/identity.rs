//! What tells one database from any other. It is an object in the database, so that every kind of copy has it too.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    api::{context::Context, store::Store},
    base::{error::Result, object::Encoded},
    storage::Storage,
};

const RESOURCE: &str = "databases.internal.delegate.example.com";
const NAME: &str = "this";

#[derive(Deserialize, Serialize)]
pub(super) struct Identity {
    pub id: String,
    /// The clusters that it has served, each known by the uid of its namespace `kube-system`.
    pub clusters: BTreeSet<String>,
    /// `resume` has accepted the loss of any commit up to this revision.
    pub resumed_at: u64,
}

pub(crate) async fn database_id(storage: &Storage) -> Result<String> {
    Ok(Identity::read(storage).await?.id)
}

/// `None` if the database has yet to be given one.
#[cfg(feature = "sqlite")]
pub(crate) async fn find_database_id(storage: &Storage) -> Result<Option<String>> {
    Ok(Identity::find(storage).await?.map(|it| it.id))
}

impl Identity {
    /// A database that has none is given one.
    pub(super) async fn read(storage: &Storage) -> Result<Self> {
        loop {
            if let Some(found) = Self::find(storage).await? {
                return Ok(found);
            }
            let new = Self {
                id: uuid::Uuid::new_v4().to_string(),
                clusters: BTreeSet::new(),
                resumed_at: 0,
            };
            match storage
                .raw(RESOURCE)
                .create(&Context::ignoring_hold(), new.encode()?)
                .await
            {
                Err(error) if error.is_already_exists() => {}
                created => return created.map(|_| new),
            }
        }
    }

    async fn find(storage: &Storage) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Stored {
            identity: Identity,
        }
        match storage
            .raw(RESOURCE)
            .get(&Context::ignoring_hold(), NAME)
            .await
        {
            Err(error) if error.is_not_found() => Ok(None),
            found => Ok(Some(found?.decode::<Stored>()?.identity)),
        }
    }

    /// Writes it at a revision above `floor`.
    pub(super) async fn write(&self, storage: &Storage, floor: u64) -> Result<()> {
        storage
            .raw(RESOURCE)
            .writing_above(floor)
            .update(&Context::ignoring_hold(), self.encode()?)
            .await
            .map(drop)
    }

    fn encode(&self) -> Result<Encoded> {
        Encoded::new(&json!({
            "apiVersion": "internal.delegate.example.com/v1",
            "kind": "Database",
            "metadata": {"name": NAME},
            "identity": self,
        }))
    }
}
