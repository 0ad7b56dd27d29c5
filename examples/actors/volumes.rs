//! Volume drivers, each discovered when it is first needed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::{core::v1::ConfigMap, storage::v1::StorageClass};
use kube::{Api, Client};
use kube_delegate::{Error, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use crate::{protocol::VolumeRequest, rpc};

/// The ConfigMap from a driver's name to its URL.
const ENDPOINTS: &str = "volume-drivers";

pub(crate) struct Drivers {
    classes: Api<StorageClass>,
    config_maps: Api<ConfigMap>,
    timeout: Duration,
    /// A cell lets one handshake run at a time, and stays empty if it fails.
    endpoints: Mutex<HashMap<String, Arc<OnceCell<String>>>>,
}

impl Drivers {
    pub(crate) fn new(client: &Client, namespace: &str, timeout: Duration) -> Self {
        let (classes, config_maps) = (
            Api::all(client.clone()),
            Api::namespaced(client.clone(), namespace),
        );
        Self {
            classes,
            config_maps,
            timeout,
            endpoints: Mutex::default(),
        }
    }

    /// The name of a StorageClass's driver, which is known to work.
    pub(crate) async fn of_class(&self, class: &str) -> Result<String> {
        let found = self
            .classes
            .get_opt(class)
            .await
            .map_err(Error::from_cluster)?;
        let driver = found
            .ok_or_else(|| Error::conflict(format!("there is no StorageClass {class:?}")))?
            .provisioner;
        self.endpoint(&driver).await.map(|_| driver)
    }

    /// Gives the volume's path.
    pub(crate) async fn create(&self, driver: &str, volume: String) -> Result<String> {
        self.call(driver, "create", volume).await
    }

    pub(crate) async fn delete(&self, driver: &str, volume: String) -> Result<()> {
        self.call(driver, "delete", volume).await
    }

    async fn call<R: DeserializeOwned>(
        &self,
        driver: &str,
        method: &str,
        volume: String,
    ) -> Result<R> {
        let url = format!("{}/{method}", self.endpoint(driver).await?);
        rpc::call(&url, &VolumeRequest { volume }, self.timeout)
            .await
            .map_err(|why| {
                // It may have moved, so the next call looks it up again.
                self.endpoints.lock().remove(driver);
                failure(driver, &why)
            })
    }

    async fn endpoint(&self, driver: &str) -> Result<String> {
        let cell = self
            .endpoints
            .lock()
            .entry(driver.into())
            .or_default()
            .clone();
        cell.get_or_try_init(|| self.handshake(driver))
            .await
            .cloned()
    }

    async fn handshake(&self, driver: &str) -> Result<String> {
        let endpoints = self
            .config_maps
            .get_opt(ENDPOINTS)
            .await
            .map_err(Error::from_cluster)?;
        let url = endpoints.and_then(|endpoints| endpoints.data?.remove(driver));
        let url =
            url.ok_or_else(|| failure(driver, &format!("it is not in the ConfigMap {ENDPOINTS}")))?;
        match rpc::call::<String>(&format!("{url}/name"), &(), self.timeout).await {
            Ok(name) if name == driver => Ok(url),
            Ok(name) => Err(failure(driver, &format!("{url} calls itself {name:?}"))),
            Err(why) => Err(failure(driver, &why)),
        }
    }
}

fn failure(driver: &str, why: &str) -> Error {
    Error::unavailable(format!(
        "the volume driver {driver:?} cannot be used: {why}"
    ))
}
