//! The credentials of a server that has no cluster.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::RwLock;
use serde_json::{Value, json};

use crate::{
    api::auth::{Attributes, Authenticator, Authorizer, Credentials, Decision, User},
    base::{
        error::{Result, ServerError},
        tls::{Authority, Pair},
    },
};

/// A certificate made for this run, and the users who have been given a token. Clones share the users.
#[derive(Clone)]
pub(crate) struct Standalone {
    pub(super) port: u16,
    pub(super) serving: Pair,
    ca: String,
    /// By the hash of their token, so that looking one up leaks nothing of it.
    users: Arc<RwLock<HashMap<Vec<u8>, User>>>,
}

impl Standalone {
    pub(crate) fn new(port: u16) -> Result<Self, ServerError> {
        let authority = Authority::generate("kube-delegate")?;
        let serving = authority.issue_serving(&["localhost", "127.0.0.1"])?;
        Ok(Self { port, serving, ca: authority.cert_pem().into(), users: Arc::default() })
    }

    /// Lets `user` in. The credential is a token, so that kubectl's `--token` takes its place.
    pub(crate) fn kubeconfig(&self, address: SocketAddr, user: User) -> Result<Value, ServerError> {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret).map_err(|_| ServerError::new("the system gives no random numbers"))?;
        let (token, name) = (BASE64_STANDARD.encode(secret), user.name.clone());
        self.users.write().insert(hash(&token), user);
        let cluster = json!({"server": format!("https://{address}"), "certificate-authority-data": BASE64_STANDARD.encode(&self.ca)});
        Ok(json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "kube-delegate",
            "clusters": [{"name": "kube-delegate", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "kube-delegate", "context": {"cluster": "kube-delegate", "user": name}}],
        }))
    }
}

fn hash(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().into()
}

impl Authenticator for Standalone {
    async fn authenticate(&self, credentials: &Credentials<'_>) -> Result<Option<User>> {
        Ok(credentials.bearer_token().and_then(|token| self.users.read().get(&hash(token)).cloned()))
    }
}

/// With no RBAC to ask, whoever has been let in may do anything.
impl Authorizer for Standalone {
    async fn authorize(&self, user: &User, _: &Attributes) -> Result<Decision> {
        Ok(if user.is_anonymous() { Decision::deny("") } else { Decision::allow() })
    }
}
