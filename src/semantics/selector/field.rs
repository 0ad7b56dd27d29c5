use std::{fmt, str::FromStr};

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
        self.0.iter().find(|r| r.field == field && !r.negated).map(FieldRequirement::value)
    }

    /// Also requires that `field` equal `value`.
    pub(crate) fn require(&mut self, field: &str, value: &str) {
        self.0.push(FieldRequirement { field: field.into(), value: value.into(), negated: false });
    }
}

impl FieldRequirement {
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
        (actual == self.value) != self.negated
    }

    fn parse(term: &str) -> Result<Self, String> {
        let (field, rest) = term.split_once('=').ok_or_else(|| format!("can't understand '{term}'"))?;
        let (field, negated, escaped) = match field.strip_suffix('!') {
            Some(field) => (field, true, rest),
            None => (field, false, rest.strip_prefix('=').unwrap_or(rest)),
        };
        let (mut value, mut chars) = (String::new(), escaped.chars());
        while let Some(c) = chars.next() {
            value.push(match c {
                '\\' => chars.next().filter(|c| ESCAPED.contains(c)).ok_or("invalid escape sequence")?,
                '=' => return Err("unescaped character in value: =".into()),
                c => c,
            });
        }
        Ok(Self { field: field.into(), value, negated })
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
        let parsed = terms.filter(|term| !term.is_empty()).map(FieldRequirement::parse);
        // Go drops a term that is only an operator.
        let requirements = parsed.filter(|r| !r.as_ref().is_ok_and(|r| r.field.is_empty() && r.value.is_empty()));
        let requirements = requirements.collect::<Result<_, _>>();
        requirements.map(Self).map_err(|why| Error::bad_request(format!("invalid selector: '{text}'; {why}")))
    }
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (n, FieldRequirement { field, value, negated }) in self.0.iter().enumerate() {
            write!(f, "{}{field}{}", if n == 0 { "" } else { "," }, if *negated { "!=" } else { "=" })?;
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
        let terms: Vec<_> = selector.0.iter().map(|r| (r.field(), r.is_negated(), r.value())).collect();
        assert_eq!(terms, [("a", false, "1"), ("b", true, r"x,y=\"), ("c", false, "")]);
        for text in ["a", "a=b=c", r"a=\x", r"a=\"] {
            assert_eq!(text.parse::<FieldSelector>().unwrap_err().code(), 400, "{text}");
        }
    }

    #[test]
    fn any_value_survives_printing() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5_000 {
            let text: String =
                (0..random.usize(..8)).filter_map(|_| random.choice(['a', '=', '!', ',', '\\', 'é'])).collect();
            let _ = text.parse::<FieldSelector>();
            let mut selector = FieldSelector::default();
            selector.require("f", &text);
            selector.require("g", &text);
            assert_eq!(selector.to_string().parse::<FieldSelector>().unwrap(), selector);
        }
    }
}
