//! Manifest files and folders, as people save them.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use flate2::read::MultiGzDecoder;
use serde_json::Value;

use super::{json, yaml};
use crate::base::error::ServerError;

const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

/// Every object in a file, or in a folder's `.yaml`, `.yml` and `.json` files, with its place: `a.yaml, line 7`.
///
/// Empty documents are left out, and a list gives its items. As with kubectl, subfolders are not read.
/// A file may be compressed with gzip.
pub(crate) fn documents(path: &Path) -> Result<Vec<(String, Value)>, ServerError> {
    let unreadable = |path: &Path, error| ServerError::unreadable(path.display(), &error);
    let files =
        if path.is_dir() { manifests(path).map_err(|error| unreadable(path, error))? } else { vec![path.into()] };
    let mut objects = Vec::new();
    for file in files {
        let bytes = fs::read(&file).and_then(unpacked).map_err(|error| unreadable(&file, error))?;
        objects.append(&mut documents_in(&file, &bytes)?);
    }
    Ok(objects)
}

fn unpacked(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if !bytes.starts_with(GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut text = Vec::new();
    if MultiGzDecoder::new(&bytes[..]).take(MAX_UNPACKED_BYTES).read_to_end(&mut text)? as u64 == MAX_UNPACKED_BYTES {
        return Err(io::Error::other(format!("it unpacks to {} MiB or more", MAX_UNPACKED_BYTES >> 20)));
    }
    Ok(text)
}

/// As [`documents`], for the contents of one file.
pub(super) fn documents_in(file: &Path, bytes: &[u8]) -> Result<Vec<(String, Value)>, ServerError> {
    let mut objects = Vec::new();
    for (line, value) in read(file, bytes).map_err(|why| ServerError::new(format!("{}: {why}", file.display())))? {
        flatten(format!("{}, line {line}", file.display()), value, &mut objects);
    }
    Ok(objects)
}

/// The files of a folder that [`documents`] reads, in order.
pub(crate) fn manifests(folder: &Path) -> io::Result<Vec<PathBuf>> {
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

pub(super) fn read(file: &Path, bytes: &[u8]) -> Result<Vec<(usize, Value)>, String> {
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

/// What a list says of its items. A server leaves the type out of a typed list's items.
#[derive(Default)]
pub(super) struct ItemType {
    /// Empty for a `List`, whose items can be anything.
    kind: String,
    api_version: Value,
}

impl ItemType {
    /// `None` if this is not a list.
    pub(super) fn of_list(list: &Value) -> Option<Self> {
        let kind = list["kind"].as_str()?.strip_suffix("List")?;
        // An object whose own kind ends in List has a name, which no list has.
        let has_name = list["metadata"]["name"].as_str().is_some_and(|name| !name.is_empty());
        let has_items = list.get("items").is_some_and(|items| items.is_array() || items.is_null());
        (has_items && !has_name).then(|| Self { kind: kind.into(), api_version: list["apiVersion"].clone() })
    }

    pub(super) fn fill(&self, item: &mut Value) {
        if let Some(fields) = item.as_object_mut().filter(|_| !self.kind.is_empty()) {
            fields.entry("kind").or_insert_with(|| self.kind.as_str().into());
            fields.entry("apiVersion").or_insert_with(|| self.api_version.clone());
        }
    }
}

pub(super) fn flatten(place: String, mut value: Value, objects: &mut Vec<(String, Value)>) {
    let item_type = ItemType::of_list(&value);
    let items = match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        _ if item_type.is_some() => value["items"].as_array_mut().map(std::mem::take).unwrap_or_default(),
        _ => return objects.push((place, value)),
    };
    let item_type = item_type.unwrap_or_default();
    for (n, mut item) in items.into_iter().enumerate() {
        item_type.fill(&mut item);
        flatten(format!("{place}, item {}", n + 1), item, objects);
    }
}
