//! Who is calling, and what they may do.

mod attributes;
mod authenticator;
mod authorizer;
mod chain;
pub(crate) mod controllers;
mod user;

pub use attributes::Attributes;
pub(crate) use authenticator::DynAuthenticator;
pub use authenticator::{Authenticator, Credentials};
pub(crate) use authorizer::DynAuthorizer;
pub use authorizer::{Authorizer, Decision};
pub(crate) use chain::Authorizers;
pub use user::User;
