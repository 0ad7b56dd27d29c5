//! The credentials of a server that has no cluster.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::RwLock;
use serde_json::{Value, json};

use crate::{
    api::auth::{Authenticator, Credentials, User},
    base::{
        error::{Result, ServerError},
        tls::{Authority, Pair},
    },
};

const TOKEN_BYTES: usize = 32;

/// A certificate for loopback, and the users who have been given a token. Clones share the users.
#[derive(Clone)]
pub(crate) struct Standalone {
    pub(super) port: u16,
    pub(crate) serving: Pair,
    pub(crate) ca: String,
    /// By the hash of their token, so that looking one up leaks nothing of it.
    users: Arc<RwLock<HashMap<Vec<u8>, User>>>,
}

impl Standalone {
    /// With a new certificate.
    pub(crate) fn new(port: u16) -> Result<Self, ServerError> {
        let authority = Authority::generate("kube-delegate")?;
        let serving = authority.issue_serving(&["localhost", "127.0.0.1"])?;
        Ok(Self::with_certificate(
            port,
            authority.cert_pem().into(),
            serving,
        ))
    }

    pub(crate) fn with_certificate(port: u16, ca: String, serving: Pair) -> Self {
        Self {
            port,
            serving,
            ca,
            users: Arc::default(),
        }
    }

    pub(crate) fn new_token() -> Result<String, ServerError> {
        let mut secret = [0; TOKEN_BYTES];
        aws_lc_rs::rand::fill(&mut secret)
            .map_err(|_| ServerError::new("the system gives no random numbers"))?;
        Ok(BASE64_STANDARD.encode(secret))
    }

    /// Whether `new_token` could have made it.
    pub(crate) fn is_token(text: &str) -> bool {
        BASE64_STANDARD
            .decode(text)
            .is_ok_and(|secret| secret.len() == TOKEN_BYTES)
    }

    /// Lets the bearer of `token` in as `user`.
    pub(crate) fn let_in(&self, user: User, token: &str) {
        self.users.write().insert(hash(token), user);
    }

    /// Lets `user` in with a new token.
    pub(crate) fn kubeconfig(&self, address: SocketAddr, user: User) -> Result<Value, ServerError> {
        let token = Self::new_token()?;
        let kubeconfig = self.kubeconfig_with_token(address, &user.name, &token);
        self.let_in(user, &token);
        Ok(kubeconfig)
    }

    /// The credential is a token, so that kubectl's `--token` takes its place.
    pub(crate) fn kubeconfig_with_token(
        &self,
        address: SocketAddr,
        name: &str,
        token: &str,
    ) -> Value {
        let cluster = json!({"server": format!("https://{address}"), "certificate-authority-data": BASE64_STANDARD.encode(&self.ca)});
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "kube-delegate",
            "clusters": [{"name": "kube-delegate", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "kube-delegate", "context": {"cluster": "kube-delegate", "user": name}}],
        })
    }
}

fn hash(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().into()
}

impl Authenticator for Standalone {
    async fn authenticate(&self, credentials: &Credentials<'_>) -> Result<Option<User>> {
        Ok(credentials
            .bearer_token()
            .and_then(|token| self.users.read().get(&hash(token)).cloned()))
    }
}
