use super::{Function, or_fail, overloads};
use crate::semantics::cel::{Result, value::Val};

pub(super) fn function(name: &str) -> Option<Function> {
    use Val::{List, Optional};
    Some(match name {
        "optional.none" => overloads!(_, [] => Optional(None)),
        "optional.of" => overloads!(_, [value] => Val::optional(Some(value.clone()))),
        "optional.ofNonZeroValue" => {
            overloads!(_, [value] => Val::optional((!is_zero(value)).then(|| value.clone())))
        }
        "hasValue" => overloads!(_, [Optional(value)] => Val::Bool(value.is_some())),
        "value" => {
            overloads!(_, [value] => or_fail(value.as_optional()?, "optional.none() dereference")?)
        }
        "first" => overloads!(meter,
            [List(list)] if list.len() == 0 => Optional(None),
            [List(list)] => Val::optional(Some(list.get(0, meter)?)),
        ),
        "last" => overloads!(meter,
            [List(list)] => Val::optional(list.len().checked_sub(1).map(|last| list.get(last, meter)).transpose()?),
        ),
        "optional.unwrap" | "unwrapOpt" => overloads!(meter, [List(list)] => {
            Val::list(list.to_vec(meter)?.iter().filter_map(|item| item.as_optional().transpose()).collect::<Result<_>>()?)
        }),
        _ => return None,
    })
}

fn is_zero(value: &Val) -> bool {
    match value {
        Val::Null | Val::Bool(false) | Val::Duration(0) => true,
        Val::String(text) => text.is_empty(),
        Val::Bytes(bytes) => bytes.is_empty(),
        Val::List(list) => list.len() == 0,
        Val::Map(map) => map.len() == 0,
        _ => value.as_whole() == Some(0),
    }
}
