//! Manifest files and folders, as people save them.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use flate2::read::MultiGzDecoder;
use serde_json::{Map, Value};

use super::{json, yaml};
use crate::base::error::ServerError;

pub(super) const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

/// Every object in a file, or in a folder's `.yaml`, `.yml` and `.json` files, with its place: `a.yaml, line 7`.
///
/// Empty documents are left out, and a list gives its items. As with kubectl, subfolders are not read.
/// A file may be compressed with gzip.
pub(crate) fn documents(path: &Path) -> Result<Vec<(String, Value)>, ServerError> {
    let unreadable = |path: &Path, error| ServerError::unreadable(path.display(), &error);
    let files = if path.is_dir() {
        manifests(path).map_err(|error| unreadable(path, error))?
    } else {
        vec![path.into()]
    };
    let mut objects = Vec::new();
    for file in files {
        let bytes = fs::read(&file)
            .and_then(unpacked)
            .map_err(|error| unreadable(&file, error))?;
        objects.append(&mut documents_in(&file, &bytes)?);
    }
    Ok(objects)
}

/// The one object in a file of settings.
pub(crate) fn document(path: &Path) -> Result<Value, ServerError> {
    match &mut documents(path)?[..] {
        [(_, only)] => Ok(only.take()),
        all => Err(ServerError::new(format!(
            "{} must hold one document, and has {}",
            path.display(),
            all.len()
        ))),
    }
}

fn unpacked(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if !bytes.starts_with(GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut text = Vec::new();
    if MultiGzDecoder::new(&bytes[..])
        .take(MAX_UNPACKED_BYTES)
        .read_to_end(&mut text)
        .map_err(not_unpacked)? as u64
        == MAX_UNPACKED_BYTES
    {
        return Err(io::Error::other(format!(
            "it unpacks to {} MiB or more",
            MAX_UNPACKED_BYTES >> 20
        )));
    }
    Ok(text)
}

pub(super) fn not_unpacked(error: io::Error) -> io::Error {
    let cure = match error.kind() {
        io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
            "; the file is cut short, or has plain text appended, so write it again"
        }
        _ => "",
    };
    io::Error::other(format!("unpacking it failed: {error}{cure}"))
}

/// As [`documents`], for the contents of one file.
pub(super) fn documents_in(file: &Path, bytes: &[u8]) -> Result<Vec<(String, Value)>, ServerError> {
    let refusal = |why| ServerError::new(format!("{}: {why}", file.display()));
    let mut objects = Vec::new();
    for (line, value) in read(file, bytes).map_err(refusal)? {
        flatten(format!("line {line}"), value, &mut objects).map_err(refusal)?;
    }
    Ok(objects
        .into_iter()
        .map(|(place, object)| (format!("{}, {place}", file.display()), object))
        .collect())
}

/// The files of a folder that [`documents`] reads, in order.
pub(crate) fn manifests(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // Editors, archivers and ConfigMap volumes all leave hidden files about.
        let (path, hidden) = (
            entry.path(),
            entry.file_name().as_encoded_bytes().starts_with(b"."),
        );
        if !hidden
            && ["yaml", "yml", "json"]
                .iter()
                .any(|wanted| has_extension(&path, wanted))
            && !path.is_dir()
        {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub(super) fn read(file: &Path, bytes: &[u8]) -> Result<Vec<(usize, Value)>, String> {
    let mut text = yaml::decode(bytes)?;
    // Files joined with `cat` each bring their own byte order mark.
    if text.contains("\n\u{FEFF}") {
        text = text.replace("\n\u{FEFF}", "\n").into();
    }
    parse(file, &text).map_err(|why| {
        let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
        match has_line("{") && has_line("apiVersion:") {
            true => format!(
                "{why}; where JSON and YAML follow each other, put a line of `---` between them"
            ),
            false => why,
        }
    })
}

fn parse(file: &Path, text: &str) -> Result<Vec<(usize, Value)>, String> {
    if !has_extension(file, "json") && !text.trim_ascii_start().starts_with(['{', '[']) {
        return yaml::stream(text);
    }
    json::stream(text).or_else(|as_json| {
        // A repeated key, or nesting that is too deep, is no better in YAML.
        if as_json.is_data() {
            return Err(as_json.to_string());
        }
        let meant_as_yaml = has_extension(file, "yaml") || has_extension(file, "yml");
        yaml::stream(text).map_err(|as_yaml| {
            if meant_as_yaml {
                as_yaml
            } else {
                as_json.to_string()
            }
        })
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
    /// `None` if this is not a list. Fails for a list that holds something outside its items, which would be lost.
    pub(super) fn of_list(list: &Value) -> Result<Option<Self>, String> {
        let Some(kind) = list["kind"]
            .as_str()
            .and_then(|kind| kind.strip_suffix("List"))
        else {
            return Ok(None);
        };
        // An object whose own kind ends in List has a name, or no items.
        let has_name = list["metadata"]["name"]
            .as_str()
            .is_some_and(|name| !name.is_empty());
        if !kind.is_empty() && (has_name || list.get("items").is_none()) {
            return Ok(None);
        }
        let mut fields = list.as_object().into_iter().flat_map(Map::keys);
        if let Some(field) = fields
            .find(|field| !["apiVersion", "kind", "metadata", "items"].contains(&field.as_str()))
        {
            return Err(format!(
                "a list has no field {field:?}; correct its name, or indent it under the item that it belongs to"
            ));
        }
        if !list["items"].is_array() && !list["items"].is_null() {
            return Err("the items of a list must be a sequence; begin each with `- `, or put them in brackets".into());
        }
        Ok(Some(Self {
            kind: kind.into(),
            api_version: list["apiVersion"].clone(),
        }))
    }

    pub(super) fn fill(&self, item: &mut Value) {
        if let Some(fields) = item.as_object_mut().filter(|_| !self.kind.is_empty()) {
            fields
                .entry("kind")
                .or_insert_with(|| self.kind.as_str().into());
            fields
                .entry("apiVersion")
                .or_insert_with(|| self.api_version.clone());
        }
    }
}

/// Adds the objects in `value`, each with its place in the file: `line 7, item 2`.
pub(super) fn flatten(
    place: String,
    mut value: Value,
    objects: &mut Vec<(String, Value)>,
) -> Result<(), String> {
    let item_type = ItemType::of_list(&value).map_err(|why| format!("{place}: {why}"))?;
    let items = match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        // Almost anything is a string to YAML, even a manifest in another encoding than the rest of its file.
        Value::String(_) => {
            return Err(format!(
                "{place}: this is text, not an object; remove it, or write the file again"
            ));
        }
        _ if item_type.is_some() => value["items"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default(),
        _ => {
            objects.push((place, value));
            return Ok(());
        }
    };
    let item_type = item_type.unwrap_or_default();
    for (n, mut item) in items.into_iter().enumerate() {
        item_type.fill(&mut item);
        flatten(format!("{place}, item {}", n + 1), item, objects)?;
    }
    Ok(())
}
