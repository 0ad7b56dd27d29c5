//! `import`: reads and checks everything, decides what to write, and only then writes.

mod cluster;
mod files;
mod ledger;
mod plan;
mod source;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};

use self::{
    plan::{Action, Plan, Policy, Step},
    source::Source,
};
use super::stored::{self, Resource, StoredOptions, everywhere, say};
use crate::{Result, ServerBuilder, ServerError, Store, storage::RawStore};

/// Enough to fill one commit while another is being made.
const CONCURRENT_WRITES: usize = 512;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Import")]
pub(super) struct ImportCommand {
    /// Read from this cluster, where CRDs must still serve the resources [default: the one whose pod this is]
    #[arg(id = "import-kubeconfig", long = "kubeconfig", value_name = "FILE", conflicts_with = "import-from-file")]
    kubeconfig: Option<PathBuf>,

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
    stored: StoredOptions,
}

impl ImportCommand {
    pub(super) async fn run(self, server: ServerBuilder) -> Result<(), ServerError> {
        let resources = self.stored.resources(server)?;
        let mut sources: Vec<_> = resources.iter().map(|resource| Source::new(resource, self.lenient)).collect();
        if self.from_file.is_empty() {
            cluster::read(self.kubeconfig.as_deref(), &mut sources).await?;
        } else {
            files::read(&self.from_file, &mut sources)?;
        }
        let imported = self.import(sources).await;
        stored::close(&resources).await;
        imported
    }

    async fn import(&self, sources: Vec<Source<'_>>) -> Result<(), ServerError> {
        let floor = sources.iter().map(Source::floor).max().unwrap_or_default();
        let mut plans = Vec::new();
        for source in sources {
            plans.push(Plan::new(source, Policy { prune: self.prune, overwrite: self.overwrite }).await?);
        }
        for plan in plans {
            let summary = format!("{}: {}", plan.resource.name, plan.summary());
            if !self.dry_run {
                carry_out(plan, floor).await?;
            }
            say(format_args!("{summary}{}", if self.dry_run { " (dry run)" } else { "" }));
        }
        Ok(())
    }
}

async fn carry_out(Plan { resource, steps, mut ledger, .. }: Plan<'_>, floor: u64) -> Result<(), ServerError> {
    let store = resource.storage.raw(&resource.name).writing_above(floor);
    let mut progress = Progress::new(resource, format!("of {} written", steps.len()));
    let mut writes = stream::iter(steps).map(|step| write(&store, step)).buffer_unordered(CONCURRENT_WRITES);
    let mut failure = None;
    // The rest go on after a failure, so that the ledger knows of every write that was made.
    while let Some((key, written)) = writes.next().await {
        match written {
            Ok(digest) => ledger.set(&key, digest),
            Err(error) => drop(failure.get_or_insert((key, error))),
        }
        progress.advance(1);
    }
    let saved = ledger.save(floor).await.map_err(|error| ("the record of this import".to_owned(), error));
    failure.map_or(saved, Err).map_err(|(what, error)| {
        let cause = match error.code() {
            404 | 409 => "something else wrote it meanwhile".to_owned(),
            _ => crate::base::error::chain(&error),
        };
        ServerError::new(format!("{}: cannot write {what}: {cause}; run the import again to finish it", resource.name))
    })
}

/// Each write holds only if the stored object is still the one that was planned for.
async fn write(store: &RawStore, Step { key, action, digest }: Step) -> (String, Result<Option<u64>>) {
    let ctx = everywhere();
    let written = match action {
        Action::Create(object) => store.create(&ctx, object).await,
        Action::Update(object) => store.update(&ctx, object).await,
        Action::Delete(stored) => store.delete(&ctx, stored).await,
        Action::Replace { stored, object } => match store.delete(&ctx, stored).await {
            Ok(_) => store.create(&ctx, object).await,
            failed => failed,
        },
    };
    (key, written.map(|_| digest))
}

/// Says how far a long step has come, once a second.
struct Progress<'a> {
    resource: &'a Resource,
    unit: String,
    done: usize,
    said: Instant,
}

impl<'a> Progress<'a> {
    fn new(resource: &'a Resource, unit: String) -> Self {
        Self { resource, unit, done: 0, said: Instant::now() }
    }

    fn advance(&mut self, count: usize) {
        self.done += count;
        if self.said.elapsed() >= Duration::from_secs(1) {
            self.said = Instant::now();
            say(format_args!("{}: {} {}", self.resource.name, self.done, self.unit));
        }
    }
}
