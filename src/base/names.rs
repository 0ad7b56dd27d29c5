//! Kubernetes' rules for names. Each check returns what is wrong, which is nothing for a good name.

/// An object's name: `example.com`.
pub(crate) fn dns_subdomain(name: &str) -> Vec<&'static str> {
    faults([
        (name.len() > 253, "must be no more than 253 characters"),
        (
            !name.split('.').all(is_dns_label),
            "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must \
             start and end with an alphanumeric character",
        ),
    ])
}

/// A namespace's name: `my-name`.
pub(crate) fn dns_label(name: &str) -> Vec<&'static str> {
    faults([
        (name.len() > 63, "must be no more than 63 characters"),
        (
            !is_dns_label(name),
            "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and \
             end with an alphanumeric character",
        ),
    ])
}

/// The start of an object's name, which may end with a dash: `web-`.
pub(crate) fn dns_subdomain_prefix(prefix: &str) -> Vec<&'static str> {
    dns_subdomain(&mask_trailing_dash(prefix))
}

/// Makes a prefix checkable as a name. Like Kubernetes, this also hides the character before the dash.
pub(crate) fn mask_trailing_dash(prefix: &str) -> String {
    match prefix
        .strip_suffix('-')
        .and_then(|rest| Some(&rest[..rest.char_indices().next_back()?.0]))
    {
        Some(rest) => format!("{rest}a"),
        None => prefix.to_owned(),
    }
}

/// A label that starts with a letter, as a kind in lower case must be.
pub(crate) fn dns_1035_label(name: &str) -> Vec<&'static str> {
    faults([
        (name.len() > 63, "must be no more than 63 characters"),
        (
            !is_dns_label(name) || name.starts_with(|c: char| c.is_ascii_digit()),
            "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic \
             character, and end with an alphanumeric character",
        ),
    ])
}

/// A label key or a finalizer: `example.com/MyName`.
pub(crate) fn qualified_name(name: &str) -> Vec<&'static str> {
    let (prefix, name) = name
        .split_once('/')
        .map_or((None, name), |(prefix, name)| (Some(prefix), name));
    if name.contains('/') {
        return vec![
            "a qualified name must be a name with an optional DNS subdomain prefix and '/'",
        ];
    }
    faults([
        (prefix == Some(""), "prefix part must be non-empty"),
        (
            prefix.is_some_and(|prefix| !prefix.is_empty() && !dns_subdomain(prefix).is_empty()),
            "prefix part must be a lowercase RFC 1123 subdomain of no more than 253 characters",
        ),
        (name.is_empty(), "name part must be non-empty"),
        (
            name.len() > 63,
            "name part must be no more than 63 characters",
        ),
        (
            !is_word(name),
            "name part must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an \
             alphanumeric character",
        ),
    ])
}

/// A label's value: `MyValue`, or nothing.
pub(crate) fn label_value(value: &str) -> Vec<&'static str> {
    faults([
        (value.len() > 63, "must be no more than 63 characters"),
        (
            !value.is_empty() && !is_word(value),
            "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must \
             start and end with an alphanumeric character",
        ),
    ])
}

/// A name that can stand in a URL path.
pub(crate) fn path_segment(name: &str) -> Vec<&'static str> {
    faults([
        (name == ".", "may not be '.'"),
        (name == "..", "may not be '..'"),
        (name.contains('/'), "may not contain '/'"),
        (name.contains('%'), "may not contain '%'"),
    ])
}

fn faults<const N: usize>(checks: [(bool, &'static str); N]) -> Vec<&'static str> {
    checks
        .into_iter()
        .filter_map(|(failed, why)| failed.then_some(why))
        .collect()
}

fn is_dns_label(text: &str) -> bool {
    is_spelled(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), b"-")
}

fn is_word(text: &str) -> bool {
    is_spelled(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// Letters at both ends, and letters or `inner` between them.
fn is_spelled(text: &str, letter: impl Fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&letter)
        && bytes.last().is_some_and(&letter)
        && bytes.iter().all(|c| letter(c) || inner.contains(c))
}
