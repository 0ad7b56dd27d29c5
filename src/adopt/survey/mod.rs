//! `survey`: what adoption would gain and do. It only reads.

mod preview;
mod size;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde::Serialize;

pub(crate) use self::{preview::Preview, size::Size};
use super::crd::{self, Crd, CrdReader};
use crate::cluster::untyped::{Cluster, Failure, Result, json::text, several_at_once};

/// From either of these, a group is a load that etcd and kube-apiserver's memory feel.
const MANY_OBJECTS: usize = 10_000;
const MANY_BYTES: usize = 50 << 20;
/// etcd takes 1.5 MiB.
const NEARLY_TOO_LARGE: usize = 1 << 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Survey {
    /// The most bytes first.
    pub groups: Vec<Group>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Group {
    pub name: String,
    pub objects: usize,
    pub bytes: usize,
    pub worth_adopting: bool,
    pub reason: &'static str,
    pub resources: Vec<Size>,
}

/// With a group, also previews its adoption by a server in `namespace`.
pub(crate) async fn survey(
    client: kube::Client,
    group: Option<&str>,
    namespace: &str,
) -> Result<Survey> {
    let cluster = &Cluster::new(client);
    let Some(group) = group else {
        let groups = measure(cluster, &crd::all(cluster).await?).await?;
        return Ok(Survey {
            groups,
            preview: None,
        });
    };
    let crds = CrdReader::default().read(cluster, group).await?;
    if crds.is_empty() {
        crd::refuse_as_group(cluster, group).await?;
        return Err(Failure::new(format!(
            "no CRD of {group} is installed; `survey` alone lists the groups"
        )));
    }
    let groups = measure(cluster, &crds).await?;
    let preview = Preview::of(
        cluster,
        &groups[0],
        &Vec::from_iter(crds.iter().map(Arc::as_ref)),
        namespace,
    )
    .await?;
    Ok(Survey {
        groups,
        preview: Some(preview),
    })
}

async fn measure(cluster: &Cluster, crds: &[Arc<Crd>]) -> Result<Vec<Group>> {
    let mut by_group = BTreeMap::<&str, Vec<Size>>::new();
    // A few at a time, since each holds a page.
    for crds in crds.chunks(4) {
        let sizes = crds
            .iter()
            .map(async |crd| Ok((text(&crd.spec()["group"]), Size::of(cluster, crd).await)));
        for (group, size) in several_at_once(sizes.collect()).await? {
            by_group.entry(group).or_default().push(size);
        }
    }
    let mut groups = Vec::from_iter(
        by_group
            .into_iter()
            .map(|(name, sizes)| Group::of(name, sizes)),
    );
    groups.sort_by_key(|group| Reverse((group.bytes, group.objects)));
    Ok(groups)
}

impl Group {
    fn of(name: &str, mut resources: Vec<Size>) -> Self {
        resources.sort_by_key(|it| (Reverse((it.bytes, it.objects)), it.name.clone()));
        let (objects, bytes) = (
            resources.iter().map(|it| it.objects).sum(),
            resources.iter().map(|it| it.bytes).sum(),
        );
        let (worth_adopting, reason) = match () {
            () if resources.iter().all(|it| it.adopted) => (false, "adopted already"),
            () if bytes >= MANY_BYTES => (true, "50 MiB or more"),
            () if objects >= MANY_OBJECTS => (true, "10,000 objects or more"),
            () if resources
                .iter()
                .any(|it| it.largest_bytes >= NEARLY_TOO_LARGE) =>
            {
                (true, "an object is near etcd's limit")
            }
            () if resources.iter().any(|it| it.error.is_some()) => {
                (false, "it could not be measured")
            }
            () => (false, "etcd copes with this much"),
        };
        Self {
            name: name.into(),
            objects,
            bytes,
            worth_adopting,
            reason,
            resources,
        }
    }
}
