//! Objects from files.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::source::Source;
use crate::{ServerError, cli::stored::say, semantics::codec};

pub(super) fn read(paths: &[PathBuf], sources: &mut [Source<'_>]) -> Result<(), ServerError> {
    for path in paths {
        for (place, object) in documents(path)? {
            add(object, sources).map_err(|why| ServerError::new(format!("{place}: {why}")))?;
        }
    }
    Ok(())
}

fn documents(path: &Path) -> Result<Vec<(String, Value)>, ServerError> {
    let piped = path.as_os_str() == "-";
    let name = if piped { Path::new("standard input") } else { path };
    say(format_args!("reading {}", name.display()));
    // What a failed kubectl leaves must not pass for a resource with no objects.
    let empty = || ServerError::new(format!("{} is empty: check the command that wrote it", name.display()));
    if !piped && path.is_dir() {
        return Some(codec::documents(path)?).filter(|objects| !objects.is_empty()).ok_or_else(empty);
    }
    let mut bytes = Vec::new();
    let read = if piped {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.map_err(|error| ServerError::unreadable(name.display(), &error))?;
    if bytes.trim_ascii().is_empty() { Err(empty()) } else { codec::documents_in(name, &bytes) }
}

fn add(object: Value, sources: &mut [Source<'_>]) -> Result<(), String> {
    let (Some(api_version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
        return Err("this is not an object with an apiVersion and a kind; use `kubectl get -o yaml`".into());
    };
    // A backup often holds the CRD beside its objects.
    if (api_version, kind) == ("apiextensions.k8s.io/v1", "CustomResourceDefinition") {
        return Ok(());
    }
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let source = sources.iter_mut().find(|source| {
        let definition = &source.resource.endpoint.definition;
        definition.group == group && definition.kind == kind
    });
    let unknown = || format!("{kind:?} of {api_version:?} is not being imported; give its CRD to --crd, or remove it");
    source.ok_or_else(unknown)?.add(object)
}
