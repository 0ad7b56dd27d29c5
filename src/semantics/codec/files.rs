//! Manifest files and folders, as people save them.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{json, yaml};
use crate::base::error::ServerError;

/// Every object in a file, or in a folder's `.yaml`, `.yml` and `.json` files, with its place: `a.yaml, line 7`.
///
/// Empty documents are left out, and a list gives its items. As with kubectl, subfolders are not read.
pub(crate) fn documents(path: &Path) -> Result<Vec<(String, Value)>, ServerError> {
    let unreadable = |path: &Path, error| ServerError::unreadable(path.display(), &error);
    let files =
        if path.is_dir() { manifests(path).map_err(|error| unreadable(path, error))? } else { vec![path.into()] };
    let mut objects = Vec::new();
    for file in files {
        let bytes = fs::read(&file).map_err(|error| unreadable(&file, error))?;
        objects.append(&mut documents_in(&file, &bytes)?);
    }
    Ok(objects)
}

/// As [`documents`], for the contents of one file.
pub(crate) fn documents_in(file: &Path, bytes: &[u8]) -> Result<Vec<(String, Value)>, ServerError> {
    let mut objects = Vec::new();
    for (line, value) in read(file, bytes).map_err(|why| ServerError::new(format!("{}: {why}", file.display())))? {
        flatten(format!("{}, line {line}", file.display()), value, &mut objects);
    }
    Ok(objects)
}

fn manifests(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // Editors, archivers and ConfigMap volumes all leave hidden files about.
        let (path, hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
        if !hidden && ["yaml", "yml", "json"].iter().any(|wanted| has_extension(&path, wanted)) && !path.is_dir() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

fn read(file: &Path, bytes: &[u8]) -> Result<Vec<(usize, Value)>, String> {
    let mut text = yaml::decode(bytes)?;
    // Files joined with `cat` each bring their own byte order mark.
    if text.contains("\n\u{FEFF}") {
        text = text.replace("\n\u{FEFF}", "\n").into();
    }
    if !has_extension(file, "json") && !text.trim_ascii_start().starts_with(['{', '[']) {
        return yaml::stream(&text);
    }
    json::stream(&text).or_else(|as_json| {
        let meant_as_yaml = has_extension(file, "yaml") || has_extension(file, "yml");
        yaml::stream(&text).map_err(|as_yaml| if meant_as_yaml { as_yaml } else { as_json })
    })
}

fn flatten(place: String, mut value: Value, objects: &mut Vec<(String, Value)>) {
    let item_kind = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    // An object whose own kind ends in List has a name, which no list has.
    let wraps = item_kind.is_some() && value["metadata"]["name"].as_str().is_none_or(str::is_empty);
    let api_version = value["apiVersion"].clone();
    let items = match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        _ if wraps && value.get("items").is_some_and(|items| items.is_array() || items.is_null()) => {
            value["items"].as_array_mut().map(std::mem::take).unwrap_or_default()
        }
        _ => return objects.push((place, value)),
    };
    for (n, mut item) in items.into_iter().enumerate() {
        // A server leaves the type out of a typed list's items.
        if let (Some(fields), Some(kind)) = (item.as_object_mut(), item_kind.as_deref().filter(|kind| !kind.is_empty()))
        {
            fields.entry("kind").or_insert_with(|| kind.into());
            fields.entry("apiVersion").or_insert_with(|| api_version.clone());
        }
        flatten(format!("{place}, item {}", n + 1), item, objects);
    }
}
