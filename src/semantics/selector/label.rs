use std::{collections::BTreeMap, fmt, iter::Peekable, str::FromStr, sync::Arc};

use super::label_index::LabelIndex;
use crate::base::{
    error::{Error, Result},
    names,
    object::Encoded,
};

/// Up to this many requirements, trying each is quicker than an index.
const FEW: usize = 8;

/// A parsed label selector. The default selects everything; `Display` gives the query form.
///
/// ```
/// use kube_delegate::LabelSelector;
///
/// let selector: LabelSelector = "tier in (gold, tin), !retired".parse()?;
/// assert!(selector.matches(&[("tier".into(), "gold".into())].into()));
/// # Ok::<(), kube_delegate::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelSelector {
    requirements: Vec<LabelRequirement>,
    index: Option<Arc<LabelIndex>>,
}

/// One term of a [`LabelSelector`].
///
/// A Store may hand those that it can to its database, and skip the rest: the Delegate filters again.
///
/// ```
/// use kube_delegate::{LabelOperator, LabelSelector};
///
/// let selector: LabelSelector = "tier in (tin, gold), !retired".parse()?;
/// let indexed = selector.requirements().iter().find(|it| it.key() == "tier" && it.operator() == LabelOperator::In);
/// assert_eq!(indexed.unwrap().values(), ["gold", "tin"]);
/// # Ok::<(), kube_delegate::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LabelRequirement {
    pub(crate) key: String,
    pub(crate) operator: LabelOperator,
    /// Sorted and distinct.
    pub(crate) values: Vec<String>,
}

/// What a [`LabelRequirement`] asks of its label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LabelOperator {
    /// `key in (a, b)` or `key=a`: it has one of the values.
    In,
    /// `key notin (a, b)` or `key!=a`: it is absent, or has none of the values.
    NotIn,
    /// `key`: it is present.
    Exists,
    /// `!key`: it is absent.
    DoesNotExist,
    /// `key>1`: it is a whole number above this one.
    GreaterThan(i64),
    /// `key<1`: it is a whole number below this one.
    LessThan(i64),
}

impl LabelSelector {
    fn new(requirements: Vec<LabelRequirement>) -> Self {
        let index = (requirements.len() > FEW).then(|| Arc::new(LabelIndex::new(&requirements)));
        Self {
            requirements,
            index,
        }
    }

    /// Whether it selects everything.
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        match &self.index {
            Some(index) => index.matches(
                labels
                    .iter()
                    .map(|(key, value)| (key.as_str(), value.as_str())),
            ),
            None => self.matches_with(|key| labels.get(key).map(String::as_str)),
        }
    }

    /// Whether the object is selected. A long selector takes no longer than a short one.
    pub(crate) fn selects(&self, object: &Encoded) -> bool {
        match &self.index {
            Some(index) => index.matches(object.labels()),
            None => self.matches_with(|key| object.label(key)),
        }
    }

    pub(crate) fn from_requirements(
        parts: impl Iterator<Item = (String, LabelOperator, Vec<String>)>,
    ) -> Self {
        Self::new(
            parts
                .map(|(key, operator, values)| LabelRequirement::new(key, operator, values))
                .collect(),
        )
    }

    /// Tries every requirement in turn, so it is not for a selector that a caller wrote.
    pub(crate) fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements
            .iter()
            .all(|requirement| requirement.matches(label(&requirement.key)))
    }

    /// The requirements, all of which must hold.
    pub fn requirements(&self) -> &[LabelRequirement] {
        &self.requirements
    }
}

impl LabelRequirement {
    fn new(key: String, operator: LabelOperator, mut values: Vec<String>) -> Self {
        values.sort();
        values.dedup();
        Self {
            key,
            operator,
            values,
        }
    }

    /// The label's key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// What is asked of the label.
    pub fn operator(&self) -> LabelOperator {
        self.operator
    }

    /// The values of `In` and `NotIn`, sorted and distinct. Other operators have none.
    pub fn values(&self) -> &[String] {
        &self.values
    }

    /// Whether an object is selected whose label has this value, or is absent.
    pub fn matches(&self, value: Option<&str>) -> bool {
        let listed = || {
            value.is_some_and(|value| {
                self.values
                    .binary_search_by(|v| v.as_str().cmp(value))
                    .is_ok()
            })
        };
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self.operator {
            LabelOperator::In => listed(),
            LabelOperator::NotIn => !listed(),
            LabelOperator::Exists => value.is_some(),
            LabelOperator::DoesNotExist => value.is_none(),
            LabelOperator::GreaterThan(bound) => number().is_some_and(|number| number > bound),
            LabelOperator::LessThan(bound) => number().is_some_and(|number| number < bound),
        }
    }
}

impl FromStr for LabelSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        super::check_size(text)?;
        let mut parser = Parser(Tokens(text).peekable());
        parser
            .selector()
            .map(Self::new)
            .map_err(|why| Error::bad_request(format!("unable to parse requirement: {why}")))
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (
            n,
            LabelRequirement {
                key,
                operator,
                values,
            },
        ) in self.requirements.iter().enumerate()
        {
            f.write_str(if n == 0 { "" } else { "," })?;
            match (operator, values.as_slice()) {
                (LabelOperator::In, [value]) => write!(f, "{key}={value}"),
                (LabelOperator::NotIn, [value]) => write!(f, "{key}!={value}"),
                (LabelOperator::In, _) => write!(f, "{key} in ({})", values.join(",")),
                (LabelOperator::NotIn, _) => write!(f, "{key} notin ({})", values.join(",")),
                (LabelOperator::Exists, _) => write!(f, "{key}"),
                (LabelOperator::DoesNotExist, _) => write!(f, "!{key}"),
                (LabelOperator::GreaterThan(bound), _) => write!(f, "{key}>{bound}"),
                (LabelOperator::LessThan(bound), _) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let rest = self.0.trim_start_matches(SPACES);
        let length = match rest.find(|c| SYMBOLS.contains(&c) || SPACES.contains(&c)) {
            Some(0) if rest.starts_with("==") || rest.starts_with("!=") => 2,
            Some(0) => 1,
            end => end.unwrap_or(rest.len()),
        };
        self.0 = &rest[length..];
        (length > 0).then(|| &rest[..length])
    }
}

struct Parser<'a>(Peekable<Tokens<'a>>);

impl<'a> Parser<'a> {
    fn selector(&mut self) -> Result<Vec<LabelRequirement>, String> {
        let mut requirements = Vec::new();
        while self.0.peek().is_some() || !requirements.is_empty() {
            requirements.push(self.requirement()?);
            if self.0.peek().is_none() {
                break;
            }
            self.expect(",")?;
        }
        Ok(requirements)
    }

    fn requirement(&mut self) -> Result<LabelRequirement, String> {
        let negated = self.0.next_if_eq(&"!").is_some();
        let key = self.word().ok_or_else(|| self.unexpected("identifier"))?;
        if let Some(why) = names::qualified_name(key).first() {
            return Err(format!("key: Invalid value: {key:?}: {why}"));
        }
        let (operator, values) = match self.0.next_if(|token| !negated && *token != ",") {
            None if negated => (LabelOperator::DoesNotExist, Vec::new()),
            None => (LabelOperator::Exists, Vec::new()),
            Some("=" | "==") => (LabelOperator::In, vec![self.value()?]),
            Some("!=") => (LabelOperator::NotIn, vec![self.value()?]),
            Some("in") => (LabelOperator::In, self.values()?),
            Some("notin") => (LabelOperator::NotIn, self.values()?),
            Some(">") => (LabelOperator::GreaterThan(self.number()?), Vec::new()),
            Some("<") => (LabelOperator::LessThan(self.number()?), Vec::new()),
            Some(other) => {
                return Err(format!(
                    "found '{other}', expected: in, notin, =, ==, !=, gt, lt"
                ));
            }
        };
        Ok(LabelRequirement::new(key.into(), operator, values))
    }

    fn values(&mut self) -> Result<Vec<String>, String> {
        self.expect("(")?;
        let mut values = vec![self.value()?];
        while self.0.next_if_eq(&",").is_some() {
            values.push(self.value()?);
        }
        self.expect(")")?;
        Ok(values)
    }

    /// A label's value may be empty.
    fn value(&mut self) -> Result<String, String> {
        let value = self.word().unwrap_or_default();
        match names::label_value(value).first() {
            Some(why) => Err(format!("values: Invalid value: {value:?}: {why}")),
            None => Ok(value.into()),
        }
    }

    fn number(&mut self) -> Result<i64, String> {
        self.value()?
            .parse()
            .map_err(|_| "for 'Gt', 'Lt' operators, the value must be an integer".into())
    }

    fn word(&mut self) -> Option<&'a str> {
        self.0.next_if(|token| !token.starts_with(SYMBOLS))
    }

    fn expect(&mut self, symbol: &'static str) -> Result<(), String> {
        self.0
            .next_if_eq(&symbol)
            .map(drop)
            .ok_or_else(|| self.unexpected(&format!("'{symbol}'")))
    }

    fn unexpected(&mut self, wanted: &str) -> String {
        format!(
            "found '{}', expected: {wanted}",
            self.0.peek().unwrap_or(&"")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_selects() {
        let labels = [
            ("tier".into(), "gold".into()),
            ("rank".into(), "10".into()),
            ("in".into(), "".into()),
        ]
        .into();
        let selects = |text: &str| text.parse::<LabelSelector>().unwrap().matches(&labels);
        for text in [
            "",
            " tier == gold ",
            "tier in (x,gold)",
            "a!=b",
            "a notin (b)",
            "!a,tier",
            "rank>9",
            "in=",
            "in in ()",
        ] {
            assert!(selects(text), "{text}");
        }
        for text in [
            "tier=",
            "tier!=gold",
            "a in (b)",
            "a",
            "!tier",
            "rank<10",
            "tier>1",
            "tier,a",
        ] {
            assert!(!selects(text), "{text}");
        }
        for text in [
            "a b", "=x", "a=b,", ",", "a in b", "a in (b", "!a=b", "a>x", "a>-1", "a=b=c", "a=(b)",
            "é",
        ] {
            assert_eq!(
                text.parse::<LabelSelector>().unwrap_err().code(),
                400,
                "{text}"
            );
        }
    }

    #[test]
    fn whatever_parses_prints_back() {
        let pieces = [
            "a", "b/c", "1", "in", "notin", " ", "=", "!", "!=", "(", ")", ",", ">", "<", "é",
        ];
        let (mut random, mut parsed) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..8))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            if let Ok(selector) = text.parse::<LabelSelector>() {
                assert_eq!(
                    selector.to_string().parse::<LabelSelector>().unwrap(),
                    selector,
                    "{text}"
                );
                parsed += 1;
            }
        }
        assert!(parsed > 1_000);
    }
}
