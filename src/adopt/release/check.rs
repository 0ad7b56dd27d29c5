//! What would stop a release halfway. It is looked for while clients are still served.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{ReleaseOptions, copy};
use crate::{
    adopt::{crd::Crd, routes::Routes},
    cluster::untyped::{
        Cluster, Failure, Result,
        json::{self, text},
    },
    install::release_owner_name,
    protect::dependents::{self, TemporaryOwner},
};

/// What a write to etcd carries beside the object: its key, and the metadata that kube-apiserver adds.
const REQUEST_OVERHEAD: usize = 1024;
/// <https://kubernetes.io/docs/concepts/overview/working-with-objects/annotations/>
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const MAX_NAMED: usize = 50;

/// What a release would move and edit.
pub(super) struct Extent {
    pub objects: usize,
    pub dependents: usize,
}

pub(super) async fn check(
    cluster: &Cluster,
    options: &ReleaseOptions,
    crds: &[Arc<Crd>],
    routes: &Routes,
) -> Result<Extent> {
    crds.iter().try_for_each(|crd| check_crd(crd, routes))?;
    let objects = check_objects(cluster, options, crds).await?;
    let dependents = check_dependents(cluster, &options.group).await;
    let dependents = dependents
        .map_err(|why| Failure::new(format!("its dependents cannot be given new owners: {why}")))?;
    Ok(Extent {
        objects,
        dependents,
    })
}

fn check_crd(crd: &Crd, routes: &Routes) -> Result<()> {
    let name = crd.name();
    if crd.is_terminating() {
        return Err(Failure::new(format!(
            "{name} is being deleted; wait until it is gone"
        )));
    }
    if crd.has_conversion_webhook() {
        crd.definition()
            .map_err(|why| Failure::new(format!("correct {name} first, to convert it: {why}")))?;
    }
    // Any other version may lack fields.
    if !crd.served().contains(&crd.storage_version()) {
        return Err(Failure::new(format!(
            "{name} does not serve its storage version; serve it for the move"
        )));
    }
    match routes.local_version(crd) {
        Some(version) => Err(Failure::new(format!(
            "{version} of {name} is not adopted yet; see the server's log"
        ))),
        None => Ok(()),
    }
}

/// Counts the objects, and names those that etcd would refuse.
async fn check_objects(
    cluster: &Cluster,
    options: &ReleaseOptions,
    crds: &[Arc<Crd>],
) -> Result<usize> {
    let mut active = BTreeSet::new();
    let mut namespaces = cluster.metadata_pages("/api/v1/namespaces".into());
    while let Some(page) = namespaces.next().await? {
        active.extend(
            page.objects
                .iter()
                .filter(|it| !json::is_deleting(it))
                .map(|it| json::name(it).to_owned()),
        );
    }
    // The server lists for this reader even a CRD that it cannot serve.
    let reader = cluster.clone().ignoring_holds();
    let (mut count, mut refused) = (0, Vec::new());
    for crd in crds {
        let mut pages = reader.pages(crd.resource(crd.storage_version()).all());
        while let Some(page) = pages.next().await? {
            count += page.objects.len();
            for object in page.objects {
                let copy = copy::for_etcd(object);
                let why = why_refused(&copy, options.etcd_max_request_bytes, &active);
                refused.extend(why.map(|why| format!("{} {} {why}", crd.name(), json::key(&copy))));
            }
        }
    }
    if refused.is_empty() {
        return Ok(count);
    }
    let rest = refused
        .len()
        .checked_sub(MAX_NAMED + 1)
        .map(|more| format!("; and {} more", more + 1));
    refused.truncate(MAX_NAMED);
    Err(Failure::new(format!(
        "etcd would refuse some objects, so change or delete them first: {}{}",
        refused.join("; "),
        rest.unwrap_or_default()
    )))
}

fn why_refused(
    copy: &Value,
    max_bytes: usize,
    active_namespaces: &BTreeSet<String>,
) -> Option<String> {
    let json = copy.to_string();
    // Go writes each of these as a `\u` escape, of six bytes.
    let escapes = 5 * json.matches(['<', '>', '&']).count()
        + 3 * json.matches(['\u{2028}', '\u{2029}']).count();
    let bytes = json.len() + escapes + REQUEST_OVERHEAD;
    let annotations = copy["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    if bytes > max_bytes {
        Some(format!(
            "is too large ({bytes} bytes, where --etcd-max-request-bytes is {max_bytes})"
        ))
    } else if annotations
        .map(|(key, value)| key.len() + text(value).len())
        .sum::<usize>()
        > MAX_ANNOTATION_BYTES
    {
        Some("has no room in its annotations for its old uid".into())
    } else if json::namespace(copy).is_some_and(|namespace| !active_namespaces.contains(namespace))
    {
        Some("is in a namespace that is being terminated".into())
    } else {
        None
    }
}

/// Tries every edit of a dependent as a dry run, and counts them.
async fn check_dependents(cluster: &Cluster, group: &str) -> Result<usize> {
    let temporary = TemporaryOwner::imagined(&release_owner_name(group));
    let attach = |object: &mut Value| {
        if json::owners(object)
            .iter()
            .any(|owner| json::group_of(owner) == group)
        {
            temporary.attach(object);
        }
    };
    let resources = dependents::discover(cluster, |other| other == group).await?;
    let found = dependents::to_change(cluster, &resources, &attach).await?;
    dependents::edit_all(cluster, &found, "?dryRun=All", &attach).await?;
    Ok(found.len())
}
