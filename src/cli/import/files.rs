//! Objects from files.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
};

use serde_json::Value;
use tokio::sync::mpsc;

use super::{kinds, left_out::LeftOut, source::Source, spool};
use crate::{ServerError, cli::stored::say, semantics::codec};

/// With `prune`, an object that is not read would be deleted, so no part of a folder may be missed.
pub(super) async fn read(
    paths: &[PathBuf],
    prune: bool,
    source: &mut Source<'_>,
) -> Result<(), ServerError> {
    let mut left_out = LeftOut::new(source.resources);
    for path in paths {
        let is_piped = path.as_os_str() == "-";
        let name = if is_piped {
            Path::new("standard input")
        } else {
            path
        };
        say(format_args!("reading {}", name.display()));
        let has_content = if is_piped {
            read_file(name, spooled(name, io::stdin())?, source, &mut left_out).await?
                != Content::Blank
        } else if path.is_dir() {
            let unreadable = |error| ServerError::unreadable(name.display(), &error);
            if prune && let Some(missed) = missed_in(path, paths).map_err(unreadable)? {
                return Err(ServerError::new(format!(
                    "{} is not read with its folder, so --prune would delete the objects in it: give it to \
                     --from-file too, or move it away",
                    missed.display()
                )));
            }
            let mut has_objects = false;
            for path in codec::manifests(path).map_err(unreadable)? {
                match read_file(&path, open(&path)?, source, &mut left_out).await? {
                    Content::Blank if prune => return Err(empty(&path)),
                    content => has_objects |= content == Content::Objects,
                }
            }
            has_objects
        } else {
            read_file(name, open(path)?, source, &mut left_out).await? != Content::Blank
        };
        if !has_content {
            return Err(empty(name));
        }
    }
    left_out.report();
    Ok(())
}

/// What a failed kubectl leaves must not pass for a resource with no objects.
fn empty(file: &Path) -> ServerError {
    ServerError::new(format!(
        "{} is empty: check the command that wrote it",
        file.display()
    ))
}

/// A subfolder or a compressed file in `folder` that is not among the `given` paths.
fn missed_in(folder: &Path, given: &[PathBuf]) -> io::Result<Option<PathBuf>> {
    let given: HashSet<_> = given
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, is_hidden) = (
            entry.path(),
            entry.file_name().as_encoded_bytes().starts_with(b"."),
        );
        let may_hold_objects =
            path.is_dir() || path.extension().is_some_and(|extension| extension == "gz");
        if may_hold_objects && !is_hidden && !given.contains(&path.canonicalize()?) {
            return Ok(Some(path));
        }
    }
    Ok(None)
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
        // A backup often holds the CRD beside its objects.
        if object["apiVersion"] == "apiextensions.k8s.io/v1"
            && object["kind"] == "CustomResourceDefinition"
        {
            left_out.saw_crd(&object);
            continue;
        }
        let resource = kinds::resource_of(&object, source.resources);
        let resource = resource.map_err(|why| ServerError::new(format!("{place}: {why}")))?;
        source.add(resource, place, object).await?;
    }
    Ok(if parser.finish()? {
        content
    } else {
        Content::Blank
    })
}

fn open(path: &Path) -> Result<File, ServerError> {
    let file = File::open(path).map_err(|error| ServerError::unreadable(path.display(), &error))?;
    if file.metadata().is_ok_and(|metadata| metadata.is_file()) {
        Ok(file)
    } else {
        spooled(path, file)
    }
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
            let mut send = |place, object| {
                sender
                    .blocking_send((place, object))
                    .map_err(|_| io::ErrorKind::BrokenPipe.into())
            };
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
        self.thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
