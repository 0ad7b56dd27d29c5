use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use crate::base::error::{Error, Result};

/// A parsed field selector. The default selects everything; `Display` gives the query form.
///
/// ```
/// use kube_delegate::FieldSelector;
///
/// let selector: FieldSelector = "spec.color=red,metadata.name!=a".parse()?;
/// assert_eq!(selector.required_value("spec.color"), Some("red"));
/// # Ok::<(), kube_delegate::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FieldSelector(Vec<FieldRequirement>);

/// One `field=value` or `field!=value` of a [`FieldSelector`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldRequirement {
    field: String,
    value: String,
    negated: bool,
    /// More values that are refused. Only [`FieldSelector::merged`] gives any.
    also_not: BTreeSet<String>,
}

impl FieldSelector {
    /// Whether it selects everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The requirements, all of which must hold.
    pub fn requirements(&self) -> &[FieldRequirement] {
        &self.0
    }

    /// The value that `field` must equal, if there is one.
    pub fn required_value(&self, field: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|r| r.field == field && !r.negated)
            .map(FieldRequirement::value)
    }

    pub(crate) fn of(requirements: Vec<FieldRequirement>) -> Self {
        Self(requirements)
    }

    /// Also requires that `field` equal `value`.
    pub(crate) fn require(&mut self, field: &str, value: &str) {
        self.0.push(FieldRequirement::new(field, value, false));
    }

    /// A selector that matches the same objects, with at most three requirements on a field however long this one is.
    /// It is only for matching: do not print it, or show it to a Store.
    pub(crate) fn merged(&self) -> Self {
        let mut values = BTreeMap::<(&str, bool), BTreeSet<&str>>::new();
        for requirement in &self.0 {
            values
                .entry((&requirement.field, requirement.negated))
                .or_default()
                .insert(&requirement.value);
        }
        let mut merged = Vec::new();
        for ((field, negated), values) in values {
            let mut values = values.into_iter();
            if !negated {
                // Two different values rule out every object already.
                merged.extend(
                    values
                        .take(2)
                        .map(|value| FieldRequirement::new(field, value, false)),
                );
            } else if let Some(first) = values.next() {
                let also_not = values.map(String::from).collect();
                merged.push(FieldRequirement {
                    also_not,
                    ..FieldRequirement::new(field, first, true)
                });
            }
        }
        Self(merged)
    }
}

impl FieldRequirement {
    fn new(field: &str, value: &str, negated: bool) -> Self {
        Self {
            field: field.into(),
            value: value.into(),
            negated,
            also_not: BTreeSet::new(),
        }
    }

    /// Such as `metadata.name`.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// The value, unescaped.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Whether the operator is `!=`.
    pub fn is_negated(&self) -> bool {
        self.negated
    }

    /// Whether a field that holds `actual` is selected.
    pub fn matches(&self, actual: &str) -> bool {
        (actual == self.value) != self.negated && !self.also_not.contains(actual)
    }

    /// The same operator, on another field and value.
    pub(crate) fn restated(&self, field: String, value: String) -> Self {
        Self {
            field,
            value,
            negated: self.negated,
            also_not: BTreeSet::new(),
        }
    }

    fn parse(term: &str) -> Result<Self, String> {
        let (field, rest) = term
            .split_once('=')
            .ok_or_else(|| format!("can't understand '{term}'"))?;
        let (field, negated, escaped) = match field.strip_suffix('!') {
            Some(field) => (field, true, rest),
            None => (field, false, rest.strip_prefix('=').unwrap_or(rest)),
        };
        let (mut value, mut chars) = (String::new(), escaped.chars());
        while let Some(c) = chars.next() {
            value.push(match c {
                '\\' => chars
                    .next()
                    .filter(|c| ESCAPED.contains(c))
                    .ok_or("invalid escape sequence")?,
                '=' => return Err("unescaped character in value: =".into()),
                c => c,
            });
        }
        Ok(Self::new(field, &value, negated))
    }
}

const ESCAPED: [char; 3] = ['\\', ',', '='];

impl FromStr for FieldSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        super::check_size(text)?;
        let mut escaped = false;
        let terms = text.split(|c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        });
        let parsed = terms
            .filter(|term| !term.is_empty())
            .map(FieldRequirement::parse);
        // Go drops a term that is only an operator.
        let requirements = parsed.filter(|r| {
            !r.as_ref()
                .is_ok_and(|r| r.field.is_empty() && r.value.is_empty())
        });
        let requirements = requirements.collect::<Result<_, _>>();
        requirements
            .map(Self)
            .map_err(|why| Error::bad_request(format!("invalid selector: '{text}'; {why}")))
    }
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (
            n,
            FieldRequirement {
                field,
                value,
                negated,
                ..
            },
        ) in self.0.iter().enumerate()
        {
            write!(
                f,
                "{}{field}{}",
                if n == 0 { "" } else { "," },
                if *negated { "!=" } else { "=" }
            )?;
            for c in value.chars() {
                write!(f, "{}{c}", if ESCAPED.contains(&c) { "\\" } else { "" })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_and_escapes() {
        let selector: FieldSelector = r"a==1,,b!=x\,y\=\\,c=".parse().unwrap();
        let terms: Vec<_> = selector
            .0
            .iter()
            .map(|r| (r.field(), r.is_negated(), r.value()))
            .collect();
        assert_eq!(
            terms,
            [("a", false, "1"), ("b", true, r"x,y=\"), ("c", false, "")]
        );
        for text in ["a", "a=b=c", r"a=\x", r"a=\"] {
            assert_eq!(
                text.parse::<FieldSelector>().unwrap_err().code(),
                400,
                "{text}"
            );
        }
    }

    #[test]
    fn merging_changes_no_match() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let terms = (0..5).filter_map(|_| {
                random.choice(["f=a", "f=b", "f=c", "f!=a", "f!=b", "f!=", "f!=x"])
            });
            let selector: FieldSelector = terms.collect::<Vec<_>>().join(",").parse().unwrap();
            let merged = selector.merged();
            assert!(merged.0.len() <= 3);
            for actual in ["a", "b", "c", "d", ""] {
                let selects =
                    |selector: &FieldSelector| selector.0.iter().all(|it| it.matches(actual));
                assert_eq!(
                    selects(&merged),
                    selects(&selector),
                    "{selector} on {actual}"
                );
            }
        }
    }

    #[test]
    fn any_value_survives_printing() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5_000 {
            let text: String = (0..random.usize(..8))
                .filter_map(|_| random.choice(['a', '=', '!', ',', '\\', 'é']))
                .collect();
            let _ = text.parse::<FieldSelector>();
            let mut selector = FieldSelector::default();
            selector.require("f", &text);
            selector.require("g", &text);
            assert_eq!(
                selector.to_string().parse::<FieldSelector>().unwrap(),
                selector
            );
        }
    }
}
