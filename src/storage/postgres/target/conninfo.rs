//! The two spellings of a connection string, as a list of parameters.
//!
//! No error quotes the text, since any part of a malformed one may be a piece of its password.
//! The rules: <https://www.postgresql.org/docs/current/libpq-connect.html#LIBPQ-CONNSTRING>

use std::{iter::Peekable, str::Chars};

use percent_encoding::percent_decode_str;

use super::parameters::is_known;

const ESCAPE: &str =
    "in a user name, password or parameter, write @ as %40, ? as %3F, & as %26 and % as %25";

/// Keywords and their values, in order. A later one replaces an earlier one.
pub(super) type Pairs = Vec<(String, String)>;

pub(super) fn parse(text: &str) -> Result<Pairs, String> {
    let pairs = match text
        .strip_prefix("postgres://")
        .or_else(|| text.strip_prefix("postgresql://"))
    {
        Some(rest) => url(rest)?,
        None if has_keywords(text) => keywords(text)?,
        None => return Err("it must begin with postgres://".into()),
    };
    if pairs.iter().any(|(_, value)| value.contains('\0')) {
        return Err("no value may hold a NUL (%00)".into());
    }
    Ok(pairs)
}

/// Whether it starts as `host=db dbname=shop` does.
pub(super) fn has_keywords(text: &str) -> bool {
    text.split_once('=')
        .is_some_and(|(keyword, _)| is_known(keyword.trim_ascii()))
}

/// `rest` is what follows the scheme.
fn url(rest: &str) -> Result<Pairs, String> {
    if rest.contains(['\n', '\r']) {
        return Err("it has more than one line".into());
    }
    let mut pairs = Pairs::new();
    let rest = credentials(rest, &mut pairs)?;
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    if address.contains('@') {
        return Err(ESCAPE.into());
    }
    let (hosts, database) = address.split_once('/').unwrap_or((address, ""));
    host_list(hosts, &mut pairs)?;
    pairs.push(("dbname".into(), decode(database)?));

    // After an @ or & that should have been escaped, what looks like a keyword is a piece of the password.
    let mut may_be_secret = query.contains('@');
    for (index, parameter) in query
        .split('&')
        .filter(|parameter| !parameter.is_empty())
        .enumerate()
    {
        let position = index + 1;
        let Some((keyword, value)) = parameter.split_once('=') else {
            return Err(format!("parameter {position} has no =; {ESCAPE}"));
        };
        let keyword = decode(keyword)?;
        if !is_known(&keyword) {
            return Err(match may_be_secret {
                true => format!("parameter {position} is not one of libpq's; {ESCAPE}"),
                false => unknown(&keyword),
            });
        }
        may_be_secret |= keyword.ends_with("password");
        pairs.push((keyword, decode(value)?));
    }
    Ok(pairs)
}

/// Takes `USER:PASSWORD@` off the front, if it is there. Unlike in libpq, the password may hold a bare `/`.
fn credentials<'a>(rest: &'a str, pairs: &mut Pairs) -> Result<&'a str, String> {
    let Some((before, after)) = rest.split_once('@') else {
        return Ok(rest);
    };
    if let Some((address, query)) = before.split_once('?')
        && (address.contains('/') || has_keywords(query))
    {
        // The @ is in a parameter.
        return Ok(rest);
    }
    let (user, password) = before.split_once(':').unwrap_or((before, ""));
    pairs.push(("user".into(), decode(user)?));
    pairs.push(("password".into(), decode(password)?));
    Ok(after)
}

/// `one:5432,[::1],two` gives the lists `one,::1,two` and `5432,,`.
fn host_list(text: &str, pairs: &mut Pairs) -> Result<(), String> {
    const BRACKETS: &str = "write an IPv6 address as [ADDRESS] or [ADDRESS]:PORT";
    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for entry in text.split(',') {
        let (host, port) = match entry.strip_prefix('[').map(|rest| rest.split_once(']')) {
            None => entry.split_once(':').unwrap_or((entry, "")),
            Some(None | Some(("", _))) => return Err(BRACKETS.into()),
            Some(Some((host, ""))) => (host, ""),
            Some(Some((host, port))) => (host, port.strip_prefix(':').ok_or(BRACKETS)?),
        };
        hosts.push(decode(host)?);
        ports.push(decode(port)?);
    }
    pairs.push(("host".into(), hosts.join(",")));
    pairs.push(("port".into(), ports.join(",")));
    Ok(())
}

fn decode(text: &str) -> Result<String, String> {
    percent_decode_str(text)
        .decode_utf8()
        .map(String::from)
        .map_err(|_| format!("an escape is not UTF-8; {ESCAPE}"))
}

/// `host=db password='a b'`.
fn keywords(text: &str) -> Result<Pairs, String> {
    const QUOTE: &str = "put a value that has spaces in 'single quotes'";
    let mut pairs = Pairs::new();
    let mut may_be_secret = false;
    let mut chars = text.chars().peekable();
    loop {
        skip_spaces(&mut chars);
        if chars.peek().is_none() {
            return Ok(pairs);
        }
        let position = pairs.len() + 1;
        let keyword: String =
            std::iter::from_fn(|| chars.next_if(|c| *c != '=' && !c.is_ascii_whitespace()))
                .collect();
        skip_spaces(&mut chars);
        if chars.next() != Some('=') {
            return Err(format!("parameter {position} has no =; {QUOTE}"));
        }
        if !is_known(&keyword) {
            return Err(match may_be_secret {
                true => format!("parameter {position} is not one of libpq's; {QUOTE}"),
                false => unknown(&keyword),
            });
        }
        may_be_secret |= keyword.ends_with("password");
        skip_spaces(&mut chars);
        let value = value(&mut chars)
            .ok_or_else(|| format!("the quote in the value of {keyword} is not closed"))?;
        pairs.push((keyword, value));
    }
}

/// `None` if a quote is left open.
fn value(chars: &mut Peekable<Chars<'_>>) -> Option<String> {
    let is_quoted = chars.next_if_eq(&'\'').is_some();
    let mut value = String::new();
    while let Some(c) = chars.next() {
        match c {
            '\\' => value.extend(chars.next()),
            '\'' if is_quoted => return Some(value),
            _ if c.is_ascii_whitespace() && !is_quoted => break,
            _ => value.push(c),
        }
    }
    (!is_quoted).then_some(value)
}

fn skip_spaces(chars: &mut Peekable<Chars<'_>>) {
    while chars.next_if(char::is_ascii_whitespace).is_some() {}
}

fn unknown(keyword: &str) -> String {
    let cure = match keyword {
        // Other drivers' words for it.
        "search_path" | "schema" | "currentSchema" => "write options=-csearch_path%3DNAME",
        _ => "correct or remove it",
    };
    format!("{keyword:?} is not one of libpq's parameters; {cure}")
}
