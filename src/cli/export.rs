//! `export`: the stored objects, as manifests.

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use futures::TryStreamExt;

use super::stored::{self, Output, StoredOptions, StoredResource, say};
use crate::{
    Encoded, List, ServerBuilder, ServerError, Storage, delegate::refuse_if_lossy, semantics::codec,
};

/// Stands for an export that failed. No parser takes it, so it cannot pass for an empty store.
const CUT_SHORT: &[u8] = b"\n--- [ \"this export failed, and is not complete\n";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Output")]
pub(super) struct ExportCommand {
    /// The file to write, which appears whole and with mode 0600 [default: standard output]
    #[arg(id = "export-to-file", long = "to-file", value_name = "FILE")]
    to_file: Option<PathBuf>,

    /// YAML documents, or one JSON List [default: json if the file's name ends in .json, or else yaml]
    #[arg(
        id = "export-output",
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        value_enum
    )]
    output: Option<Format>,

    #[command(flatten)]
    stored: StoredOptions,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Format {
    Yaml,
    Json,
}

impl ExportCommand {
    pub(super) async fn run(self, server: ServerBuilder) -> Result<(), ServerError> {
        // A task that has not run yet may keep objects there.
        let is_own_in_use = server.storage.get().is_some() || self.stored.store.is_some();
        let own = server.storage();
        let resources = self.stored.resources(server)?;
        let has_own = is_own_in_use && own.is_durable() && !own.is_missing();

        let mut storages = Vec::from_iter(has_own.then_some(own));
        for StoredResource { storage, .. } in &resources {
            if storage.is_missing() {
                return Err(ServerError::new(format!(
                    "{storage} does not exist: pass the --store that the server has"
                )));
            }
            if !storages.iter().any(|other| other.is(storage)) {
                storages.push(storage.clone());
            }
        }
        storages.iter().for_each(Storage::set_read_only);
        let exported = self.export(&storages, &resources).await;
        for storage in &storages {
            storage.close().await;
        }
        exported
    }

    async fn export(
        &self,
        storages: &[Storage],
        resources: &[StoredResource],
    ) -> Result<(), ServerError> {
        let path = self.to_file.as_deref().unwrap_or(Path::new("-"));
        let is_named_json = path
            .extension()
            .is_some_and(|extension| extension == "json");
        let format = self.output.unwrap_or(if is_named_json {
            Format::Json
        } else {
            Format::Yaml
        });
        let unwritable = |error: io::Error| {
            let doing = format!(
                "cannot write the export to {} (choose another --to-file)",
                Output::name(path)
            );
            ServerError::caused_by(doing, error)
        };

        let lists = snapshot(resources).await?;
        for storage in storages {
            storage.open().await?;
        }
        stored::check_the_rest(storages, resources, &self.stored)?;
        let mut writer = Writer::new(
            Output::create(path)
                .and_then(Output::spooled)
                .map_err(unwritable)?,
            format,
        );
        let mut counts = Vec::new();
        for (resource, mut list) in resources.iter().zip(lists) {
            let before = writer.count;
            while let Some(object) = next(resource, &mut list).await.transpose() {
                let added = object.and_then(|object| writer.add(&object).map_err(unwritable));
                if let Err(error) = added {
                    writer.spoil();
                    return Err(error);
                }
            }
            counts.push(writer.count - before);
        }
        // A database cannot reuse its room while an old state of it is being read.
        for storage in storages {
            storage.close().await;
        }
        writer.finish().map_err(unwritable)?;
        for (resource, count) in resources.iter().zip(counts) {
            say(format_args!("{}: {count} exported", resource.name));
        }
        Ok(())
    }
}

/// A list of each resource, all at one revision. Their objects are read only as they are asked for.
async fn snapshot(resources: &[StoredResource]) -> Result<Vec<List<Encoded>>, ServerError> {
    let mut lists: Vec<List<Encoded>> = Vec::new();
    for resource in resources {
        let earlier = resources
            .iter()
            .zip(&lists)
            .find(|(other, _)| other.storage.is(&resource.storage));
        let revision = earlier
            .and_then(|(_, list)| list.resource_version())
            .map(str::to_owned);
        lists.push(resource.list(revision).await?);
    }
    Ok(lists)
}

/// The next object, in its resource's storage version.
async fn next(
    resource: &StoredResource,
    list: &mut List<Encoded>,
) -> Result<Option<Encoded>, ServerError> {
    let endpoint = &resource.endpoint;
    let mut object = list
        .items
        .try_next()
        .await
        .map_err(|error| resource.unreadable(error))?;
    if let Some(stored) = object.clone().filter(|_| resource.is_of_a_handle) {
        refuse_if_lossy(stored, &endpoint.definition.storage)
            .map_err(|error| resource.unreadable(error))?;
    }
    let presented = endpoint
        .present_all(
            object.iter_mut().collect(),
            endpoint.definition.export_version(),
        )
        .await;
    presented.map_err(|error| resource.unreadable(error))?;
    Ok(object)
}

struct Writer {
    out: BufWriter<Output>,
    format: Format,
    count: usize,
}

impl Writer {
    const JSON_START: &str = r#"{"apiVersion":"v1","kind":"List","items":["#;

    fn new(output: Output, format: Format) -> Self {
        Self {
            out: BufWriter::with_capacity(1 << 16, output),
            format,
            count: 0,
        }
    }

    fn add(&mut self, object: &Encoded) -> io::Result<()> {
        self.count += 1;
        match self.format {
            Format::Yaml => write!(
                self.out,
                "---\n{}",
                codec::yaml::to_string(&object.try_decode()?)
            ),
            Format::Json if self.count == 1 => {
                write!(self.out, "{}\n{}", Self::JSON_START, object.json())
            }
            Format::Json => write!(self.out, ",\n{}", object.json()),
        }
    }

    fn spoil(self) {
        // The command is failing already, for a reason that it will give.
        let _ = self.out.into_parts().0.abandon(CUT_SHORT);
    }

    fn finish(mut self) -> io::Result<()> {
        match (self.format, self.count) {
            // With no objects this is a List too, since an empty file looks like an export that failed.
            (Format::Yaml, 0) => self
                .out
                .write_all(b"apiVersion: v1\nitems: []\nkind: List\n")?,
            (Format::Yaml, _) => {}
            (Format::Json, 0) => write!(self.out, "{}\n]}}\n", Self::JSON_START)?,
            (Format::Json, _) => self.out.write_all(b"\n]}\n")?,
        }
        self.out.into_inner()?.finish()
    }
}
