use std::{io::Write, path::PathBuf};

use clap::{ArgMatches, CommandFactory, parser::ValueSource};

use super::{
    ResourceOptions,
    logging::{say, show_warnings},
    secret_flags, serve_check,
};
use crate::{
    Definition, ServerBuilder, ServerError, Storage,
    install::{self, AdoptOptions, Installation, ManifestOptions, Persistence},
    server::{CommonOptions, Database},
};

#[derive(clap::Args, Clone)]
pub(super) struct ManifestsCommand {
    #[command(flatten)]
    options: ManifestOptions,
    #[command(flatten)]
    resources: ResourceOptions,
    #[command(flatten)]
    adoption: AdoptOptions,
    #[command(flatten)]
    common: CommonOptions,
}

impl ManifestsCommand {
    pub(super) fn print(
        self,
        server: ServerBuilder,
        matches: &ArgMatches,
    ) -> Result<(), ServerError> {
        show_warnings();
        let mut server = self.resources.add_to(server)?;
        server.prepare_to_adopt(&self.adoption)?;
        let registrations = server.take_resources()?;
        let definitions: Vec<_> = registrations
            .iter()
            .map(|it| Definition::clone(&it.endpoint.definition))
            .collect();
        let (serve_args, withheld) = self.serve_args(&server, matches);
        let persistence = persistence(&server, self.common.store.as_deref())?;
        let mut databases = server.databases(&registrations);
        databases.retain(|Database { storage, .. }| match server.storage.get() {
            Some(chosen_later) if chosen_later.is(storage) => persistence != Persistence::Memory,
            _ => storage.is_durable(),
        });
        if self.options.backups.schedule.is_some() {
            let checked = server
                .command()
                .try_get_matches_from(["", "backup", "--to-dir=."]);
            checked.map_err(|error| {
                ServerError::caused_by(
                    "the CronJob could not run `backup`",
                    ServerError::usage(error),
                )
            })?;
        }
        let installation = Installation {
            definitions: &definitions,
            adopted: &Vec::from_iter(self.adoption.groups()),
            crd_paths: &self.resources.crd,
            persistence,
            databases: databases.len(),
            stored: &Vec::from_iter(
                databases
                    .into_iter()
                    .flat_map(|database| database.definitions),
            ),
            store_ca: self.common.store.as_deref().and_then(root_certificate),
            serve_args: &serve_args,
            check_args: &|args| serve_check::check_args(&server, &definitions, args),
            withheld: &withheld,
            cluster_rules: &server.cluster_rules,
            namespace_rules: &server.namespace_rules,
            rules_by_namespace: &server.rules_by_namespace,
        };
        let yaml = install::manifests(&self.options, &installation)?;
        serve_check::check_program(
            &mut server,
            registrations,
            &self.common.retention,
            &Vec::from_iter(self.adoption.groups()),
        )?;
        std::io::stdout()
            .write_all(yaml.as_bytes())
            .map_err(|error| ServerError::caused_by("cannot print", error))
    }

    /// The caller's flags for the Deployment, and the secrets that have been taken out of them.
    fn serve_args(
        &self,
        server: &ServerBuilder,
        matches: &ArgMatches,
    ) -> (Vec<String>, Vec<install::Withheld>) {
        let own = server.own_command();
        let cli = super::Cli::command();
        let known: Vec<_> = cli
            .find_subcommand("serve")
            .into_iter()
            .chain([&own])
            .flat_map(clap::Command::get_arguments)
            .collect();
        let mut serve_args = repeated_flags(
            server,
            matches.subcommand().map_or(matches, |(_, matches)| matches),
        );
        // The kubelet takes $$ for $, and $(NAME) for a variable.
        for arg in serve_args
            .iter_mut()
            .filter(|arg| arg.contains("$$") || arg.contains("$("))
        {
            if !arg
                .split_once('=')
                .is_some_and(|(_, value)| secret_flags::is_reference(value))
            {
                *arg = arg.replace('$', "$$");
            }
        }
        serve_args.extend_from_slice(&self.options.serve_flags);
        let withheld = secret_flags::withhold(&mut serve_args, &known, &self.options);
        for install::Withheld { key, .. } in &withheld {
            say(format_args!(
                "--{key} looks like a secret, so it is not printed; see the comments in the output"
            ));
        }
        (serve_args, withheld)
    }
}

fn persistence(server: &ServerBuilder, store: Option<&str>) -> Result<Persistence, ServerError> {
    Ok(match store.filter(|_| server.storage.get().is_some()) {
        None if server.storage.get().is_none() => Persistence::Unused,
        None | Some("sqlite") => Persistence::Sqlite,
        Some("postgres") => Persistence::Postgres,
        Some(url) => match url.parse::<Storage>()?.to_string().split(':').next() {
            Some("memory") => Persistence::Memory,
            Some("sqlite") => Persistence::Sqlite,
            _ => Persistence::Postgres,
        },
    })
}

/// The file that a PostgreSQL URL names as its `sslrootcert`.
fn root_certificate(url: &str) -> Option<PathBuf> {
    let value = url
        .trim_ascii()
        .rsplit(['?', '&', ' '])
        .find_map(|parameter| parameter.strip_prefix("sslrootcert="))?;
    let path = percent_encoding::percent_decode_str(value.trim_matches('\''))
        .decode_utf8()
        .ok()?;
    (!path.is_empty() && path != "system").then(|| PathBuf::from(&*path))
}

/// The flags on this command line that mean the same to `serve`, the program's own among them.
fn repeated_flags(server: &ServerBuilder, matches: &ArgMatches) -> Vec<String> {
    let own = server.own_command();
    let cli = super::Cli::command()
        .mut_subcommands(|command| super::prefix_clashing_flags(command, &own));
    let serve = cli
        .find_subcommand("serve")
        .into_iter()
        .flat_map(clap::Command::get_arguments);
    let mut flags = Vec::new();
    for arg in serve.chain(own.get_arguments()) {
        let id = arg.get_id().as_str();
        let given = matches.ids().any(|other| other == id)
            && matches.value_source(id) == Some(ValueSource::CommandLine);
        if !given || ["crd", "store", "register"].contains(&id) {
            continue;
        }
        let name = arg
            .get_long()
            .map(|long| format!("--{long}"))
            .or(arg.get_short().map(|short| format!("-{short}")));
        let values = matches
            .get_raw(id)
            .into_iter()
            .flatten()
            .map(|value| value.to_string_lossy());
        match name {
            Some(name) if arg.get_action().takes_values() => {
                flags.extend(values.map(|value| format!("{name}={value}")))
            }
            Some(name) if matches!(arg.get_action(), clap::ArgAction::Count) => {
                flags.extend(vec![name; matches.get_count(id).into()]);
            }
            Some(name) => flags.push(name),
            None => flags.extend(values.map(String::from)),
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;
    use crate::Server;

    #[test]
    fn the_programs_own_flags_reach_the_deployment() {
        #[derive(Args)]
        struct Flags {
            #[arg(long)]
            namespace: String,
            #[arg(long)]
            loud: bool,
            #[arg(long, default_value = "hello")]
            greeting: String,
        }
        let server = Server::builder();
        server.own_flags.set(Flags::augment_args).unwrap();
        let line = "x manifests --tokens --store memory --register --namespace a --install-namespace b --loud";
        let matches = server
            .command()
            .try_get_matches_from(line.split(' '))
            .unwrap();
        assert_eq!(
            repeated_flags(&server, matches.subcommand().unwrap().1),
            ["--tokens=true", "--namespace=a", "--loud"]
        );
    }
}
