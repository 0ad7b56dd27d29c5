//! A long label selector, arranged so that testing an object takes as long as reading its labels.

use std::collections::{BTreeMap, BTreeSet};

use super::{LabelOperator, LabelRequirement};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct LabelIndex {
    by_key: BTreeMap<String, Demand>,
    /// How many of the keys must be present.
    required: usize,
}

/// All that the requirements on one key ask together.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Demand {
    required: bool,
    one_of: Option<BTreeSet<String>>,
    none_of: BTreeSet<String>,
    above: Option<i64>,
    below: Option<i64>,
}

impl LabelIndex {
    pub(super) fn new(requirements: &[LabelRequirement]) -> Self {
        let mut by_key = BTreeMap::<String, Demand>::new();
        for requirement in requirements {
            by_key
                .entry(requirement.key.clone())
                .or_default()
                .add(requirement);
        }
        let required = by_key.values().filter(|demand| demand.required).count();
        Self { by_key, required }
    }

    /// Each key may come only once.
    pub(super) fn matches<'a>(&self, labels: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
        let mut present = 0;
        for (key, value) in labels {
            match self.by_key.get(key) {
                Some(demand) if !demand.allows(value) => return false,
                Some(demand) if demand.required => present += 1,
                _ => {}
            }
        }
        present == self.required
    }
}

impl Demand {
    fn add(&mut self, requirement: &LabelRequirement) {
        self.required |= !requirement.matches(None);
        let values = requirement.values.iter();
        match requirement.operator {
            LabelOperator::In => {
                let still_allowed = |value: &&String| {
                    self.one_of
                        .as_ref()
                        .is_none_or(|known| known.contains(*value))
                };
                self.one_of = Some(values.filter(still_allowed).cloned().collect());
            }
            LabelOperator::NotIn => self.none_of.extend(values.cloned()),
            LabelOperator::Exists => {}
            LabelOperator::DoesNotExist => self.one_of = Some(BTreeSet::new()),
            LabelOperator::GreaterThan(bound) => self.above = self.above.max(Some(bound)),
            LabelOperator::LessThan(bound) => {
                self.below = Some(self.below.map_or(bound, |known| known.min(bound)))
            }
        }
    }

    fn allows(&self, value: &str) -> bool {
        let number = || value.parse::<i64>().ok();
        self.one_of
            .as_ref()
            .is_none_or(|allowed| allowed.contains(value))
            && !self.none_of.contains(value)
            && self
                .above
                .is_none_or(|bound| number().is_some_and(|number| number > bound))
            && self
                .below
                .is_none_or(|bound| number().is_some_and(|number| number < bound))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::semantics::selector::LabelSelector;

    #[test]
    fn it_selects_what_the_requirements_do_one_by_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let terms = [
            "K",
            "!K",
            "K=1",
            "K!=2",
            "K in (1,3,x)",
            "K in (2,3)",
            "K notin (1,x)",
            "K>1",
            "K>0",
            "K<3",
            "K<2",
        ];
        let mut selected = 0;
        for _ in 0..5_000 {
            let term = |_| {
                random
                    .choice(terms)
                    .unwrap()
                    .replace('K', random.choice(["a", "b", "c"]).unwrap())
            };
            let selector: LabelSelector = (0..3)
                .map(term)
                .collect::<Vec<_>>()
                .join(",")
                .parse()
                .unwrap();
            let label = |key| {
                Some((
                    key,
                    random
                        .choice([None, Some("1"), Some("2"), Some("3"), Some("x")])
                        .flatten()?,
                ))
            };
            let labels: BTreeMap<_, _> =
                ["a", "b", "c", "d"].into_iter().filter_map(label).collect();
            let expected = selector.matches_with(|key| labels.get(key).copied());
            let index = LabelIndex::new(selector.requirements());
            assert_eq!(
                index.matches(labels.clone().into_iter()),
                expected,
                "{selector} on {labels:?}"
            );
            selected += usize::from(expected);
        }
        assert!(selected > 100, "{selected}");
    }
}
