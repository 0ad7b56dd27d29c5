//! Who is calling: the first of front proxy, client certificate, custom authenticator and TokenReview.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::digest;
use http::HeaderMap;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::Api;
use rustls::pki_types::UnixTime;

use super::{
    AuthenticationOptions, Peer,
    reviews::{Reviews, submit},
    trust_source::LiveTrust,
};
use crate::{
    api::auth::{Credentials, DynAuthenticator, User},
    base::error::{Error, Result, ServerError},
};

/// A review can outlive its request, so what it holds is bounded. Real tokens are far shorter.
const MAX_TOKEN_BYTES: usize = 64 * 1024;

/// The caller, before any impersonation.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub user: Arc<User>,
    /// It came from a custom authenticator, which may change its mind at any moment.
    pub revocable: bool,
}

pub(crate) struct Authentication {
    trust: LiveTrust,
    /// Stands in for the cluster where there is none. Like the cluster's, its users may impersonate.
    standalone: Option<Arc<dyn DynAuthenticator>>,
    custom: Vec<Arc<dyn DynAuthenticator>>,
    tokens: Option<TokenReviewer>,
    anonymous: Arc<User>,
}

impl Authentication {
    /// Without a client, only the flags' CA files and `custom` recognize anybody.
    pub(crate) async fn start(
        options: AuthenticationOptions,
        client: Option<kube::Client>,
        custom: Vec<Arc<dyn DynAuthenticator>>,
    ) -> Result<Self, ServerError> {
        let ttl = options.authentication_token_webhook_cache_ttl;
        let tokens = client.clone().map(|client| TokenReviewer {
            api: Api::all(client),
            reviews: Reviews::new(),
            ttl,
        });
        let trust = LiveTrust::start(options, client).await?;
        Ok(Self {
            trust,
            standalone: None,
            custom,
            tokens,
            anonymous: Arc::new(User::anonymous()),
        })
    }

    /// For a server with no cluster.
    pub(crate) async fn standalone(
        users: Arc<dyn DynAuthenticator>,
        custom: Vec<Arc<dyn DynAuthenticator>>,
    ) -> Result<Self, ServerError> {
        Ok(Self {
            standalone: Some(users),
            ..Self::start(AuthenticationOptions::default(), None, custom).await?
        })
    }

    /// A caller is anonymous only if none of their credentials was rejected.
    pub(crate) async fn authenticate(&self, peer: &Peer, headers: &HeaderMap) -> Result<Identity> {
        let lasting = |user| Identity {
            user,
            revocable: false,
        };
        let rejection = match self.by_certificate(peer, headers) {
            Ok(Some(user)) => return Ok(lasting(user)),
            Ok(None) => None,
            Err(rejection) => Some(rejection),
        };
        let credentials = Credentials { headers };
        let standalone = self.standalone.iter().map(|users| (users, false));
        for (authenticator, revocable) in
            standalone.chain(self.custom.iter().map(|custom| (custom, true)))
        {
            if let Some(user) = authenticator.authenticate_boxed(&credentials).await? {
                return Ok(Identity {
                    user: Arc::new(user.authenticated()),
                    revocable,
                });
            }
        }
        match (credentials.bearer_token(), &self.tokens, rejection) {
            (Some(token), Some(tokens), _) => tokens
                .user(token)
                .await?
                .map(lasting)
                .ok_or_else(Error::unauthorized),
            (Some(_), None, _) => Err(Error::unauthorized()),
            (None, _, Some(rejection)) => Err(Error::unauthorized().with_source(rejection)),
            (None, _, None) => Ok(lasting(self.anonymous.clone())),
        }
    }

    /// Whether the connection carries many users' requests, as kube-apiserver's does.
    pub(crate) fn is_front_proxy(&self, peer: &Peer) -> bool {
        let verdict = peer.verdict(&self.trust.current.load(), UnixTime::now);
        verdict
            .as_ref()
            .is_some_and(|verdict| verdict.is_front_proxy)
    }

    fn by_certificate(
        &self,
        peer: &Peer,
        headers: &HeaderMap,
    ) -> Result<Option<Arc<User>>, String> {
        let trust = self.trust.current.load();
        let verdict = peer.verdict(&trust, UnixTime::now);
        let Some(verdict) = verdict.as_ref() else {
            return Ok(None);
        };
        let proxy = trust
            .front_proxy
            .as_ref()
            .filter(|_| verdict.is_front_proxy);
        match proxy
            .and_then(|proxy| proxy.user(headers))
            .map(Arc::new)
            .or_else(|| verdict.user.clone())
        {
            Some(user) => Ok(Some(user)),
            None => verdict.rejection.clone().map_or(Ok(None), Err),
        }
    }
}

/// Tokens are remembered only by their hashes.
struct TokenReviewer {
    api: Api<TokenReview>,
    reviews: Arc<Reviews<TokenHash, Option<Arc<User>>>>,
    ttl: Duration,
}

type TokenHash = [u8; digest::SHA256_OUTPUT_LEN];

impl TokenReviewer {
    async fn user(&self, token: &str) -> Result<Option<Arc<User>>> {
        if token.len() > MAX_TOKEN_BYTES {
            return Ok(None);
        }
        let mut hash = TokenHash::default();
        hash.copy_from_slice(digest::digest(&digest::SHA256, token.as_bytes()).as_ref());
        match self.reviews.remembered(hash, |known| *known == hash) {
            Some(user) => Ok(user),
            None => self.ask(hash, token).await,
        }
    }

    fn ask(
        &self,
        hash: TokenHash,
        token: &str,
    ) -> impl Future<Output = Result<Option<Arc<User>>>> + use<> {
        let (api, ttl) = (self.api.clone(), self.ttl);
        // `token` is optional in some versions of the Kubernetes types and required in others.
        let spec = serde_json::from_value::<TokenReviewSpec>(serde_json::json!({ "token": token }));
        let review = async move {
            let review = TokenReview {
                spec: spec?,
                ..Default::default()
            };
            let status = submit(&api, &review)
                .await?
                .status
                .ok_or("the answer has no status")?;
            let user = status
                .user
                .filter(|_| status.authenticated == Some(true))
                .map(|info| User {
                    name: info.username.unwrap_or_default(),
                    uid: info.uid.unwrap_or_default(),
                    groups: info.groups.unwrap_or_default(),
                    extra: info.extra.unwrap_or_default(),
                });
            Ok((user.map(|user| Arc::new(user.authenticated())), ttl))
        };
        self.reviews.ask(hash, review, |error| {
            Error::internal_shown("the cluster could not be asked whose token this is")
                .with_source(error)
        })
    }
}
