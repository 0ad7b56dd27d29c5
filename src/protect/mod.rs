//! Keeps the cluster from deleting what the objects in a database own.
//!
//! To the garbage collector, an owner that cannot be found has been deleted. So:
//!
//! | If | Then | See |
//! |---|---|---|
//! | The database loses writes, or is another one | Its resources are held: they answer 503 | [`monitor`], [`lease`] |
//! | Someone decides to go on without those writes | Their dependents are kept, and the hold ends | [`resume`](mod@resume) |
//! | Someone deletes a part of the installation | A policy refuses | [`uninstall`] |

pub(crate) mod dependents;
mod identity;
mod lease;
mod monitor;
mod other_cluster;
mod own_resources;
mod resume;
pub(crate) mod uninstall;

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use serde_json::Value;

#[cfg(feature = "sqlite")]
pub(crate) use self::identity::find_database_id;
pub(crate) use self::{
    identity::database_id,
    lease::HeldResource,
    monitor::Monitor,
    own_resources::OwnResources,
    resume::{ResumeOptions, resume},
};
use crate::cluster::untyped::{Result, json};

/// On an APIService, the id of the database that holds its objects. It outlasts the server's namespace.
pub(crate) const DATABASE: &str = "delegate.example.com/database";

/// Some of the resources in a database: the server's own, or those of one adopted group.
pub(crate) trait Contents: Send + Sync {
    /// The resources of which the database has the only copy now, such as `widgets.shop.example.com`.
    fn at_stake(&self) -> BTreeSet<String>;

    /// Whether a resource that was at stake has gone back to etcd, so that its objects here no longer count.
    fn has_released(&self, _resource: &str) -> bool {
        false
    }

    /// The resources that answer 503 while the database is held.
    fn resources(&self) -> BoxFuture<'_, Result<Vec<HeldResource>>>;

    /// The APIServices of those resources.
    fn api_services(&self) -> BoxFuture<'_, Result<Vec<Value>>>;

    /// Any further reason why the database does not fit the cluster.
    fn objection(&self) -> BoxFuture<'_, Result<Option<Objection>>> {
        Box::pin(async { Ok(None) })
    }

    /// Takes the resources that etcd has objects of too away from etcd. They stay held.
    fn keep_database(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Makes the cluster agree with the database as it is, so that nothing is left to object to.
    fn accept<'a>(&'a self, database: &'a str) -> BoxFuture<'a, Result<()>>;
}

/// Why a database is held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Objection {
    /// Objects that the cluster knows of may be missing from it.
    Missing(String),
    /// etcd is serving other objects of the same resource, and a person has to choose between them.
    AlsoInEtcd(String),
}

/// The database that an APIService says it leads to, if it says.
fn database_of(api_service: &Value) -> Option<&str> {
    json::annotation(api_service, DATABASE)
}
