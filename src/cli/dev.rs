//! The `dev` command: a server on loopback, with no cluster.

mod credentials;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use self::credentials::DevCredentials;
use super::private_file::write_private;
use crate::{
    Server, ServerBuilder, ServerConfig, ServerError, User, Verb,
    semantics::codec,
    server::{CommonOptions, Mode, default_store},
};

const DEVELOPER: &str = "developer";

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Serving")]
pub(super) struct DevOptions {
    /// Where to keep the kubeconfig and the database
    #[arg(long, value_name = "DIR", default_value = ".kube-delegate")]
    dir: PathBuf,

    /// The port to listen on, at 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 8443)]
    secure_port: u16,

    /// A cluster for the program's own Stores and tasks to use, with this file's rights [default: none]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl DevOptions {
    pub(super) async fn start(
        &self,
        server: ServerBuilder,
        mut common: CommonOptions,
    ) -> Result<Server, ServerError> {
        let unwritable = |error| {
            ServerError::caused_by(
                format!(
                    "cannot write to {} (choose another --dir)",
                    self.dir.display()
                ),
                error,
            )
        };
        if !self.dir.exists() {
            fs::create_dir_all(&self.dir).map_err(unwritable)?;
            // The folder is usually in a repository, and will hold a key.
            fs::write(self.dir.join(".gitignore"), "*\n").map_err(unwritable)?;
        }
        let kubeconfig = std::path::absolute(self.dir.join("kubeconfig")).map_err(unwritable)?;
        common.store.get_or_insert_with(|| {
            if cfg!(feature = "sqlite") {
                default_store(&self.dir)
            } else {
                "memory".into()
            }
        });

        if let Some(cluster) = &self.kubeconfig {
            if fs::canonicalize(cluster).is_ok_and(|cluster| {
                fs::canonicalize(&kubeconfig).is_ok_and(|ours| ours == cluster)
            }) {
                return Err(ServerError::new(
                    "--kubeconfig names the file that `dev` writes; choose another --dir",
                ));
            }
            server.connect_client(cluster).await?;
        }

        let suggestions = suggestions(&server, &kubeconfig);
        let credentials_file = self.dir.join("credentials.json");
        let credentials = DevCredentials::load_or_generate(&credentials_file)?;
        let standalone = credentials.standalone(self.secure_port);
        // Before it listens, since a client that is reconnecting may give up at a 401.
        standalone.let_in(
            User::new(DEVELOPER).with_group("system:masters"),
            &credentials.token,
        );
        let server = server
            .start(ServerConfig {
                mode: Mode::Standalone(standalone.clone()),
                common,
            })
            .await?;

        // Written last, so that a second `dev` that cannot start leaves the first one's alone.
        credentials.save(&credentials_file).map_err(unwritable)?;
        let config =
            standalone.kubeconfig_with_token(server.address(), DEVELOPER, &credentials.token);
        write_private(&kubeconfig, |file| {
            file.write_all(codec::yaml::to_string(&config).as_bytes())
        })
        .map_err(unwritable)?;
        // A closed standard output is no reason to stop serving.
        let _ = writeln!(
            std::io::stdout(),
            "Serving on https://{}. In another terminal, try:\n\n{suggestions}",
            server.address()
        );
        Ok(server)
    }
}

fn suggestions(server: &ServerBuilder, kubeconfig: &Path) -> String {
    let path = kubeconfig.display().to_string();
    let plain = path
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c));
    let path = if plain {
        path
    } else {
        format!("'{}'", path.replace('\'', r"'\''"))
    };
    let kubectl = format!("kubectl --kubeconfig {path}");
    let token = r#"{"apiVersion":"delegate.example.com/v1","kind":"Token","metadata":{"generateName":"demo-"},"spec":{"description":"demo"}}"#;
    let mut lines = format!("  {kubectl} api-resources\n");
    let mut served = server.resources.iter().flatten();
    let has_tokens =
        served.any(|it| it.endpoint.definition.name() == "tokens.delegate.example.com");
    if has_tokens {
        lines += &format!("  echo '{token}' | {kubectl} create -o yaml -f -\n");
    }
    for endpoint in server
        .resources
        .iter()
        .flatten()
        .map(|registration| &registration.endpoint)
    {
        if endpoint.lookup.is_some() {
            lines += &format!(
                "  {kubectl} get --raw /apis/{}\n",
                endpoint.definition.storage.api_version
            );
            continue;
        }
        // kubectl does not know a resource that has only subresources.
        if endpoint.verbs.iter().next().is_none() {
            continue;
        }
        let has = |verb| endpoint.verbs.contains(verb);
        let (command, rest) = if has(Verb::List) {
            ("get", "")
        } else if has(Verb::Get) {
            ("get", " example -o yaml")
        } else {
            ("explain", "")
        };
        lines += &format!(
            "  {kubectl} {command} {}{rest}\n",
            endpoint.definition.plural()
        );
    }
    if has_tokens {
        lines += &format!("  {kubectl} get tokens --watch\n");
    }
    lines
}
