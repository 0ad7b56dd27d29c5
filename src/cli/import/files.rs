//! Objects from files.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

use serde_json::Value;
use tokio::sync::mpsc;

use super::{left_out::LeftOut, source::Source, spool};
use crate::{ServerError, cli::stored::say, semantics::codec};

pub(super) async fn read(paths: &[PathBuf], source: &mut Source<'_>) -> Result<(), ServerError> {
    let mut left_out = LeftOut::new(source.resources);
    for path in paths {
        let is_piped = path.as_os_str() == "-";
        let name = if is_piped { Path::new("standard input") } else { path };
        say(format_args!("reading {}", name.display()));
        let has_content = if is_piped {
            read_file(name, spooled(name, io::stdin())?, source, &mut left_out).await? != Content::Blank
        } else if path.is_dir() {
            let mut has_objects = false;
            for path in codec::manifests(path).map_err(|error| ServerError::unreadable(name.display(), &error))? {
                has_objects |= read_file(&path, open(&path)?, source, &mut left_out).await? == Content::Objects;
            }
            has_objects
        } else {
            read_file(name, open(path)?, source, &mut left_out).await? != Content::Blank
        };
        // What a failed kubectl leaves must not pass for a resource with no objects.
        if !has_content {
            return Err(ServerError::new(format!("{} is empty: check the command that wrote it", name.display())));
        }
    }
    left_out.report();
    Ok(())
}

#[derive(PartialEq)]
enum Content {
    Blank,
    /// Such as an empty list.
    NoObjects,
    Objects,
}

async fn read_file(
    name: &Path,
    file: File,
    source: &mut Source<'_>,
    left_out: &mut LeftOut<'_>,
) -> Result<Content, ServerError> {
    let mut content = Content::NoObjects;
    let mut parser = Parser::start(name, file);
    while let Some((place, object)) = parser.next().await {
        content = Content::Objects;
        let fault = |why: &str| ServerError::new(format!("{place}: {why}"));
        let (Some(api_version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
            return Err(fault("this is not an object with an apiVersion and a kind; use `kubectl get -o yaml`"));
        };
        // A backup often holds the CRD beside its objects.
        if (api_version, kind) == ("apiextensions.k8s.io/v1", "CustomResourceDefinition") {
            left_out.saw_crd(&object);
            continue;
        }
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let resource = source.resources.iter().position(|resource| {
            let definition = &resource.endpoint.definition;
            definition.group == group && definition.kind == kind
        });
        let Some(resource) = resource else {
            return Err(fault(&format!(
                "{kind:?} of {api_version:?} is not being imported; give its CRD to --crd, or remove it"
            )));
        };
        source.add(resource, place, object).await?;
    }
    Ok(if parser.finish()? { content } else { Content::Blank })
}

fn open(path: &Path) -> Result<File, ServerError> {
    let file = File::open(path).map_err(|error| ServerError::unreadable(path.display(), &error))?;
    if file.metadata().is_ok_and(|metadata| metadata.is_file()) { Ok(file) } else { spooled(path, file) }
}

/// A copy of a pipe, which can be read more than once. kubectl says what a list is only after its items.
fn spooled(name: &Path, mut pipe: impl Read) -> Result<File, ServerError> {
    let mut copy = tempfile::tempfile().map_err(spool::failed)?;
    match io::copy(&mut pipe, &mut copy) {
        Ok(_) => Ok(copy),
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(spool::failed(error)),
        Err(error) => Err(ServerError::unreadable(name.display(), &error)),
    }
}

/// Parses a file on a thread of its own, which stays a few objects ahead and ends if this is dropped.
pub(super) struct Parser {
    objects: mpsc::Receiver<(String, Value)>,
    thread: JoinHandle<Result<bool, ServerError>>,
}

impl Parser {
    pub(super) fn start(name: &Path, file: File) -> Self {
        let (sender, objects) = mpsc::channel(2);
        let name = name.to_owned();
        let thread = thread::spawn(move || {
            let mut send =
                |place, object| sender.blocking_send((place, object)).map_err(|_| io::ErrorKind::BrokenPipe.into());
            codec::each_object(&name, &file, &mut send)
        });
        Self { objects, thread }
    }

    /// An object and its place. After `None`, [`finish`](Self::finish) says whether that was all of them.
    pub(super) async fn next(&mut self) -> Option<(String, Value)> {
        self.objects.recv().await
    }

    /// `false` if the file holds nothing but white space.
    pub(super) fn finish(self) -> Result<bool, ServerError> {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
