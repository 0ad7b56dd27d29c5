//! `import`: reads and checks everything, decides what to write, and only then writes.
//!
//! Each step leaves its result in temporary files for the next, so memory does not grow with the source.

mod cluster;
mod files;
mod kinds;
mod ledger;
mod left_out;
mod plan;
mod progress;
mod source;
mod spool;
mod write;

use std::path::PathBuf;

use self::{
    plan::{Plans, Policy},
    source::{Sorted, Source},
};
use super::stored::{self, StoredOptions, StoredResource, say};
use crate::{ServerBuilder, ServerError, base::object_size::ObjectSizeOption};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Import")]
pub(super) struct ImportCommand {
    /// Read from this cluster, where CRDs must still serve the resources [default: the one whose pod this is]
    #[arg(
        id = "import-kubeconfig",
        long = "kubeconfig",
        value_name = "FILE",
        conflicts_with = "import-from-file"
    )]
    kubeconfig: Option<PathBuf>,

    /// Read from this context of --kubeconfig, or else of kubectl's own kubeconfig [default: the current one]
    #[arg(
        id = "import-context",
        long = "context",
        value_name = "NAME",
        conflicts_with = "import-from-file"
    )]
    context: Option<String>,

    /// Read this file or folder, as `kubectl get -o yaml|json` or `export` writes it, or - for standard input; may be repeated
    #[arg(id = "import-from-file", long = "from-file", value_name = "PATH")]
    from_file: Vec<PathBuf>,

    /// Delete the objects that an earlier import brought, and that the source no longer has
    #[arg(id = "import-prune", long = "prune")]
    prune: bool,

    /// Let the source win over objects that were created, changed or deleted in the store
    #[arg(id = "import-overwrite", long = "overwrite")]
    overwrite: bool,

    /// Take objects that the schema refuses, and drop fields that it does not have
    #[arg(id = "import-lenient", long = "lenient")]
    lenient: bool,

    /// Check everything and say what would be done, but write no object
    #[arg(id = "import-dry-run", long = "dry-run")]
    dry_run: bool,

    #[command(flatten)]
    object_size: ObjectSizeOption,

    #[command(flatten)]
    stored: StoredOptions,
}

impl ImportCommand {
    pub(super) async fn run(self, server: ServerBuilder) -> Result<(), ServerError> {
        let resources = self.stored.resources(server)?;
        for resource in &resources {
            resource
                .storage
                .set_max_object_bytes(self.object_size.max_object_size);
        }
        let from_cluster = self.from_file.is_empty();
        let mut source = Source::new(&resources, from_cluster, self.lenient)?;
        if from_cluster {
            cluster::read(
                self.kubeconfig.as_deref(),
                self.context.as_deref(),
                &mut source,
            )
            .await?;
        } else {
            files::read(&self.from_file, self.prune, &mut source).await?;
        }
        let imported = self.import(&resources, source.sort()?).await;
        stored::close(&resources).await;
        imported
    }

    async fn import(
        &self,
        resources: &[StoredResource],
        source: Sorted,
    ) -> Result<(), ServerError> {
        let floor = source.floor;
        let policy = Policy {
            prune: self.prune,
            overwrite: self.overwrite,
        };
        let Plans {
            plans,
            steps,
            bodies,
        } = Plans::new(resources, source, policy).await?;
        for plan in plans {
            let summary = format!("{}: {}", plan.resource.name, plan.tally);
            if !self.dry_run {
                write::carry_out(plan, &steps, &bodies, floor).await?;
            }
            say(format_args!(
                "{summary}{}",
                if self.dry_run { " (dry run)" } else { "" }
            ));
        }
        Ok(())
    }
}
