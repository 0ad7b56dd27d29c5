//! Functions that take a regular expression.

use super::strings::limit;
use crate::semantics::{
    cel::{Error, Result, cost::Meter, value::Val},
    text::Pattern,
};

/// The sizes at which a pattern that is not a constant is tried, each with what compiling that much costs.
const TIERS: [(usize, usize); 2] = [(32 << 10, 500), (2 << 20, 50_000)];

#[derive(Clone, Copy, Debug)]
pub(in crate::semantics::cel) enum Search {
    Matches,
    Find,
    FindAll,
}

impl Search {
    pub(in crate::semantics::cel) fn named(name: &str) -> Option<Self> {
        match name {
            "matches" => Some(Self::Matches),
            "find" => Some(Self::Find),
            "findAll" => Some(Self::FindAll),
            _ => None,
        }
    }

    /// `rest` is the arguments after the text and the pattern.
    pub(in crate::semantics::cel) fn run<'a>(
        self,
        pattern: &Pattern,
        text: &str,
        rest: &[Val],
        meter: &mut Meter,
    ) -> Result<Val<'a>> {
        meter.bytes((text.len() + 1).saturating_mul(pattern.source.len().div_ceil(4)))?;
        let most = match (self, rest) {
            (Self::Matches, []) => return Ok(Val::Bool(pattern.regex.is_match(text))),
            (Self::Find, []) => {
                return Ok(Val::string(
                    pattern.regex.find(text).map_or("", |found| found.as_str()),
                ));
            }
            (Self::FindAll, []) => usize::MAX,
            (Self::FindAll, [Val::Int(most)]) => limit(*most),
            _ => return Err(Error::NoSuchOverload),
        };
        // Each match may take a look at all that remains of the text.
        let charge = |found: regex::Match| {
            meter
                .bytes(10 + (text.len() - found.end()) / 64)
                .map(|()| Val::string(found.as_str()))
        };
        pattern
            .regex
            .find_iter(text)
            .take(most)
            .map(charge)
            .collect::<Result<_>>()
            .map(Val::list)
    }
}

pub(in crate::semantics::cel) fn compile_pattern(
    source: &str,
    meter: &mut Meter,
) -> Result<Pattern> {
    // A Unicode class or case folding takes long to expand, whatever the size limit.
    let weight = if source.contains("\\p") || source.contains("\\P") || source.contains("(?") {
        200
    } else {
        10
    };
    let mut fault = String::new();
    for (size_limit, cost) in TIERS {
        meter.steps(cost + source.len().saturating_mul(weight))?;
        match Pattern::new(source, size_limit) {
            Ok(pattern) => return Ok(pattern),
            Err(why) => fault = why,
        }
        if !fault.contains("size limit") {
            break;
        }
    }
    Err(Error::Other(format!("{fault:.512}").into()))
}
