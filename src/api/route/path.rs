//! Trailing paths, which the caller chooses and which must stay below whatever they are appended to.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::base::error::{Error, Result};

/// All that is not a `pchar` or a slash: <https://www.rfc-editor.org/rfc/rfc3986#section-3.3>
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// `path` has been decoded. Some servers decode twice, take a backslash for a slash, or ignore what follows a
/// semicolon, so a dot segment is refused in those spellings too.
pub(crate) fn check(path: &str) -> Result<()> {
    if path.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER) {
        return Err(Error::bad_request(
            "the path must be UTF-8, with no control characters",
        ));
    }
    // The handler is given no leading slashes, so a second one would hide the path from a policy.
    if path.starts_with("//") {
        return Err(Error::bad_request(
            "the path may not begin with an empty segment",
        ));
    }
    let decoded_again = percent_decode_str(path).decode_utf8_lossy();
    let is_dots = |segment: &str| matches!(segment.split(';').next(), Some("." | ".."));
    if decoded_again.split(['/', '\\']).any(is_dots) {
        return Err(Error::bad_request(
            "the path may not have a segment that is '.' or '..'",
        ));
    }
    Ok(())
}

/// `base`, which is encoded, followed by `path`, which is not. An empty `path` changes nothing.
pub(super) fn join(base: &str, path: &str) -> Result<String> {
    check(path)?;
    if path.is_empty() {
        return Ok(base.into());
    }
    let path = utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), ESCAPED);
    Ok(format!("{}/{path}", base.strip_suffix('/').unwrap_or(base)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_appended_as_text() {
        for (base, path, expected) in [
            ("/base", "", "/base"),
            ("/base", "/", "/base/"),
            ("/base/", "/a/b/", "/base/a/b/"),
            ("/", "system:node/a..b", "/system:node/a..b"),
            ("/base", "/a b?c#d%é", "/base/a%20b%3Fc%23d%25%C3%A9"),
        ] {
            assert_eq!(join(base, path).unwrap(), expected);
        }
        for path in [
            "//a",
            "/..",
            "/a/../b",
            "/./a",
            "/%2e%2E/a",
            "/a%2f..",
            "/a\\..\\b",
            "/..;x/a",
            "/a\r\n",
            "/\u{fffd}",
        ] {
            assert_eq!(join("/base", path).unwrap_err().code(), 400, "{path}");
        }
    }

    #[test]
    fn nothing_that_is_joined_leaves_its_base() {
        let pieces = [
            "/", "/", ".", "..", "%2e", "%2F", "%", "\\", ";", "?", "#", "@", "a", "é", " ",
        ];
        let mut random = fastrand::Rng::with_seed(16);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let path: String = (0..random.usize(1..8))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let Ok(joined) = join("/base", &path) else {
                continue;
            };
            let uri: http::Uri = format!("http://target{joined}").parse().unwrap();
            assert_eq!(uri.host(), Some("target"));
            let received = percent_decode_str(uri.path()).decode_utf8().unwrap();
            assert_eq!(
                received,
                format!("/base/{}", path.strip_prefix('/').unwrap_or(&path))
            );
            assert!(
                !received.split('/').any(|segment| segment == ".."),
                "{path}"
            );
            accepted += 1;
        }
        assert!(accepted > 10_000, "{accepted}");
    }
}
