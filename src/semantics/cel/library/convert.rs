use super::{Function, or_fail, overloads, read};
use crate::{
    base::timestamp::UNIX_EPOCH,
    semantics::{
        cel::{Error, Result, cost::Meter, value::Val},
        codec::go_float,
    },
};

pub(super) fn function(name: &str) -> Option<Function> {
    use Val::{Bool, Bytes, Double, Int, Uint};
    Some(match name {
        "dyn" => overloads!(_, [value] => value.clone()),
        "type" => overloads!(_, [value] => Val::Type(value.type_name())),
        "bool" => overloads!(_,
            [Bool(value)] => Bool(*value),
            [Val::String(text)] => Bool(or_fail(parse_bool(text), "type conversion error from 'string' to 'bool'")?),
        ),
        "int" => overloads!(meter,
            [Int(value) | Val::Duration(value)] => Int(*value),
            [Uint(value)] => Int(or_fail((*value).try_into().ok(), "integer overflow")?),
            [Double(value)] => Int(or_fail((value.abs() < 2f64.powi(63)).then_some(*value as i64), "integer overflow")?),
            [Val::String(text)] => Int(parse(text, "int", meter)?),
            [Val::Timestamp(time)] => Int(time.duration_since(UNIX_EPOCH).as_nanos().div_euclid(1_000_000_000) as i64),
        ),
        "uint" => overloads!(meter,
            [Uint(value)] => Uint(*value),
            [Int(value)] => Uint(or_fail((*value).try_into().ok(), "unsigned integer overflow")?),
            [Double(value)] => {
                Uint(or_fail((0.0..2f64.powi(64)).contains(value).then_some(*value as u64), "unsigned integer overflow")?)
            },
            [Val::String(text)] => Uint(parse(text, "uint", meter)?),
        ),
        "double" => overloads!(meter,
            [Double(value)] => Double(*value),
            [Int(value)] => Double(*value as f64),
            [Uint(value)] => Double(*value as f64),
            [Val::String(text)] => Double(parse(text, "double", meter)?),
        ),
        "bytes" => overloads!(meter,
            [Bytes(bytes)] => Bytes(bytes.clone()),
            [Val::String(text)] => Bytes(read(text, meter)?.as_bytes().into()),
        ),
        "string" => overloads!(meter,
            [text @ Val::String(_)] => text.clone(),
            [value] => Val::string(to_string(value, meter)?),
        ),
        _ => return None,
    })
}

pub(in crate::semantics::cel) fn to_string(value: &Val, meter: &mut Meter) -> Result<String> {
    Ok(match value {
        Val::Null => "null".to_owned(),
        Val::Bool(value) => value.to_string(),
        Val::Int(value) => value.to_string(),
        Val::Uint(value) => value.to_string(),
        Val::Double(value) if value.is_infinite() => {
            if *value > 0.0 { "+Inf" } else { "-Inf" }.to_owned()
        }
        Val::Double(value) => go_float(*value),
        Val::String(text) => read(text, meter)?.to_owned(),
        Val::Bytes(bytes) => {
            meter.bytes(bytes.len())?;
            or_fail(
                str::from_utf8(bytes).ok(),
                "invalid UTF-8 in bytes, cannot convert to string",
            )?
            .to_owned()
        }
        Val::Timestamp(time) => format!("{time}Z"),
        Val::Duration(nanos) => format!(
            "{}s",
            (nanos / 1_000_000_000) as f64 + (nanos % 1_000_000_000) as f64 / 1e9
        ),
        Val::Type(name) => (*name).to_owned(),
        Val::Ip(address) => address.to_string(),
        Val::Cidr(address, bits) => format!("{address}/{bits}"),
        _ => return Err(Error::NoSuchOverload),
    })
}

fn parse<T: std::str::FromStr>(text: &str, name: &str, meter: &mut Meter) -> Result<T> {
    read(text, meter)?.parse().map_err(|_| {
        Error::Other(format!("type conversion error from 'string' to '{name}'").into())
    })
}

fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}
