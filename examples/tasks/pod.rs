//! The mapping between a Task and its Pod.

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::{Api, Client, Resource, ResourceExt, api::ObjectMeta};
use kube_delegate::{Error, Result};
use serde::Deserialize;

use crate::{
    api::{Task, TaskJob, TaskSpec},
    status,
    variables::Variables,
};

pub(crate) const JOB_UID: &str = "tasks.example.com/job-uid";
const RETRY: &str = "tasks.example.com/retry";
const HASH: &str = "tasks.example.com/hash";
const INDEX: &str = "tasks.example.com/index";

pub(crate) fn to_task(pod: Pod) -> Option<Task> {
    let index = serde_json::from_str(pod.annotations().get(INDEX)?).ok()?;
    let (retry, hash) = (
        pod.labels().get(RETRY)?.parse().ok()?,
        pod.labels().get(HASH)?,
    );
    // The owner reference names the job too, but an orphaned Pod has lost it.
    let job = pod
        .name_any()
        .strip_suffix(&format!("-{hash}-{retry}"))?
        .to_owned();
    Some(Task {
        status: Some(status::of(&pod)),
        metadata: pod.metadata,
        spec: TaskSpec { job, retry, index },
    })
}

pub(crate) async fn from_task(client: Client, task: Task) -> Result<Pod> {
    let refuse = |why: &str| Error::invalid("spec.job", format!("{:?}: {why}", task.spec.job));
    let jobs = Api::<TaskJob>::namespaced(client, &task.namespace().unwrap_or_default());
    let job = jobs
        .get_opt(&task.spec.job)
        .await
        .map_err(Error::from_cluster)?;
    let job = job.ok_or_else(|| refuse("there is no such TaskJob"))?;
    let template = job
        .spec
        .template
        .as_ref()
        .ok_or_else(|| refuse("the TaskJob has no template"))?;
    let template = PodTemplateSpec::deserialize(template);
    let template = template
        .map_err(|error| refuse(&format!("its template is not a Pod template: {error}")))?;

    let mut spec = template.spec.unwrap_or_default();
    spec.restart_policy.get_or_insert_with(|| "Never".into());
    Variables::new(&job, &task)
        .expand_in(&mut spec)
        .ok_or_else(|| refuse("its template expands to over 1 MiB"))?;

    let ObjectMeta {
        labels,
        annotations,
        ..
    } = template.metadata.unwrap_or_default();
    let owner_references = job.controller_owner_ref(&()).map(|owner| vec![owner]);
    let metadata = ObjectMeta {
        labels,
        annotations,
        owner_references,
        ..Default::default()
    };
    let mut pod = Pod {
        metadata,
        spec: Some(spec),
        status: None,
    };
    let TaskSpec { retry, index, .. } = &task.spec;
    let ours = [
        (JOB_UID, job.uid().unwrap_or_default()),
        (RETRY, retry.to_string()),
        (HASH, index.hash()),
    ];
    pod.labels_mut().extend(
        task.labels()
            .clone()
            .into_iter()
            .chain(ours.map(|(key, value)| (key.into(), value))),
    );
    pod.annotations_mut().extend(
        task.annotations()
            .clone()
            .into_iter()
            .chain([(INDEX.into(), index.canonical())]),
    );
    Ok(pod)
}
