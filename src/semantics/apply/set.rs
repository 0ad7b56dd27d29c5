//! Sets of field paths.

use std::cmp::Ordering;

use super::element::Element;

/// A longer step is cut, or each path below it would repeat it in full.
const MAX_SHOWN_STEP: usize = 512;

/// A set of paths, as a tree. Owning a path says nothing about the paths below it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Set {
    /// Whether the path that leads here is itself in the set.
    pub member: bool,
    /// In order, each step once, and none empty.
    children: Vec<(Element, Set)>,
}

static EMPTY: Set = Set::leaf(false);

impl Set {
    pub(super) const fn leaf(member: bool) -> Self {
        Self {
            member,
            children: Vec::new(),
        }
    }

    /// How many paths have others below them.
    pub(super) fn branches(&self) -> usize {
        let below: usize = self
            .children
            .iter()
            .map(|(_, child)| child.branches())
            .sum();
        below + usize::from(!self.children.is_empty())
    }

    /// The children may be in any order, repeated or empty.
    pub(super) fn new(member: bool, mut children: Vec<(Element, Set)>) -> Self {
        children.retain(|(_, child)| !child.is_empty());
        if children.is_sorted_by(|a, b| a.0 < b.0) {
            return Self { member, children };
        }
        children.sort_by(|a, b| a.0.cmp(&b.0));
        let joined = children
            .chunk_by_mut(|a, b| a.0 == b.0)
            .map(|run| match run {
                [only] => std::mem::take(only),
                _ => (
                    std::mem::take(&mut run[0].0),
                    Self::union(run.iter_mut().map(|(_, set)| std::mem::take(set))),
                ),
            });
        Self {
            member,
            children: joined.collect(),
        }
    }

    /// The set of one path, made of field names.
    pub(super) fn of_path(names: &[impl AsRef<str>]) -> Self {
        let wrap = |set, name: &str| Self {
            member: false,
            children: vec![(Element::field(name), set)],
        };
        names
            .iter()
            .map(AsRef::as_ref)
            .rfold(Self::leaf(true), wrap)
    }

    pub(super) fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        let (mut member, mut children) = (false, Vec::new());
        for mut set in sets {
            member |= set.member;
            children.append(&mut set.children);
        }
        Self::new(member, children)
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn children(&self) -> &[(Element, Set)] {
        &self.children
    }

    /// What lies below the step that is spelled so.
    pub(super) fn child(&self, step: &str) -> &Set {
        let found = self
            .children
            .binary_search_by(|(element, _)| element.as_str().cmp(step));
        found.map_or(&EMPTY, |at| &self.children[at].1)
    }

    /// Changes children in place, and drops those that this empties.
    pub(super) fn edit(&mut self, mut change: impl FnMut(&Element, &mut Set)) {
        self.children.retain_mut(|(element, child)| {
            change(element, child);
            !child.is_empty()
        });
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        if !other.children.is_empty() {
            self.edit(|element, child| child.subtract(other.child(element.as_str())));
        }
    }

    pub(super) fn intersect(&mut self, other: &Self) {
        self.member &= other.member;
        self.edit(|element, child| child.intersect(other.child(element.as_str())));
    }

    /// Drops these top-level fields, and all below them.
    pub(super) fn drop_fields(&mut self, names: &[&str]) {
        self.children.retain(|(element, _)| {
            !element
                .field_name()
                .is_some_and(|name| names.contains(&name))
        });
    }

    /// How many paths there are below this one.
    pub(super) fn count(&self) -> usize {
        self.children
            .iter()
            .map(|(_, child)| usize::from(child.member) + child.count())
            .sum()
    }

    /// The first `limit` paths, such as `.spec.parts[name="a"].count`. At each level, those that end there come first.
    pub(super) fn first_paths(&self, limit: usize) -> Vec<String> {
        let mut paths = Vec::new();
        self.add_paths("", limit, &mut paths);
        paths
    }

    #[cfg(test)]
    pub(super) fn paths(&self) -> Vec<String> {
        self.first_paths(usize::MAX)
    }

    fn add_paths(&self, prefix: &str, limit: usize, paths: &mut Vec<String>) {
        let mut children: Vec<_> = self
            .children
            .iter()
            .map(|(step, child)| (step.display_rank(), step, child))
            .collect();
        children.sort_by(|a, b| {
            a.0.partial_cmp(&b.0)
                .unwrap_or(Ordering::Equal)
                .then_with(|| a.1.cmp(b.1))
        });
        let path_to = |step: &Element| format!("{prefix}{:.MAX_SHOWN_STEP$}", step.to_string());
        let ending = children.iter().filter(|(.., child)| child.member);
        paths.extend(
            ending
                .take(limit - paths.len())
                .map(|(_, step, _)| path_to(step)),
        );
        for (_, step, child) in &children {
            if paths.len() < limit && !child.children.is_empty() {
                child.add_paths(&path_to(step), limit, paths);
            }
        }
    }
}
