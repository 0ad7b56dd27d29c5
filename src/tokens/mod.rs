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
use tokio_util::sync::CancellationToken;

use self::{bearers::Bearers, expiry::Expiry, quota::Quota, signing::Signer, store::TokenStore, token::Token};
use crate::{Delegate, ServerBuilder, ServerError};

/// Serves Tokens from the server's storage, and accepts them as credentials.
pub(crate) fn add_to(server: ServerBuilder, options: &TokenOptions) -> Result<ServerBuilder, ServerError> {
    let lifetimes = options.lifetimes()?;
    let storage = server.storage();
    let signer = Signer::new(&storage);
    let encoded = storage.raw(Token::crd_name());

    let stopped = CancellationToken::new();
    let store = TokenStore {
        tokens: storage.store(),
        signer: signer.clone(),
        quota: Quota::new(encoded.clone(), options),
        _stops_expiry: stopped.clone().drop_guard(),
    };
    let delegate = Delegate::new(store)
        .create_on_update(false)
        .mutate(move |ctx, old, new: Token| async move { new.settled(&ctx, old, lifetimes) });

    // Every replica does this. A periodic task would need a Lease, which an installation may have no right to.
    let expiry = Expiry::new(&storage, options.token_keep_expired);
    let start_expiry = async {
        tokio::spawn(stopped.run_until_cancelled_owned(expiry.run()));
        Ok(())
    };
    Ok(server.authenticator(Bearers::new(signer, encoded)).resource(delegate).on_start("token-expiry", start_expiry))
}
