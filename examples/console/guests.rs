//! The API servers inside the machines. The operator names them: an address in the object would let
//! whoever edits a machine aim the server at anything that it can reach.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use kube::{
    Config, ResourceExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use kube_delegate::{BoxError, Error, Result, route::Proxy};

use crate::machine::Machine;

/// By `NAMESPACE/NAME`.
#[derive(Clone, Default)]
pub(crate) struct Guests(Arc<BTreeMap<String, Proxy>>);

impl Guests {
    pub(crate) async fn read(file: Option<PathBuf>) -> Result<Self, BoxError> {
        let Some(file) = file else {
            return Ok(Self::default());
        };
        let kubeconfig = Kubeconfig::read_from(file)?;
        let mut proxies = BTreeMap::new();
        for context in &kubeconfig.contexts {
            let options = KubeConfigOptions {
                context: Some(context.name.clone()),
                ..KubeConfigOptions::default()
            };
            let config = Config::from_custom_kubeconfig(kubeconfig.clone(), &options).await?;
            proxies.insert(context.name.clone(), Proxy::from_config(config)?);
        }
        Ok(Self(Arc::new(proxies)))
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    pub(crate) fn proxy(&self, machine: &Machine) -> Result<Proxy> {
        let name = format!(
            "{}/{}",
            machine.namespace().unwrap_or_default(),
            machine.name_any()
        );
        self.0
            .get(&name)
            .cloned()
            .ok_or_else(|| Error::conflict("it runs no API server that --guests names"))
    }
}
