use jiff::{
    SignedDuration, Timestamp,
    civil::DateTime,
    tz::{Offset, TimeZone},
};

use super::{Function, or_fail, overloads, read};
use crate::{
    base::timestamp,
    semantics::{
        cel::{Error, Result, cost::Meter, value::Val},
        text::format,
    },
};

/// Looking up a time zone by name may read a file.
const ZONE_COST: usize = 100;

pub(super) fn function(name: &str) -> Option<Function> {
    Some(match name {
        "timestamp" => overloads!(meter,
            [Val::Timestamp(time)] => Val::Timestamp(*time),
            [Val::Int(second)] => in_range(timestamp::UNIX_EPOCH.checked_add(SignedDuration::from_secs(*second)).ok())?,
            [Val::String(text)] => {
                let why = "type conversion error from 'string' to 'google.protobuf.Timestamp'";
                in_range(Some(or_fail(timestamp::parse(read(text, meter)?), why)?))?
            },
        ),
        "duration" => overloads!(meter,
            [Val::Duration(nanos)] => Val::Duration(*nanos),
            [Val::String(text)] => {
                let why = "type conversion error from 'string' to 'google.protobuf.Duration'";
                Val::Duration(or_fail(format::go_duration(read(text, meter)?), why)?)
            },
        ),
        "getFullYear" => |of, meter| part(of, None, |time| time.year(), meter),
        "getMonth" => |of, meter| part(of, None, |time| i16::from(time.month()) - 1, meter),
        "getDayOfYear" => |of, meter| part(of, None, |time| time.day_of_year() - 1, meter),
        "getDayOfMonth" => |of, meter| part(of, None, |time| i16::from(time.day()) - 1, meter),
        "getDate" => |of, meter| part(of, None, |time| time.day().into(), meter),
        "getDayOfWeek" => |of, meter| {
            part(
                of,
                None,
                |time| time.weekday().to_sunday_zero_offset().into(),
                meter,
            )
        },
        "getHours" => |of, meter| {
            part(
                of,
                Some(3_600_000_000_000),
                |time| time.hour().into(),
                meter,
            )
        },
        "getMinutes" => {
            |of, meter| part(of, Some(60_000_000_000), |time| time.minute().into(), meter)
        }
        "getSeconds" => {
            |of, meter| part(of, Some(1_000_000_000), |time| time.second().into(), meter)
        }
        "getMilliseconds" => {
            |of, meter| part(of, Some(1_000_000), |time| time.millisecond(), meter)
        }
        _ => return None,
    })
}

pub(super) fn in_range<'a>(time: Option<DateTime>) -> Result<Val<'a>> {
    or_fail(
        time.filter(|time| time.year() >= 1).map(Val::Timestamp),
        "timestamp overflow",
    )
}

/// A field of a timestamp, in UTC or a given zone; or the length of a duration in units of so many nanoseconds.
fn part<'a>(
    arguments: &[Val],
    unit: Option<i64>,
    field: fn(DateTime) -> i16,
    meter: &mut Meter,
) -> Result<Val<'a>> {
    Ok(Val::Int(match (arguments, unit) {
        ([Val::Duration(nanos)], Some(unit)) => nanos / unit,
        ([Val::Timestamp(time)], _) => field(*time).into(),
        ([Val::Timestamp(time), Val::String(name)], _) => {
            meter.steps(ZONE_COST + name.len())?;
            let zone = or_fail(zone(name), &format!("unknown time zone {:.64}", &**name))?;
            let offset = zone.to_offset(Offset::UTC.to_timestamp(*time).unwrap_or(Timestamp::MAX));
            field(time.saturating_add(offset.duration_since(Offset::UTC))).into()
        }
        _ => return Err(Error::NoSuchOverload),
    }))
}

/// `Europe/Paris` or `-08:00`.
fn zone(name: &str) -> Option<TimeZone> {
    let Some((hours, minutes)) = name.split_once(':') else {
        return if matches!(name, "" | "UTC") {
            Some(TimeZone::UTC)
        } else {
            TimeZone::get(name).ok()
        };
    };
    let sign = if hours.starts_with('-') { -1 } else { 1 };
    let minutes =
        i32::from(hours.parse::<i8>().ok()?) * 60 + sign * i32::from(minutes.parse::<u8>().ok()?);
    Offset::from_seconds(minutes * 60).ok().map(TimeZone::fixed)
}
