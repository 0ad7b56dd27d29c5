//! What only the compiler checks: auto traits, derived traits, re-exports, and which futures can be spawned.

use std::{
    fmt::{Debug, Display},
    hash::Hash,
    net::SocketAddr,
    panic::{RefUnwindSafe, UnwindSafe},
    rc::Rc,
    str::FromStr,
    sync::Arc,
};

use kube_delegate::{
    Attributes, Authenticator, Authorizer, BoxError, Collection, Column, Context, Credentials, Decision, Definition,
    Delegate, Encoded, Error, FieldRequirement, FieldSelector, IntoList, LabelOperator, LabelRequirement,
    LabelSelector, List, ListOptions, Object, Projection, Result, Server, ServerBuilder, ServerConfig, ServerError,
    Storage, Store, Stored, User, Verb, Watch, WatchOptions,
    testing::{self, TestServer, Violation},
    watch::{self, Closed, Event, Sender},
};

use crate::notes::{Door, Memo, Note, Shelf};

/// Each type has all of the traits.
macro_rules! have {
    ([$($traits:tt)+] $($type:ty),+) => {
        const _: fn() = || {
            fn has<T: $($traits)+>() {}
            $(has::<$type>();)+
        };
    };
}

have!([Debug + Send + Unpin + 'static] List<Note>, Watch<Note>);
have!([Debug + Send + Sync + Unpin + 'static]
    Delegate<Note>, Delegate<Note, Vec<Note>>, Projection<Note, Memo>, ServerBuilder, ServerConfig, Server, TestServer);
have!([Clone + Debug + Send + Sync + Unpin + 'static]
    Attributes, Closed, Collection<Note>, Column, Context, Credentials<'static>, Decision, Definition, Encoded, Error,
    Event<Note>, FieldRequirement, FieldSelector, LabelOperator, LabelRequirement, LabelSelector, ListOptions,
    Sender<Note>, Storage, Stored<Note>, User, Verb, WatchOptions);
have!([UnwindSafe + RefUnwindSafe]
    Attributes, Closed, Column, Decision, Encoded, Event<String>, FieldRequirement, FieldSelector, LabelOperator,
    LabelRequirement, LabelSelector, ListOptions, Sender<String>, ServerError, User, Verb, Violation, WatchOptions);
have!([Copy] Closed, Credentials<'static>, LabelOperator, Verb);
have!([Default] Attributes, FieldSelector, LabelSelector, ListOptions, User, WatchOptions);
have!([Eq] Closed, Decision, Event<String>);
have!([Eq + Hash] Attributes, FieldRequirement, FieldSelector, LabelOperator, LabelRequirement, LabelSelector, User, Verb);
have!([std::error::Error + Send + Sync + Unpin + 'static] Closed, Error, ServerError, Violation);
have!([Display + FromStr<Err = Error>] FieldSelector, LabelSelector);
have!([Display + FromStr<Err = ServerError>] Storage);
have!([serde::Serialize + serde::de::DeserializeOwned] Encoded, User);
have!([schemars::JsonSchema] User);
have!([AsRef<[u8]>] Encoded);
have!([FromIterator<Note>] List<Note>);
have!([futures::Stream<Item = Result<Event<Note>>>] Watch<Note>);
have!([Object] Encoded, Note, kube::api::DynamicObject, serde_json::Value);
have!([IntoList<Note>] List<Note>, Vec<Note>, kube::api::ObjectList<Note>);
have!([Store<Note>] Stored<Note>, Arc<Stored<Note>>, Nothing);
have!([Store<Note, Vec<Note>>] Shelf, Arc<Shelf>);
have!([Authenticator + Authorizer] Door);

/// It is neither `Clone`, `Debug`, `Send` nor `Sync`, and these types do not need it to be.
type Bare = Rc<dyn Fn()>;
have!([Debug + Send + Sync] Collection<Bare>, Delegate<Bare>, Projection<Bare, Bare>, Stored<Bare>);
have!([Debug] List<Bare>, Sender<Bare>, Watch<Bare>);
have!([Clone] Collection<std::sync::Mutex<()>>, Sender<std::sync::Mutex<()>>, Stored<std::sync::Mutex<()>>);

/// No method of a Store is required.
struct Nothing;
impl Store<Note> for Nothing {}

/// The traits can be used from generic code, and what they return can be sent to another thread.
const _: () = {
    fn sent<T>(_: impl Future<Output = Result<T>> + Send) {}

    fn store<T: Object + Clone, L: IntoList<T>>(store: &impl Store<T, L>, ctx: &Context, object: T) {
        sent::<T>(store.get(ctx, "a"));
        sent::<L>(store.list(ctx, &ListOptions::default()));
        sent::<T>(store.create(ctx, object.clone()));
        sent::<T>(store.update(ctx, object.clone()));
        sent::<T>(store.delete(ctx, object));
        sent::<Watch<T>>(store.watch(ctx, &WatchOptions::default()));
    }

    fn door(door: &(impl Authenticator + Authorizer), credentials: &Credentials<'_>) {
        sent::<Option<User>>(door.authenticate(credentials));
        sent::<Decision>(door.authorize(&User::default(), &Attributes::default()));
    }

    /// What is read from credentials outlives the copy that it was read from.
    fn outlives<'a>(credentials: Credentials<'a>) -> [Option<&'a str>; 2] {
        [credentials.bearer_token(), credentials.header("accept")]
    }

    let _: fn(&Shelf, &Context, Note) = store;
    let _: fn(&Door, &Credentials<'_>) = door;
    let _ = outlives;
};

/// An `async fn` is `Send` only for as long as everything in its body is.
const _: fn(ServerConfig, Server, TestServer, Context, Storage, Sender<Note>, Note) =
    |config, server, test_server, ctx, storage, sender, note| {
        fn spawned<T>(_: impl Future<Output = T> + Send + 'static) {}
        fn sent<T>(_: impl Future<Output = T> + Send) {}

        let _: SocketAddr = server.address();
        spawned::<Result<(), ServerError>>(Server::builder().run());
        spawned::<Result<Server, ServerError>>(Server::builder().start(config));
        spawned::<Result<(), ServerError>>(server.serve_until(async {}));
        spawned::<Result<TestServer, ServerError>>(TestServer::start(Server::builder()));
        spawned::<Result<(), Violation>>(testing::check_store(Shelf::default(), note.clone()));
        spawned::<Result<(), Violation>>(testing::check_shared_store(Shelf::default(), note.clone()));
        spawned::<Result<(), Violation>>(testing::check_delegate(Delegate::new(Nothing), note.clone()));
        sent::<Result<kube::Client, ServerError>>(test_server.client_as(User::default()));
        sent::<Result<Decision>>(ctx.authorize(ctx.request()));
        sent::<Result<()>>(ctx.require(ctx.request()));
        sent::<Result<(), ServerError>>(storage.open());
        sent::<()>(storage.close());
        sent::<Result<(), Closed>>(sender.send(Event::Added(note.clone())));
        sent::<()>(sender.fail(Error::stale()));
        sent::<()>(sender.closed());

        let notes = storage.collection::<Note>();
        sent::<Result<Note>>(notes.get("a"));
        sent::<Result<Option<Note>>>(notes.get_opt("a"));
        sent::<Result<Vec<Note>>>(notes.list(&ListOptions::default()));
        sent::<Result<Note>>(notes.create(&note));
        sent::<Result<Note>>(notes.replace(&note));
        sent::<Result<Note>>(notes.modify("a", |_| Ok(())));
        sent::<Result<Note>>(notes.delete(&note));
    };

/// Aliases and re-exports name these very types.
const _: () = {
    fn same<T>(value: T) -> T {
        value
    }

    let _: fn(Result<u8>) -> std::result::Result<u8, Error> = same;
    let _: fn(BoxError) -> Box<dyn std::error::Error + Send + Sync> = same;
    let _: fn(watch::Watch<u8>) -> Watch<u8> = same;
    let _: fn(Delegate<Note>) -> Delegate<Note, List<Note>> = same;
    let _: fn(kube_delegate::clap::Command) -> clap::Command = same;
    let _: fn(kube_delegate::k8s_openapi::ByteString) -> k8s_openapi::ByteString = same;
    let _: fn(kube_delegate::kube::Client) -> kube::Client = same;
    let _: fn(kube_delegate::schemars::Schema) -> schemars::Schema = same;
    let _: fn(kube_delegate::serde::de::IgnoredAny) -> serde::de::IgnoredAny = same;
    let _: fn(kube_delegate::serde_json::Value) -> serde_json::Value = same;
};
