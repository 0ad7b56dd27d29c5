use std::{path::PathBuf, time::Duration};

use crate::{
    Definition, Encoded, ServerBuilder, ServerError,
    base::{duration, flags::ArgExt},
    tokens::Tokens,
};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Resources")]
pub(super) struct ResourceOptions {
    /// Serve the CRDs in this file or folder, from --store; may be repeated
    #[arg(long, value_name = "PATH")]
    pub crd: Vec<PathBuf>,

    /// Serve tokens.delegate.example.com, and accept those Tokens as credentials (always on under dev)
    #[arg(long, switch = false)]
    pub tokens: bool,

    /// How long a Token lasts if it does not say [default: 24h, or the maximum if that is less]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub token_default_ttl: Option<Duration>,

    /// The longest that a Token may last [default: 2160h]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub token_max_ttl: Option<Duration>,
}

impl ResourceOptions {
    pub(super) fn with_tokens(self) -> Self {
        Self { tokens: true, ..self }
    }

    pub(super) fn add_to(&self, server: ServerBuilder) -> Result<ServerBuilder, ServerError> {
        let mut server = add_crds(server, &self.crd)?;
        if self.tokens {
            let tokens = Tokens::new(&server.storage(), self.token_default_ttl, self.token_max_ttl)?;
            server = server.authenticator(tokens.authenticator()).resource(tokens.delegate());
        }
        Ok(server)
    }
}

pub(super) fn add_crds(mut server: ServerBuilder, paths: &[PathBuf]) -> Result<ServerBuilder, ServerError> {
    for path in paths {
        for definition in Definition::load(path)? {
            let delegate = server.storage().delegate_with_definition::<Encoded>(definition);
            server = server.resource(delegate);
        }
    }
    Ok(server)
}
