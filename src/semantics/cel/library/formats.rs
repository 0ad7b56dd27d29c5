//! `format.dns1123Label().validate(name)`, and the other named formats.

use super::{Function, overloads, read};
use crate::{
    base::names::{self, mask_trailing_dash},
    semantics::{cel::value::Val, text::format},
};

macro_rules! named_formats {
    ($($name:literal => $faults:expr),+ $(,)?) => {
        fn named<'a>(name: &str) -> Option<Val<'a>> {
            match name {
                $($name => Some(Val::Format($faults)),)+
                _ => None,
            }
        }

        fn constructor(name: &str) -> Option<Function> {
            match name.strip_prefix("format.")? {
                $($name => Some(overloads!(_, [] => named($name).unwrap_or(Val::Null))),)+
                _ => None,
            }
        }
    };
}

named_formats! {
    "dns1123Label" => names::dns_label,
    "dns1123Subdomain" => names::dns_subdomain,
    "dns1035Label" => names::dns_1035_label,
    "qualifiedName" => names::qualified_name,
    "labelValue" => names::label_value,
    "dns1123LabelPrefix" => |text| names::dns_label(&mask_trailing_dash(text)),
    "dns1123SubdomainPrefix" => names::dns_subdomain_prefix,
    "dns1035LabelPrefix" => |text| names::dns_1035_label(&mask_trailing_dash(text)),
    "uri" => |text| unless("uri", text, "invalid URI"),
    "uuid" => |text| unless("uuid", text, "does not match the UUID format"),
    "byte" => |text| unless("byte", text, "invalid base64"),
    "date" => |text| unless("date", text, "invalid date"),
    "datetime" => |text| unless("datetime", text, "invalid datetime"),
}

pub(super) fn function(name: &str) -> Option<Function> {
    Some(match name {
        "format.named" => overloads!(_, [Val::String(name)] => Val::optional(named(name))),
        "validate" => overloads!(meter, [Val::Format(faults), Val::String(text)] => {
            meter.steps(10)?;
            let faults: Vec<_> = faults(read(text, meter)?).into_iter().map(Val::string).collect();
            Val::optional((!faults.is_empty()).then(|| Val::list(faults)))
        }),
        _ => return constructor(name),
    })
}

fn unless(format: &str, text: &str, fault: &'static str) -> Vec<&'static str> {
    if format::checker(format).is_some_and(|check| check(text)) {
        Vec::new()
    } else {
        vec![fault]
    }
}
