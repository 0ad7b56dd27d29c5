//! The program as a server, with the library's command line.

use std::{path::PathBuf, time::Duration};

use kube::ResourceExt;
use kube_delegate::{
    Column, Error, Server, ServerError, clap,
    k8s_openapi::api::core::v1::{ConfigMap, Pod},
    policy_rule,
};

use crate::notes::{Door, Note, NoteSpec, note};

#[derive(clap::Args)]
struct Flags {
    /// The text of the note that is made at the start
    #[arg(long, default_value = "hello")]
    greeting: String,

    /// A file that the periodic task writes
    #[arg(long)]
    heartbeat: Option<PathBuf>,
}

pub(crate) async fn run() -> Result<(), ServerError> {
    let server = Server::builder();
    let Flags { greeting, heartbeat } = server.flags()?;
    let storage = server.storage();
    let welcome = storage.collection::<Note>().in_namespace("welcome");

    let notes = storage
        .delegate::<Note>()
        .column(Column::string("Text").description("What it says"), |note| note.spec.text.clone())
        .column(Column::integer("Length"), |note| note.spec.text.len())
        .column(Column::number("Half").wide(), |note| f64::from(note.spec.copies) / 2.0)
        .column(Column::boolean("Empty"), |note| note.spec.text.is_empty())
        .column(Column::date("Printed"), |_| None::<String>)
        .mutate(|ctx, _old, mut new| async move {
            new.annotations_mut().insert("by".into(), format!("{} {}", ctx.user().name, ctx.field_manager()));
            Ok(new)
        })
        .validate(|ctx, _old, new| async move {
            ctx.warn("notes are public");
            if new.spec.copies < 0 { Err(Error::invalid("spec.copies", "must not be negative")) } else { Ok(()) }
        })
        .validate_delete(|ctx, _note| async move {
            match (ctx.grace_period_seconds(), ctx.propagation_policy()) {
                (Some(7), Some("Background")) => Err(Error::conflict("not like that")),
                _ => Ok(()),
            }
        })
        .action("append", |_ctx, note, more: NoteSpec| async move {
            Ok(NoteSpec { text: note.spec.text + &more.text, copies: more.copies })
        })
        .action("touch", |_ctx, _note, (): ()| async { Ok(()) });

    server
        .resource(notes)
        .authenticator(Door)
        .needs(policy_rule::<Pod>(&["list"]))
        .needs_in_own_namespace(policy_rule::<ConfigMap>(&["get"]))
        .on_start("welcome", async move {
            if welcome.get_opt("first").await?.is_none() {
                welcome.create(&note("first", &greeting)).await?;
            }
            Ok(())
        })
        .ready_when("open", async { Ok(()) })
        .every("heartbeat", Duration::from_secs(3600), move || async move {
            Ok(heartbeat.map_or(Ok(()), |file| std::fs::write(file, "alive"))?)
        })
        .run()
        .await
}
