//! Keeping secrets out of the Deployment, which many may read and which is often committed.

use std::sync::LazyLock;

use clap::Arg;
use regex::Regex;

use crate::install::{ManifestOptions, Withheld};

/// A name that ends in one of these words is a secret's. `--password-file` and `--token-ttl` are not.
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let words = "password|passwd|passphrase|secret|token|credentials?|dsn|connection-?string";
    let short_words = r"\b(pass|pwd?|pat)";
    let keys = "(api|access|account|app|auth|client|encryption|hmac|licen[sc]e|master|private|secret|shared|signing)-?key";
    Regex::new(&format!("({words}|{short_words}|{keys})$")).expect("the pattern is valid")
});

/// By Kubernetes' custom, these name a Secret.
static NAMES_A_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\b(tls|pull|ca|cert|certificate|^store)-secret$").expect("the pattern is valid")
});

/// A URL with a password, a connection string or query with one, an Authorization header, or a key in PEM.
static SECRET_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?is)://[^/:@]*:.+@|(password|pwd|secret|token|api_?key)\s*=|\bbearer \S|PRIVATE KEY-----";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Replaces each secret value in `args` with a reference to a variable, which the kubelet fills in.
/// `known` are the flags that `serve` is known to have.
///
/// <https://kubernetes.io/docs/tasks/inject-data-application/define-command-argument-container/>
pub(super) fn withhold(
    args: &mut Vec<String>,
    known: &[&Arg],
    options: &ManifestOptions,
) -> Vec<Withheld> {
    let mut withheld: Vec<Withheld> = Vec::new();
    // The flag to which a word without dashes belongs.
    let mut flag = "argument".to_owned();
    let mut awaits_value = false;
    let mut kept: Vec<String> = Vec::new();
    for word in std::mem::take(args) {
        let find = |flag: &str| known.iter().copied().find(|arg| is_named(arg, flag));
        let (prefix, value) = match split(&word).filter(|_| !awaits_value) {
            Some((name, prefix)) => {
                flag = find(name)
                    .and_then(Arg::get_long)
                    .unwrap_or(name)
                    .to_owned();
                word.split_at(prefix)
            }
            None => ("", word.as_str()),
        };
        let arg = find(&flag);
        let takes_value = arg.is_none_or(|arg| arg.get_action().takes_values());
        awaits_value = !prefix.is_empty()
            && !word.contains('=')
            && value.is_empty()
            && arg.is_some_and(|arg| takes_value && !arg.is_require_equals_set());
        if value.is_empty() || !is_secret(&flag, arg.filter(|_| takes_value), value, options) {
            kept.push(word);
            continue;
        }

        let mut key = flag.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        if withheld.iter().any(|other| other.key == key) {
            key = format!("{key}-{}", withheld.len() + 1);
        }
        let variable = format!("FLAG_{}", key.replace('-', "_").to_ascii_uppercase());
        kept.push(format!("{prefix}$({variable})"));
        withheld.push(Withheld { key, variable });
    }
    *args = kept;
    withheld
}

/// The name of the flag that a word starts with, and how long the word is before its value.
fn split(word: &str) -> Option<(&str, usize)> {
    if let Some(long) = word.strip_prefix("--") {
        return Some(
            long.split_once('=')
                .map_or((long, word.len()), |(name, _)| (name, name.len() + 3)),
        );
    }
    let short = word.strip_prefix('-')?.get(..1)?;
    Some((short, if word[2..].starts_with('=') { 3 } else { 2 }))
}

fn is_named(arg: &Arg, name: &str) -> bool {
    arg.get_long() == Some(name)
        || arg
            .get_short()
            .is_some_and(|short| short.to_string() == name)
        || arg
            .get_all_aliases()
            .is_some_and(|aliases| aliases.contains(&name))
}

/// Whether the value is one `$(NAME)`, for the kubelet to fill in.
pub(super) fn is_reference(value: &str) -> bool {
    value
        .strip_prefix("$(")
        .and_then(|rest| rest.strip_suffix(')'))
        .is_some_and(|name| !name.contains(['$', ')']))
}

fn is_secret(flag: &str, arg: Option<&Arg>, value: &str, options: &ManifestOptions) -> bool {
    let is_among = |names: &[String]| {
        names
            .iter()
            .any(|name| name.trim_start_matches('-') == flag)
    };
    if is_among(&options.plain_flags) || is_reference(value) {
        return false;
    }
    let sounds_secret = |name: &str| {
        let name = name.replace(['_', '.'], "-").to_ascii_lowercase();
        SECRET_NAME.is_match(&name) && !NAMES_A_SECRET.is_match(&name)
    };
    let is_marked = |arg: &Arg| {
        // --store hides its value for the sake of a URL's password, which is found below.
        (arg.is_hide_env_values_set() && flag != "store")
            || sounds_secret(arg.get_id().as_str())
            || arg
                .get_env()
                .is_some_and(|name| sounds_secret(&name.to_string_lossy()))
    };
    let is_switch = ["true", "false"].contains(&value);
    is_among(&options.secret_flags)
        || (!is_switch && (sounds_secret(flag) || arg.is_some_and(is_marked)))
        || SECRET_VALUE.is_match(value)
}

#[cfg(test)]
mod tests {
    use clap::ArgAction;

    use super::*;
    use crate::base::flags;

    fn withheld(line: &str, options: &[&str]) -> String {
        let known = [
            Arg::new("db_password").long("db-password").short('p'),
            Arg::new("pin").long("pin").env("PIN").hide_env_values(true),
            Arg::new("no_token")
                .long("no-token")
                .action(ArgAction::SetTrue),
        ];
        let mut args = line.split(' ').map(String::from).collect();
        withhold(
            &mut args,
            &Vec::from_iter(&known),
            &flags::parse(options).unwrap(),
        );
        args.join(" ")
    }

    #[test]
    fn a_secret_is_withheld_however_it_is_spelled() {
        for line in [
            "--db-password=SECRET",
            "--db-password SECRET",
            "--db-password --SECRET",
            "-pSECRET",
            "-p=SECRET",
            "-p SECRET",
            "--pin=SECRET",
            "--no-token --github-token SECRET",
            "--apiKey=SECRET --aws_secret_access_key=SECRET --smtp-pass SECRET",
            "--database=postgres://app:SECRET@db/shop",
            "--store postgres://db/shop?password=SECRET",
            "redis://:SECRET@cache",
        ] {
            let printed = withheld(line, &[]);
            assert!(
                !printed.contains("SECRET ")
                    && !printed.contains("SECRET@")
                    && printed.ends_with(')'),
                "{printed}"
            );
        }
        assert_eq!(
            withheld("--pin=1 --pin 2", &[]),
            "--pin=$(FLAG_PIN) --pin $(FLAG_PIN_2)"
        );
        assert_eq!(
            withheld("--seed=1", &["--secret-flag=seed"]),
            "--seed=$(FLAG_SEED)"
        );
    }

    #[test]
    fn other_flags_are_left_as_they_are() {
        let line = "--password-file=/a --token-max-ttl 1h --tokens=true --label-key=a --bypass=x --url=https://me@host:1/ \
                    --no-token -v=3 --pin=$(MINE) --tls-secret=name --my-secret=name";
        assert_eq!(withheld(line, &["--plain-flag=my-secret"]), line);
    }
}
