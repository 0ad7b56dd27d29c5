//! Who is calling, and what they may do.

mod attributes;
mod authenticator;
mod authorizer;
mod user;

pub use attributes::Attributes;
pub(crate) use authenticator::DynAuthenticator;
pub use authenticator::{Authenticator, Credentials};
pub(crate) use authorizer::{AllowAll, DynAuthorizer, decide};
pub use authorizer::{Authorizer, Decision};
pub use user::User;
