use std::rc::Rc;

use semver::Version;

use super::{Function, overloads, read};
use crate::semantics::cel::{Error, Result, value::Val};

pub(super) fn function(name: &str) -> Option<Function> {
    use Val::{Bool, Int, Semver, String as Str};
    Some(match name {
        "semver" => overloads!(meter,
            [Str(text)] => parse(read(text, meter)?, false)?,
            [Str(text), Bool(normalize)] => parse(read(text, meter)?, *normalize)?,
        ),
        "isSemver" => overloads!(meter,
            [Str(text)] => Bool(parse(read(text, meter)?, false).is_ok()),
            [Str(text), Bool(normalize)] => Bool(parse(read(text, meter)?, *normalize).is_ok()),
        ),
        "major" => overloads!(_, [Semver(version)] => Int(version.major as i64)),
        "minor" => overloads!(_, [Semver(version)] => Int(version.minor as i64)),
        "patch" => overloads!(_, [Semver(version)] => Int(version.patch as i64)),
        _ => return None,
    })
}

/// Normalizing reads `v01.2` as `1.2.0`.
fn parse<'a>(text: &str, normalize: bool) -> Result<Val<'a>> {
    let version = if normalize {
        let parts = text
            .strip_prefix('v')
            .unwrap_or(text)
            .splitn(3, '.')
            .chain(["0", "0"])
            .take(3);
        let trimmed = parts.map(|part| {
            let zeros = part
                .as_bytes()
                .windows(2)
                .take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit());
            &part[zeros.count()..]
        });
        Version::parse(&trimmed.collect::<Vec<_>>().join("."))
    } else {
        Version::parse(text)
    };
    version
        .map(|version| Val::Semver(Rc::new(version)))
        .map_err(|why| Error::Other(why.to_string().into()))
}
