//! `export`: the stored objects, as manifests.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use super::{
    private_file::write_private,
    stored::{self, Resource, StoredOptions, say},
};
use crate::{Encoded, ServerBuilder, ServerError, semantics::codec};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Output")]
pub(super) struct ExportCommand {
    /// The file to write, which appears whole and with mode 0600 [default: standard output]
    #[arg(id = "export-to-file", long = "to-file", value_name = "FILE")]
    to_file: Option<PathBuf>,

    /// YAML documents, or one JSON List [default: json if the file's name ends in .json, or else yaml]
    #[arg(id = "export-output", short = 'o', long = "output", value_name = "FORMAT", value_enum)]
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
        let resources = self.stored.resources(server)?;
        if let Some(Resource { storage, .. }) = resources.iter().find(|resource| resource.storage.is_missing()) {
            return Err(ServerError::new(format!("{storage} does not exist: pass the --store that the server has")));
        }
        let objects = snapshot(&resources).await;
        stored::name_the_rest(&resources);
        stored::close(&resources).await;
        let objects = objects?;

        let file = self.to_file.filter(|path| path.as_os_str() != "-");
        let named_json = file.as_ref().is_some_and(|path| path.extension().is_some_and(|it| it == "json"));
        let format = self.output.unwrap_or(if named_json { Format::Json } else { Format::Yaml });
        let all = || objects.iter().flatten();
        match &file {
            // A device or a pipe is written to, and never replaced.
            Some(path) if path.exists() && !path.is_file() => {
                std::fs::File::create(path).and_then(|file| write(file, format, all()))
            }
            Some(path) => write_private(path, |file| write(&*file, format, all()).and_then(|()| file.sync_all())),
            None => write(io::stdout().lock(), format, all()),
        }
        .map_err(|error| {
            let target = file.map_or("standard output".into(), |path| path.display().to_string());
            ServerError::caused_by(format!("cannot write the export to {target} (choose another --to-file)"), error)
        })?;
        for (resource, objects) in resources.iter().zip(&objects) {
            say(format_args!("{}: {} exported", resource.name, objects.len()));
        }
        Ok(())
    }
}

/// Each resource's objects in its storage version, as they all were at one revision.
async fn snapshot(resources: &[Resource]) -> Result<Vec<Vec<Encoded>>, ServerError> {
    let mut lists: Vec<crate::List<Encoded>> = Vec::new();
    for resource in resources {
        let earlier = resources.iter().zip(&lists).find(|(other, _)| other.storage.is(&resource.storage));
        let revision = earlier.and_then(|(_, list)| list.resource_version()).map(str::to_owned);
        lists.push(resource.list(revision).await?);
    }
    let mut all = Vec::new();
    for (resource, list) in resources.iter().zip(lists) {
        let endpoint = &resource.endpoint;
        let mut objects = list.try_collect().await.map_err(|error| resource.unreadable(error))?;
        let presented = endpoint.present_all(objects.iter_mut().collect(), &endpoint.definition.storage).await;
        presented.map_err(|error| resource.unreadable(error))?;
        all.push(objects);
    }
    Ok(all)
}

fn write<'a>(out: impl Write, format: Format, objects: impl Iterator<Item = &'a Encoded>) -> io::Result<()> {
    let (mut out, mut objects) = (BufWriter::with_capacity(1 << 16, out), objects.peekable());
    match format {
        // With no objects this is a List too, since an empty file looks like an export that failed.
        Format::Yaml if objects.peek().is_none() => out.write_all(b"apiVersion: v1\nitems: []\nkind: List\n")?,
        Format::Yaml => {
            for object in objects {
                write!(out, "---\n{}", codec::yaml::to_string(&object.try_decode()?))?;
            }
        }
        Format::Json => {
            out.write_all(br#"{"apiVersion":"v1","kind":"List","items":["#)?;
            for (n, object) in objects.enumerate() {
                write!(out, "{}\n{}", if n == 0 { "" } else { "," }, object.json())?;
            }
            out.write_all(b"\n]}\n")?;
        }
    }
    out.flush()
}
