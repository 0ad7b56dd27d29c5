//! The Token API: credentials that users make for themselves. Its Store is the reference for a hand-written one.

mod bearers;
mod expiry;
mod options;
mod quota;
mod signing;
mod store;
mod token;

use kube::CustomResourceExt;
pub(crate) use options::TokenOptions;

use self::{
    bearers::Bearers, expiry::Expiry, quota::Quota, signing::Signer, store::TokenStore,
    token::Token,
};
use crate::{Delegate, ServerBuilder, ServerError};

/// Serves Tokens from the server's storage, and accepts them as credentials.
pub(crate) fn add_to(
    server: ServerBuilder,
    options: &TokenOptions,
) -> Result<ServerBuilder, ServerError> {
    let lifetimes = options.lifetimes()?;
    let storage = server.storage();
    let signer = Signer::new(&storage);
    let encoded = storage.raw(Token::crd_name());

    let store = TokenStore {
        tokens: storage.store(),
        signer: signer.clone(),
        quota: Quota::new(encoded.clone(), options),
    };
    let delegate = Delegate::new(store)
        .create_on_update(false)
        .mutate(move |ctx, old, new: Token| async move { new.settled(&ctx, old, lifetimes) });

    // Every replica does this. A periodic task would need a Lease, which an installation may have no right to.
    let expiry = Expiry::new(&storage, options.token_keep_expired);
    Ok(server
        .authenticator(Bearers::new(signer, encoded))
        .resource(delegate)
        .on_every_replica(expiry.run()))
}
