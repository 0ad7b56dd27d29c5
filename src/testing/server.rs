use std::fmt;

use crate::{
    Server, ServerBuilder, ServerConfig, ServerError, User, cluster,
    server::{CommonOptions, Mode, Standalone},
};

/// A server on a free loopback port, with no cluster. Dropping it stops it.
///
/// [`ServerBuilder::storage`] is in memory. Every user may do everything, unless the builder has an authorizer.
/// [`visible_to`](crate::Delegate::visible_to) applies to all but `system:masters` and Kubernetes' controllers.
///
/// ```
/// use kube_delegate::{Server, testing::TestServer};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// # #[kube(group = "demo.example.com", version = "v1", kind = "Note")]
/// # struct NoteSpec { text: String }
///
/// # #[tokio::main] async fn main() -> Result<(), kube_delegate::BoxError> {
/// let builder = Server::builder();
/// let notes = builder.storage().delegate::<Note>();
/// let server = TestServer::start(builder.resource(notes)).await?;
///
/// let api = kube::Api::<Note>::all(server.client());
/// assert!(api.list(&Default::default()).await?.items.is_empty());
/// # Ok(()) }
/// ```
#[must_use = "dropping a TestServer stops it"]
pub struct TestServer {
    server: Server,
    standalone: Standalone,
    admin: kube::Client,
}

impl TestServer {
    /// Starts serving.
    pub async fn start(builder: ServerBuilder) -> Result<Self, ServerError> {
        let standalone = Standalone::new(0)?;
        let config = ServerConfig {
            mode: Mode::Standalone(standalone.clone()),
            common: CommonOptions::in_memory()?,
        };
        let server = builder.start(config).await?;
        let admin = connect(standalone.kubeconfig(
            server.address(),
            User::new("admin").with_group("system:masters"),
        )?)?;
        Ok(Self {
            server,
            standalone,
            admin,
        })
    }

    /// A client for the user `admin`, who is in `system:masters`.
    pub fn client(&self) -> kube::Client {
        self.admin.clone()
    }

    /// A client for any other user.
    pub async fn client_as(&self, user: User) -> Result<kube::Client, ServerError> {
        connect(self.standalone.kubeconfig(self.server.address(), user)?)
    }

    /// The text of a kubeconfig for `user`, for kubectl and other programs.
    pub fn kubeconfig(&self, user: User) -> Result<String, ServerError> {
        Ok(self
            .standalone
            .kubeconfig(self.server.address(), user)?
            .to_string())
    }
}

fn connect(kubeconfig: serde_json::Value) -> Result<kube::Client, ServerError> {
    let config = serde_json::from_value(kubeconfig)
        .map_err(Into::into)
        .and_then(cluster::current_context);
    cluster::client(config.map_err(|error| ServerError::caused_by("cannot make a client", error))?)
}

impl fmt::Debug for TestServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestServer")
            .field(&self.server.address())
            .finish()
    }
}
