//! `--backup-schedule`: a CronJob that runs `backup` onto a volume of its own.

use serde_json::{Value, json};

use super::{
    Installation, ManifestOptions, Persistence, api_service::Service, options::size,
    placement::Placement, pod::Pod, store,
};
use crate::base::error::ServerError;

const FOLDER: &str = "/var/backups/kube-delegate";
/// A job that hangs would keep all later ones from starting.
const DEADLINE_SECONDS: u32 = 6 * 60 * 60;

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct BackupOptions {
    /// Back the store up to the volume NAME-backups on this schedule, such as '0 3 * * *'
    #[arg(id = "install-backup-schedule", long = "backup-schedule", value_name = "CRON", value_parser = schedule)]
    pub schedule: Option<String>,
    /// How many backups to keep
    #[arg(id = "install-backup-keep", long = "backup-keep", value_name = "COUNT", default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(requires = "install-backup-schedule")]
    keep: u32,
    /// The size of their volume
    #[arg(id = "install-backup-volume-size", long = "backup-volume-size", value_name = "QUANTITY", default_value = "50Gi", value_parser = size)]
    #[arg(requires = "install-backup-schedule")]
    volume_size: String,
}

/// kube-apiserver checks each field.
fn schedule(text: &str) -> Result<String, &'static str> {
    match text.starts_with('@') || text.split_whitespace().count() == 5 {
        true => Ok(text.into()),
        false => Err("write five fields, as in '0 3 * * *', or a word such as @daily"),
    }
}

pub(super) fn objects(
    service: &Service,
    options: &ManifestOptions,
    installation: &Installation<'_>,
    placement: &Placement,
) -> Result<Vec<Value>, ServerError> {
    let BackupOptions {
        schedule: Some(schedule),
        keep,
        volume_size,
    } = &options.backups
    else {
        return Ok(Vec::new());
    };
    if !installation.persistence.is_database() {
        return Err(ServerError::new(
            "--backup-schedule needs resources in SQLite or PostgreSQL",
        ));
    }
    if cfg!(not(feature = "sqlite")) {
        return Err(ServerError::new(
            "--backup-schedule needs a program with the feature sqlite, since a backup is a SQLite file",
        ));
    }
    let (name, mut pod) = (format!("{}-backups", service.name), Pod::default());
    pod.args.extend([
        "backup".into(),
        format!("--to-dir={FOLDER}"),
        format!("--keep={keep}"),
    ]);
    pod.mount("tmp", "/tmp", json!({"emptyDir": {}}));
    pod.mount(
        "backups",
        FOLDER,
        json!({"persistentVolumeClaim": {"claimName": name}}),
    );
    store::attach(service, options, installation, &mut pod, &mut Vec::new())?;
    let mut spec = pod.spec("backup", service, options, placement);
    spec["containers"][0]["resources"] = json!({"requests": {"cpu": "100m", "memory": "256Mi"}});
    (spec["restartPolicy"], spec["automountServiceAccountToken"]) = ("Never".into(), false.into());
    // A backup is no reason to evict another pod.
    spec.as_object_mut()
        .map(|spec| spec.remove("priorityClassName"));
    if installation.persistence == Persistence::Sqlite {
        // The volume is attached to one node, and SQLite shares memory with the server.
        let beside = json!({"labelSelector": {"matchLabels": service.labels()}, "topologyKey": "kubernetes.io/hostname"});
        spec["affinity"] =
            json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [beside]}});
    }
    // With the server's label, the Service would lead to it.
    let template = json!({"metadata": {"labels": {"app.kubernetes.io/name": name}}, "spec": spec});
    let job =
        json!({"backoffLimit": 2, "activeDeadlineSeconds": DEADLINE_SECONDS, "template": template});
    let cron = json!({"spec": {"schedule": schedule, "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": job}}});
    Ok(vec![
        store::claim(service, options, &name, volume_size),
        service.object("batch/v1", "CronJob", &name, cron),
    ])
}
