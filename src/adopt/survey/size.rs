//! How much a CRD holds.

use serde::Serialize;

use crate::{
    adopt::crd::Crd,
    cluster::untyped::{Cluster, Result},
};

/// Past this, the rest are taken to be like those that have been read. A survey must not be what overloads etcd.
const SAMPLE_BYTES: usize = 16 << 20;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Size {
    pub name: String,
    pub objects: usize,
    /// As JSON, which is how etcd has them.
    pub bytes: usize,
    /// `bytes` and `largest_bytes` are from the first objects alone.
    pub estimated: bool,
    pub largest_bytes: usize,
    pub adopted: bool,
    /// Why it could not be listed. The figures are then zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Size {
    pub(super) async fn of(cluster: &Cluster, crd: &Crd) -> Self {
        let measured = Self::measure(cluster, crd).await;
        let size = measured.unwrap_or_else(|failure| Self {
            error: Some(failure.to_string()),
            ..Self::default()
        });
        Self {
            name: crd.name().into(),
            adopted: crd.is_adopted(),
            ..size
        }
    }

    async fn measure(cluster: &Cluster, crd: &Crd) -> Result<Self> {
        let mut size = Self::default();
        let Some(path) = crd
            .served()
            .first()
            .map(|version| crd.resource(version).all())
        else {
            return Ok(size);
        };
        let mut pages = cluster.pages(path);
        while let Some(page) = pages.next().await? {
            for bytes in page.objects.iter().map(|object| object.to_string().len()) {
                (size.objects, size.bytes) = (size.objects + 1, size.bytes + bytes);
                size.largest_bytes = size.largest_bytes.max(bytes);
            }
            if let Some(rest @ 1..) = page.remaining.filter(|_| size.bytes >= SAMPLE_BYTES) {
                size.bytes += size.bytes / size.objects * rest;
                (size.objects, size.estimated) = (size.objects + rest, true);
                break;
            }
        }
        Ok(size)
    }
}
