use std::sync::{Arc, OnceLock};

use crate::base::error::{BoxError, NoCluster};

/// Lets Stores be given a client before the flags that say which cluster it is for have been read.
#[derive(Default)]
pub(super) struct LateClient(Arc<OnceLock<kube::Client>>);

impl LateClient {
    pub(super) fn bind(&self, client: &kube::Client) {
        self.0.get_or_init(|| client.clone());
    }

    pub(super) fn handle(&self) -> kube::Client {
        let bound = self.0.clone();
        let forward = tower::service_fn(move |request| {
            let client = bound.get().cloned();
            async move {
                let client = client.ok_or(NoCluster)?;
                Ok::<_, BoxError>(client.send(request).await?)
            }
        });
        kube::Client::new(forward, "default")
    }
}
