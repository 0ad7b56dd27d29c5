//! What `serve` would refuse in the Deployment, found before `manifests` prints that.
//!
//! No file that an argument names is opened, since the pod has other files than this machine.

use std::{
    any::TypeId,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use clap::{
    Arg, ArgAction, ArgMatches, Command, FromArgMatches,
    builder::{Resettable, ValueParser},
    error::{ContextKind, ErrorKind},
    parser::ValueSource,
};
use regex::Regex;
use tokio_util::sync::CancellationToken;

use super::ResourceOptions;
use crate::{
    Definition, Server, ServerBuilder, ServerError, Storage,
    catalogue::Catalogue,
    delegate::{Registration, RetentionOptions},
    install,
    server::{CommonOptions, ServeOptions, expiry},
};

/// The kubelet replaces `$$` with `$`, and `$(NAME)` with a variable.
///
/// <https://kubernetes.io/docs/reference/kubernetes-api/workload-resources/pod-v1/#entrypoint>
static EXPANDED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$|\$\([^)]+\)").expect("the pattern is valid"));

/// Fails if the resources, routes and tasks could not be served together, or with these history flags.
pub(super) fn check_program(
    server: &mut ServerBuilder,
    resources: Vec<Registration>,
    retention: &RetentionOptions,
    adopted: &[&str],
) -> Result<(), ServerError> {
    server.jobs.check()?;
    server.take_routes(&resources)?;
    let entries = resources
        .into_iter()
        .map(|it| retention.entry_of(it).map(Arc::new));
    let catalogue = Catalogue::new(CancellationToken::new())?;
    catalogue.replace(entries.collect::<Result<_, _>>()?)?;
    expiry::check(&catalogue.current().resources, retention, adopted, &[])
}

/// `args` are the container's, from `serve` on. Secrets have been taken out of them, so a message may quote any.
pub(super) fn check_args(
    server: &ServerBuilder,
    served: &[Definition],
    args: &[String],
) -> Result<(), ServerError> {
    let checked = parse(server, args).and_then(|parsed| parsed.check(server, served));
    checked.map_err(|why| {
        ServerError::new(format!(
            "`serve` would refuse the Deployment's arguments: {why}"
        ))
    })
}

struct Parsed {
    matches: ArgMatches,
    /// The ids of the flags whose values have a variable in them. In `matches`, ours have their defaults instead.
    variable: Vec<String>,
}

/// The first pass checks which flags are given, and the second their values, as far as those are known here.
fn parse(server: &ServerBuilder, args: &[String]) -> Result<Parsed, ServerError> {
    let mut serve = server
        .command()
        .find_subcommand("serve")
        .expect("every server has it")
        .clone();
    let mut own = server.own_command();
    let given = loop {
        let error = match serve
            .clone()
            .mut_args(with_any_value)
            .try_get_matches_from(args)
        {
            Ok(given) => break given,
            Err(error) => error,
        };
        match unknown_flag(&error, &serve).filter(|_| server.is_embedded) {
            Some(flag) => (serve, own) = (serve.arg(&flag), own.arg(flag)),
            None if error.kind() == ErrorKind::DisplayHelp => {
                return Err(ServerError::new(
                    "--help would end it at once; run `serve --help` here instead",
                ));
            }
            None => return Err(ServerError::usage(error)),
        }
    };

    let is_variable = |flag: &&Arg| {
        let mut values = given.get_raw(flag.get_id().as_str()).into_iter().flatten();
        values.any(|value| {
            EXPANDED
                .find_iter(&value.to_string_lossy())
                .any(|found| found.as_str() != "$$")
        })
    };
    let variable: Vec<Arg> = serve.get_arguments().filter(is_variable).cloned().collect();
    for flag in &variable {
        let is_own = own
            .get_arguments()
            .any(|other| other.get_id() == flag.get_id());
        serve = match flag.get_long() {
            _ if flag.get_value_parser().type_id() == TypeId::of::<PathBuf>() && !is_own => serve,
            Some(long) if !is_own => with_default_for(serve, flag, long),
            _ => serve.mut_args(|other| {
                if other.get_id() == flag.get_id() {
                    with_any_value(other)
                } else {
                    other
                }
            }),
        };
    }
    let matches = serve.try_get_matches_from(args.iter().map(|arg| arg.replace("$$", "$")));
    let variable = variable
        .iter()
        .map(|flag| flag.get_id().to_string())
        .collect();
    Ok(Parsed {
        matches: matches.map_err(ServerError::usage)?,
        variable,
    })
}

fn with_any_value(flag: Arg) -> Arg {
    let takes_values = flag.get_action().takes_values()
        && flag.get_num_args().is_none_or(|count| count.takes_values());
    if takes_values {
        flag.value_parser(ValueParser::os_string())
    } else {
        flag
    }
}

/// Hands a flag's names to a stand-in that takes any value, so that the flag itself keeps its type and its default.
fn with_default_for(serve: Command, flag: &Arg, long: &str) -> Command {
    let unused = format!("{long}-in-the-pod");
    let stand_in = with_any_value(flag.clone()).id(&unused);
    serve
        .mut_arg(flag.get_id(), |flag| {
            flag.long(&unused).short(Resettable::Reset)
        })
        .arg(stand_in)
}

/// If `error` is about a flag that `serve` lacks, one of that name which may be given in any way.
fn unknown_flag(error: &clap::Error, serve: &Command) -> Option<Arg> {
    let word = error
        .get(ContextKind::InvalidArg)
        .filter(|_| error.kind() == ErrorKind::UnknownArgument)?
        .to_string();
    let flag = Arg::new(&word).action(ArgAction::Append).num_args(0..);
    let flag = match word.strip_prefix("--") {
        Some(long) if long.is_empty() || long.starts_with('-') => return None,
        Some(long) => flag.long(long.to_owned()),
        None => flag.short(word.strip_prefix('-')?.chars().next()?),
    };
    // After another `--`, a flag that has been added already is still unexpected.
    let is_named = |other: &Arg| match flag.get_long() {
        Some(long) => other.get_long() == Some(long),
        None => other.get_short() == flag.get_short(),
    };
    (!serve.get_arguments().any(is_named) && !["--help", "-h"].contains(&word.as_str()))
        .then_some(flag)
}

impl Parsed {
    fn check(&self, server: &ServerBuilder, served: &[Definition]) -> Result<(), ServerError> {
        let options: ServeOptions = self.options()?;
        options.check()?;
        self.options::<CommonOptions>()?.audit.check()?;
        served
            .iter()
            .try_for_each(|definition| options.adoption.check(definition))?;
        if server.jobs.has_tasks() && self.knows_all("leader_elect") {
            options.election.check()?;
        }
        #[cfg(feature = "tokens")]
        if let ResourceOptions {
            tokens: true,
            token,
            ..
        } = self.options()?
            && self.knows_all("token_")
        {
            drop(crate::tokens::add_to(Server::builder(), &token)?);
        }
        // This process's KUBE_DELEGATE_STORE is not the pod's.
        let has_store = self.matches.value_source("store") == Some(ValueSource::CommandLine);
        if let Some(url) = self
            .options::<CommonOptions>()?
            .store
            .filter(|url| has_store && !url.starts_with("url-file:"))
            && !url.parse::<Storage>()?.is_durable()
            && !options.adoption.groups().is_empty()
        {
            return Err(install::needs_a_database());
        }
        Ok(())
    }

    fn options<T: FromArgMatches>(&self) -> Result<T, ServerError> {
        T::from_arg_matches(&self.matches).map_err(ServerError::usage)
    }

    /// Whether the flags whose ids begin with `prefix` can be compared with each other.
    fn knows_all(&self, prefix: &str) -> bool {
        !self.variable.iter().any(|id| id.starts_with(prefix))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::{Args, CommandFactory};

    use super::*;

    fn checked(server: &ServerBuilder, line: &str) -> Result<(), String> {
        let args: Vec<String> = ["serve"]
            .into_iter()
            .chain(line.split(' '))
            .map(String::from)
            .collect();
        check_args(server, &[], &args).map_err(|error| error.to_string())
    }

    #[track_caller]
    fn refuses(server: &ServerBuilder, line: &str, cause: &str) {
        let message = checked(server, line).expect_err(line);
        assert!(message.contains(cause), "{line}: {message}");
    }

    fn with_task(period: Duration) -> ServerBuilder {
        Server::builder().every("task", period, || async { Ok(()) })
    }

    #[test]
    fn any_flag_may_take_its_value_from_a_variable() {
        let server = with_task(Duration::from_secs(1));
        let cli = crate::cli::Cli::command();
        let flags = cli
            .find_subcommand("serve")
            .unwrap()
            .get_arguments()
            .filter(|it| it.get_action().takes_values());
        for long in flags.filter_map(Arg::get_long) {
            let needed = match long {
                "tls-cert-file" => "--tls-private-key-file=key",
                "tls-private-key-file" => "--tls-cert-file=crt",
                "cert-dir" => "--tokens",
                "audit-policy-file" => "--audit-log-path=-",
                "audit-log-path" | "audit-webhook-config-file" => "--audit-policy-file=policy",
                _ => "--register",
            };
            assert_eq!(
                checked(&server, &format!("{needed} --{long}=$(VALUE)")),
                Ok(())
            );
        }
        for line in [
            "-v $(LEVEL) --request-timeout $(SECONDS)s",
            "--leader-elect-renew-deadline=30s --leader-elect-lease-duration=$(LEASE)",
            "--tokens --token-default-ttl=9000h --token-max-ttl=$(MAX)",
            "--requestheader-allowed-names=a --requestheader-client-ca-file=$(CA)",
        ] {
            assert_eq!(checked(&server, line), Ok(()));
        }
    }

    #[test]
    fn a_variable_excuses_nothing_else() {
        let server = with_task(Duration::from_secs(1));
        refuses(
            &server,
            "--request-timeout=$$(ESCAPED)",
            "invalid value '$(ESCAPED)'",
        );
        refuses(
            &server,
            "--request-timeout=$(A) --request-timeout=$(B)",
            "multiple times",
        );
        refuses(
            &server,
            "--request-timeout=$(A) --max-watches=many",
            "'many'",
        );
        refuses(
            &server,
            "--request-timeout=$(A) --leader-elect-renew-deadline=1h",
            "each longer than",
        );
        refuses(&server, "--register --cert-dir=$(A)", "cannot be used with");
    }

    #[test]
    fn the_programs_own_flags_are_checked() {
        #[derive(Args)]
        struct Flags {
            #[arg(long)]
            pin: u16,
        }
        let server = Server::builder();
        server.own_flags.set(Flags::augment_args).unwrap();
        assert_eq!(
            checked(&server, "--pin=$(FLAG_PIN) --max-streams=$(N)"),
            Ok(())
        );
        refuses(&server, "--pin=x", "invalid value 'x' for '--pin");
        refuses(&server, "--pin=1 --pim=2", "unexpected argument '--pim'");
        refuses(&server, "--pin=1 --max-streams=many", "'many'");
        refuses(&server, "--tokens", "--pin");
    }

    #[test]
    fn an_embedded_server_takes_unknown_flags_for_the_programs() {
        let mut server = Server::builder();
        server.is_embedded = true;
        let own = "--database $(FLAG_DATABASE) --loud --tag=a --tag=b -xy -z 1 --shard 1 2";
        assert_eq!(checked(&server, own), Ok(()));
        refuses(&server, &format!("{own} --max-watches=many"), "'many'");
        refuses(
            &server,
            &format!("{own} --tls-min-version=1.3"),
            "VersionTLS13",
        );
        refuses(&server, "--tokens stray", "unexpected argument 'stray'");
    }

    #[test]
    fn a_task_that_could_not_run_is_refused() {
        let refusal = check_program(
            &mut with_task(Duration::ZERO),
            Vec::new(),
            &RetentionOptions::default(),
            &[],
        )
        .unwrap_err()
        .to_string();
        assert!(refusal.contains("the period of the task"), "{refusal}");
    }

    /// With no variable in them, `serve`'s parser alone says what is right.
    #[test]
    fn random_arguments_pass_only_if_serve_parses_them() {
        let words = "--register|--tokens|--tokens=no|--adopt=a.b|--cert-dir|--secure-port|--v|-v|-h|-x|-é|-|--|---|--=|\
                     --other|--other=1|1|x||$|$$|$(|$(A)|--max-watches=$(A)|--help";
        let words: Vec<_> = words.split('|').collect();
        let (plain, mut embedded) = (Server::builder(), Server::builder());
        embedded.is_embedded = true;
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let line =
                Vec::from_iter((0..random.usize(1..4)).map(|_| *random.choice(&words).unwrap()))
                    .join(" ");
            let is_taken = checked(&plain, &line).is_ok();
            assert!(checked(&embedded, &line).is_ok() || !is_taken, "{line}");
            if !line.contains("$(A)") {
                let parsed = plain
                    .command()
                    .try_get_matches_from(format!("x serve {line}").split(' '));
                assert!(
                    is_taken == parsed.is_ok() || line.contains("--adopt") && !is_taken,
                    "{line}"
                );
            }
        }
    }
}
