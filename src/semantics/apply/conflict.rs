//! The refusal of an apply that would change fields of other managers.

use super::{
    entries::{Entry, OperationType},
    set::Set,
};
use crate::base::error::{Cause, Error};

/// The message lists no more paths than this, however many conflict.
const MAX_LISTED: usize = 1000;

/// Each entry comes with the paths that it would lose.
pub(super) fn refusal(mut conflicts: Vec<(&Entry, Set)>) -> Error {
    conflicts.sort_by(|a, b| a.0.id().cmp(&b.0.id()));
    let count: usize = conflicts.iter().map(|(_, set)| set.count()).sum();
    let mut left_to_report = MAX_LISTED;
    let list = |(entry, set): &(&Entry, Set)| {
        let paths = set.first_paths(left_to_report);
        left_to_report -= paths.len();
        (describe(entry), paths)
    };
    let conflicts: Vec<_> = conflicts.iter().take(MAX_LISTED).map(list).collect();
    let message = if let ([(owner, paths)], 1) = (conflicts.as_slice(), count) {
        format!(
            "Apply failed with 1 conflict: conflict with {owner}: {}",
            paths[0]
        )
    } else {
        let lines = conflicts.iter().flat_map(|(owner, paths)| {
            std::iter::once(format!("conflicts with {owner}:"))
                .chain(paths.iter().map(|path| format!("- {path}")))
        });
        format!(
            "Apply failed with {count} conflicts: {}",
            lines.take(MAX_LISTED).collect::<Vec<_>>().join("\n")
        )
    };
    let causes = conflicts.iter().flat_map(|(owner, paths)| {
        paths.iter().map(move |path| {
            Cause::new(
                "FieldManagerConflict",
                path,
                format!("conflict with {owner}"),
            )
        })
    });
    causes.fold(Error::new(409, "Conflict", message), Error::with_cause)
}

fn describe(entry: &Entry) -> String {
    let mut text = format!("{:?}", entry.manager);
    if !entry.subresource.is_empty() {
        text += &format!(" with subresource {:?}", entry.subresource);
    }
    if entry.operation == OperationType::Update {
        text += &format!(" using {}", entry.api_version);
    }
    text
}
