//! URLs, IP addresses and CIDR ranges.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::{Function, or_fail, overloads, read};
use crate::semantics::{
    cel::{Result, cost::Meter, fail, value::Val},
    text::Uri,
};

/// What Go escapes in a path.
const PATH: &AsciiSet = &{
    let (mut set, mut plain) = (
        NON_ALPHANUMERIC.union(AsciiSet::EMPTY),
        b"-_.~$&+,/:;=@".as_slice(),
    );
    while let [first, rest @ ..] = plain {
        (set, plain) = (set.remove(*first), rest);
    }
    set
};

pub(super) fn function(name: &str) -> Option<Function> {
    use Val::{Bool, Cidr, Int, Ip, String as Str, Url};
    Some(match name {
        "isURL" => overloads!(meter, [Str(text)] => Bool(Uri::parse(read(text, meter)?).is_some())),
        "url" => overloads!(meter, [Str(text)] => {
            or_fail(Uri::parse(read(text, meter)?), "URL parse error during conversion from string")?;
            Url(text.clone())
        }),
        "getScheme" => {
            overloads!(meter, [Url(text)] => Val::string(parts(text, meter)?.scheme.to_ascii_lowercase()))
        }
        "getHost" => overloads!(meter, [Url(text)] => Val::string(parts(text, meter)?.host)),
        "getHostname" => {
            overloads!(meter, [Url(text)] => Val::string(parts(text, meter)?.host_and_port().0))
        }
        "getPort" => {
            overloads!(meter, [Url(text)] => Val::string(parts(text, meter)?.host_and_port().1))
        }
        "getEscapedPath" => {
            overloads!(meter, [Url(text)] => Val::string(escaped_path(parts(text, meter)?.path)))
        }
        "getQuery" => overloads!(meter, [Url(text)] => query(parts(text, meter)?.query, meter)?),

        "isIP" => overloads!(_, [Str(text)] => Bool(address(text).is_ok())),
        "ip" => {
            overloads!(_, [Str(text)] => Ip(address(text)?), [Cidr(address, _)] => Ip(*address))
        }
        "ip.isCanonical" => {
            overloads!(_, [Str(text)] => Bool(address(text)?.to_string() == **text))
        }
        "family" => overloads!(_, [Ip(address)] => Int(if address.is_ipv4() { 4 } else { 6 })),
        "isUnspecified" => overloads!(_, [Ip(address)] => Bool(address.is_unspecified())),
        "isLoopback" => overloads!(_, [Ip(address)] => Bool(address.is_loopback())),
        "isLinkLocalUnicast" => overloads!(_, [Ip(address)] => Bool(is_link_local(*address))),
        "isLinkLocalMulticast" => overloads!(_,
            [Ip(IpAddr::V4(address))] => Bool(matches!(address.octets(), [224, 0, 0, _])),
            [Ip(IpAddr::V6(address))] => Bool(address.segments()[0] & 0xff0f == 0xff02),
        ),
        "isGlobalUnicast" => overloads!(_, [Ip(address)] => {
            let is_special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
            Bool(!is_special && !is_link_local(*address) && *address != Ipv4Addr::BROADCAST)
        }),

        "isCIDR" => overloads!(_, [Str(text)] => Bool(range(text).is_ok())),
        "cidr" => {
            overloads!(_, [Str(text)] => range(text).map(|(address, bits)| Cidr(address, bits))?)
        }
        "masked" => overloads!(_, [Cidr(address, bits)] => Cidr(mask(*address, *bits), *bits)),
        "prefixLength" => overloads!(_, [Cidr(_, bits)] => Int((*bits).into())),
        "containsIP" => overloads!(_,
            [Cidr(base, bits), Ip(inner)] => covers(*base, *bits, (*inner, u8::MAX)),
            [Cidr(base, bits), Str(text)] => covers(*base, *bits, (address(text)?, u8::MAX)),
        ),
        "containsCIDR" => overloads!(_,
            [Cidr(base, bits), Cidr(inner, inner_bits)] => covers(*base, *bits, (*inner, *inner_bits)),
            [Cidr(base, bits), Str(text)] => covers(*base, *bits, range(text)?),
        ),
        _ => return None,
    })
}

fn parts<'t>(url: &'t str, meter: &mut Meter) -> Result<Uri<'t>> {
    Ok(Uri::parse(
        read(url, meter)?
            .split_once('#')
            .map_or(url, |(url, _fragment)| url),
    )
    .unwrap_or_default())
}

/// A path stays as it was written if that is a valid way to escape it.
fn escaped_path(path: &str) -> String {
    if path
        .bytes()
        .all(|c| c.is_ascii_graphic() && !b"\"#<>?\\^`{|}".contains(&c))
    {
        return path.to_owned();
    }
    percent_encode(&percent_decode_str(path).collect::<Vec<_>>(), PATH).to_string()
}

fn query<'a>(query: &str, meter: &mut Meter) -> Result<Val<'a>> {
    let mut parameters = BTreeMap::<_, Vec<_>>::new();
    let pairs = query.split('&').filter(|pair| !pair.contains(';'));
    for (name, value) in pairs.flat_map(|pair| form_urlencoded::parse(pair.as_bytes())) {
        meter.steps(5)?;
        parameters.entry(name).or_default().push(Val::string(value));
    }
    let entries = parameters.into_iter().map(|(name, values)| {
        let name = Val::string(name);
        Ok((name.as_key(meter)?, (name, Val::list(values))))
    });
    entries.collect::<Result<_>>().map(Val::map)
}

fn address(text: &str) -> Result<IpAddr> {
    let text = &text[..text.floor_char_boundary(64)];
    match text.parse() {
        Ok(IpAddr::V6(address)) if address.to_ipv4_mapped().is_some() => {
            fail(format!("IPv4-mapped IPv6 address {text:?} is not allowed"))
        }
        Ok(address) => Ok(address),
        Err(_) => fail(format!(
            "IP Address {text:?} parse error during conversion from string"
        )),
    }
}

fn range(text: &str) -> Result<(IpAddr, u8)> {
    let text = &text[..text.floor_char_boundary(64)];
    let parsed = text.split_once('/').and_then(|(base, digits)| {
        let (base, bits) = (address(base).ok()?, digits.parse::<u8>().ok()?);
        (bits <= if base.is_ipv4() { 32 } else { 128 } && bits.to_string() == digits)
            .then_some((base, bits))
    });
    or_fail(
        parsed,
        "network address parse error during conversion from string",
    )
}

fn mask(address: IpAddr, bits: u8) -> IpAddr {
    match address {
        IpAddr::V4(v4) => {
            Ipv4Addr::from_bits(v4.to_bits() & !u32::MAX.unbounded_shr(bits.into())).into()
        }
        IpAddr::V6(v6) => {
            Ipv6Addr::from_bits(v6.to_bits() & !u128::MAX.unbounded_shr(bits.into())).into()
        }
    }
}

fn covers<'a>(base: IpAddr, bits: u8, (inner, inner_bits): (IpAddr, u8)) -> Val<'a> {
    Val::Bool(bits <= inner_bits && mask(base, bits) == mask(inner, bits))
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
