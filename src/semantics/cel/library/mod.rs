//! The operators and functions of Kubernetes 1.37's environment.

mod authorizer;
mod convert;
mod formats;
mod interpolate;
mod lists;
mod network;
mod operators;
mod optionals;
mod quantity;
mod search;
mod strings;
mod time;
mod version;

pub(crate) use authorizer::{Answer, Checks, Question};
pub(super) use convert::to_string;
pub(super) use lists::sort_by;
pub(super) use search::{Search, compile_pattern};

use super::{Error, Result, cost::Meter, value::Val};

/// `replace` has the most, counting its receiver.
pub(super) const MAX_ARGUMENTS: usize = 4;

/// Picks its overload by the arguments' types, and charges for any work that depends on their size.
pub(super) type Function = for<'a> fn(&[Val<'a>], &mut Meter) -> Result<Val<'a>>;

pub(super) fn function(name: &str) -> Option<Function> {
    let libraries = [
        operators::function,
        convert::function,
        strings::function,
        lists::function,
        optionals::function,
        time::function,
        network::function,
        quantity::function,
        version::function,
        formats::function,
        authorizer::function,
    ];
    libraries.into_iter().find_map(|library| library(name))
}

/// A [`Function`] from its overloads, each a pattern for the arguments and the value that it gives.
macro_rules! overloads {
    ($meter:pat, $($arguments:pat $(if $guard:expr)? => $value:expr),+ $(,)?) => {
        |arguments, $meter| match arguments {
            $($arguments $(if $guard)? => Ok($value),)+
            _ => Err($crate::semantics::cel::Error::NoSuchOverload),
        }
    };
}
use overloads;

/// The value, or an error that says why there is none.
fn or_fail<T>(value: Option<T>, why: &str) -> Result<T> {
    value.ok_or_else(|| Error::Other(why.into()))
}

/// Charges for reading a string.
fn read<'t>(text: &'t str, meter: &mut Meter) -> Result<&'t str> {
    meter.bytes(text.len()).map(|()| text)
}
