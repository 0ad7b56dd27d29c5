//! From one version of a resource to another.
//!
//! A converter may be a webhook, so it is asynchronous and is given many objects at once.

use std::{borrow::Cow, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;

use super::{Call, Endpoint, fields};
use crate::{
    api::{admission::Equivalents, definition::Version},
    base::error::{Error, Result},
    semantics::{apply, schema::Node},
};

/// Given objects and the apiVersion wanted, returns the same objects in the same order.
pub(crate) type Converter =
    Arc<dyn Fn(Vec<Value>, &str) -> BoxFuture<'static, Result<Vec<Value>>> + Send + Sync>;

impl Endpoint {
    pub(super) async fn convert(&self, object: Value, to: &Version) -> Result<Value> {
        if self.converter.is_none() || object["apiVersion"] == to.api_version {
            return relabel(object, to);
        }
        let mut converted = Box::pin(self.convert_all(vec![object], to)).await?;
        converted
            .pop()
            .ok_or_else(|| Error::internal("conversion lost the object"))
    }

    /// One call to the converter. None of the objects is in version `to` yet.
    pub(super) async fn convert_all(
        &self,
        objects: Vec<Value>,
        to: &Version,
    ) -> Result<Vec<Value>> {
        let mut converted = self.convert_unpruned(objects, to).await?;
        if self.converter.is_some() {
            converted
                .iter_mut()
                .try_for_each(|object| prune(object, to))?;
        }
        Ok(converted)
    }

    /// For an apply. Kubernetes fails it if the webhook makes a field that another manager's version does not have.
    async fn convert_to_compare(&self, object: Value, to: &Version) -> Result<Value> {
        let mut converted = self.convert_unpruned(vec![object], to).await?;
        let mut object = converted
            .pop()
            .ok_or_else(|| Error::internal("conversion lost the object"))?;
        apply::check_fit(&object, &to.schema).map_err(|why| {
            Error::new(
                500,
                "",
                format!(
                    "the conversion webhook made an object unfit for {}: {why}",
                    to.api_version
                ),
            )
        })?;
        prune(&mut object, to)?;
        Ok(object)
    }

    async fn convert_unpruned(&self, objects: Vec<Value>, to: &Version) -> Result<Vec<Value>> {
        let Some(converter) = &self.converter else {
            return objects
                .into_iter()
                .map(|object| relabel(object, to))
                .collect();
        };
        let metadata: Vec<Value> = objects
            .iter()
            .map(|object| object["metadata"].clone())
            .collect();
        let mut converted = converter(objects, &to.api_version).await?;
        if converted.len() != metadata.len() {
            return Err(Error::internal(format!(
                "conversion made {} objects of {}",
                converted.len(),
                metadata.len()
            )));
        }
        for (object, mut metadata) in converted.iter_mut().zip(metadata) {
            // Of the metadata, only labels and annotations may change:
            // https://kubernetes.io/docs/tasks/extend-kubernetes/custom-resources/custom-resource-definition-versioning/#response
            for key in ["labels", "annotations"] {
                fields::copy(&object["metadata"], &mut metadata, key);
            }
            fields::set(object, "metadata", metadata);
            fields::set(object, "kind", &*self.definition.kind);
            fields::set(object, "apiVersion", &*to.api_version);
        }
        Ok(converted)
    }

    /// As [`convert`](Self::convert), with no copy if the object is in that version already.
    pub(super) async fn in_version<'a>(
        &self,
        object: &'a Value,
        version: &Version,
    ) -> Result<Cow<'a, Value>> {
        if object["apiVersion"] == version.api_version {
            return Ok(Cow::Borrowed(object));
        }
        self.convert(object.clone(), version).await.map(Cow::Owned)
    }

    pub(crate) fn version_of(&self, api_version: &str) -> Option<&Version> {
        self.definition
            .versions
            .iter()
            .find(|version| version.api_version == api_version)
            .map(|version| &**version)
    }
}

/// Stands in for a conversion webhook that is not connected. Relabelling objects instead would lose their fields.
pub(super) fn refusing() -> Converter {
    Arc::new(|_, api_version: &str| {
        let why =
            format!("it takes the CRD's conversion webhook to make an object of {api_version}");
        std::future::ready(Err(Error::internal_shown(why))).boxed()
    })
}

/// For a caller that cannot wait. Only a converter in another process makes it fail.
pub(crate) fn without_waiting<T>(converting: impl Future<Output = Result<T>>) -> Result<T> {
    converting
        .now_or_never()
        .unwrap_or_else(|| Err(Error::internal("this cannot wait for a conversion webhook")))
}

/// The strategy `None`: the object gets the new apiVersion, and loses what that version does not have.
pub(super) fn relabel(mut object: Value, to: &Version) -> Result<Value> {
    if object["apiVersion"] != to.api_version {
        fields::set(&mut object, "apiVersion", &*to.api_version);
        prune(&mut object, to)?;
    }
    Ok(object)
}

pub(super) fn prune(object: &mut Value, version: &Version) -> Result<()> {
    version
        .schema
        .prune(object, &mut Vec::new())
        .map_err(Error::internal)
}

impl apply::Versions for Endpoint {
    fn schema(&self, api_version: &str) -> Option<&Node> {
        let definition = &self.definition;
        // Whoever serves only the storage version may have retired the webhook. Managers of other versions are dropped.
        let is_alone = definition.conversion_webhook.is_some()
            && definition
                .served()
                .all(|version| version.name == definition.storage.name);
        let version = self.version_of(api_version)?;
        (!is_alone || version.name == definition.storage.name).then_some(&version.schema)
    }

    fn convert<'a>(
        &'a self,
        object: &'a Value,
        api_version: &'a str,
    ) -> BoxFuture<'a, Result<Value>> {
        Box::pin(async move {
            let version = self
                .version_of(api_version)
                .ok_or_else(|| Error::internal(format!("no version {api_version}")))?;
            let mut object = object.clone();
            if self.definition.conversion_webhook.is_some() && object["apiVersion"] != api_version {
                return self.convert_to_compare(object, version).await;
            }
            if self.converter.is_some() {
                return self.convert(object, version).await;
            }
            fields::set(&mut object, "apiVersion", api_version);
            Ok(object)
        })
    }

    fn convert_for_update<'a>(
        &'a self,
        object: &'a Value,
        api_version: &'a str,
    ) -> BoxFuture<'a, Result<Value>> {
        match self
            .version_of(api_version)
            .filter(|_| self.converter.is_some())
        {
            Some(version) => self.convert(object.clone(), version).boxed(),
            None => apply::Versions::convert(self, object, api_version),
        }
    }

    fn has_status(&self, api_version: &str) -> bool {
        self.version_of(api_version)
            .is_some_and(|version| version.status)
    }

    fn replicas_path(&self, api_version: &str) -> Option<&[String]> {
        Some(&self.version_of(api_version)?.scale.as_ref()?.spec_replicas)
    }
}

impl Call<'_> {
    fn is_own_kind(&self, object: &Value) -> bool {
        object["kind"] == self.endpoint.definition.kind
            && object["apiVersion"]
                .as_str()
                .is_some_and(|version| self.endpoint.version_of(version).is_some())
    }
}

impl Equivalents for Call<'_> {
    fn having(&self, subresource: &str) -> Vec<&str> {
        let has_it = |version: &Version| match subresource {
            "status" => version.status,
            "scale" => version.scale.is_some(),
            _ => true,
        };
        self.endpoint
            .definition
            .declared()
            .filter(|version| has_it(version))
            .map(|version| &*version.name)
            .collect()
    }

    fn convert<'a>(&'a self, object: &'a Value, version: &'a str) -> BoxFuture<'a, Result<Value>> {
        if !self.is_own_kind(object) {
            return std::future::ready(Ok(object.clone())).boxed();
        }
        match self
            .endpoint
            .definition
            .versions
            .iter()
            .find(|other| other.name == version)
        {
            Some(version) if self.endpoint.converter.is_some() => {
                self.endpoint.convert(object.clone(), version).boxed()
            }
            // As for an apply, a relabelled object may have to come back whole.
            Some(version) => {
                apply::Versions::convert(&**self.endpoint, object, &version.api_version)
            }
            None => {
                let why = format!(
                    "cannot convert the object to {version}: the CRD's conversion webhook is invalid"
                );
                std::future::ready(Err(Error::internal_shown(why))).boxed()
            }
        }
    }

    fn schema(&self, object: &Value) -> Option<&Node> {
        let version = self.endpoint.version_of(object["apiVersion"].as_str()?)?;
        self.is_own_kind(object).then_some(&version.schema)
    }
}
