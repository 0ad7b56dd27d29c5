//! The conformance kit passes the built-in storage, and catches Stores that break a contract.

use kube_delegate::{
    Context, ListOptions, Result, Storage, Store, Watch, WatchOptions,
    testing::{Violation, check_delegate, check_shared_store, check_store},
};

use crate::{
    fixtures::{Naive, Note, NoteSpec},
    support::{Postgres, scratch},
};

fn sample() -> Note {
    Note::new("sample", NoteSpec::default())
}

async fn check_storage(storage: Storage) -> Result<(), Violation> {
    check_shared_store(storage.store::<Note>(), sample()).await?;
    check_delegate(storage.delegate::<Note>(), sample()).await
}

#[tokio::test]
async fn memory_conforms() -> Result<(), Violation> {
    check_storage(Storage::memory()).await
}

#[tokio::test]
async fn sqlite_conforms() -> Result<(), Violation> {
    let folder = scratch();
    check_storage(Storage::sqlite(folder.join("notes.db"))).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; use tests/run"]
async fn postgres_conforms() -> Result<(), Violation> {
    check_storage(Storage::postgres(Postgres::shared().new_database())).await
}

#[tokio::test]
async fn a_naive_store_conforms_as_long_as_it_is_not_shared() -> Result<(), Violation> {
    let violation = check_shared_store(Naive::default(), sample())
        .await
        .unwrap_err();
    assert!(
        violation
            .to_string()
            .contains("all but one must get already_exists"),
        "{violation}"
    );
    check_store(Naive::default(), sample()).await
}

/// The naive Store, with one method doing nothing.
struct Forgets(&'static str, Naive);

impl Store<Note, Vec<Note>> for Forgets {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        self.1.get(ctx, name).await
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<Vec<Note>> {
        if self.0 == "list" {
            Ok(Vec::new())
        } else {
            self.1.list(ctx, options).await
        }
    }

    async fn create(&self, ctx: &Context, note: Note) -> Result<Note> {
        if self.0 == "create" {
            Ok(note)
        } else {
            self.1.create(ctx, note).await
        }
    }

    async fn update(&self, ctx: &Context, note: Note) -> Result<Note> {
        if self.0 == "update" {
            Ok(note)
        } else {
            self.1.update(ctx, note).await
        }
    }

    async fn delete(&self, ctx: &Context, note: Note) -> Result<Note> {
        if self.0 == "delete" {
            Ok(note)
        } else {
            self.1.delete(ctx, note).await
        }
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        if self.0 == "watch" {
            Ok(Watch::from_stream(futures::stream::empty()))
        } else {
            self.1.watch(ctx, options).await
        }
    }
}

#[tokio::test]
async fn a_method_that_does_nothing_is_caught() {
    for (method, contract) in [
        ("list", "must show what was created"),
        ("create", "get must return what was created"),
        ("update", "get must show every update"),
        ("delete", "must not find what was deleted"),
        ("watch", "must send every change"),
    ] {
        let violation = check_store(Forgets(method, Naive::default()), sample())
            .await
            .unwrap_err();
        assert!(
            violation.to_string().contains(contract),
            "{method}: {violation}"
        );
    }
}

/// A map with one mistake.
struct Careless {
    map: Naive,
    mistake: Mistake,
    events: tokio::sync::broadcast::Sender<Note>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mistake {
    SkipsWhenItLags,
    /// It does not ask `may_see_everything`, but knows the controllers by name.
    HidesByName,
    HidesOnlyInGet,
    HidesOnlyInList,
}

impl Store<Note, Vec<Note>> for Careless {
    async fn get(&self, ctx: &Context, name: &str) -> Result<Note> {
        let note = self.map.get(ctx, name).await?;
        let caller = &ctx.user().name;
        let is_shown = note.spec.text == *caller
            || match self.mistake {
                Mistake::SkipsWhenItLags | Mistake::HidesOnlyInList => true,
                Mistake::HidesByName => caller == "admin" || caller.starts_with("system:"),
                Mistake::HidesOnlyInGet => ctx.may_see_everything().await?,
            };
        is_shown
            .then_some(note)
            .ok_or_else(kube_delegate::Error::not_found)
    }

    async fn list(&self, ctx: &Context, options: &ListOptions) -> Result<Vec<Note>> {
        let mut notes = self.map.list(ctx, options).await?;
        if self.mistake == Mistake::HidesOnlyInList && !ctx.may_see_everything().await? {
            notes.retain(|note| note.spec.text == ctx.user().name);
        }
        Ok(notes)
    }

    async fn create(&self, ctx: &Context, mut note: Note) -> Result<Note> {
        note.spec.text = ctx.user().name.clone();
        self.map.create(ctx, note).await
    }

    async fn update(&self, ctx: &Context, note: Note) -> Result<Note> {
        let _ = self.events.send(note.clone());
        self.map.update(ctx, note).await
    }

    async fn watch(&self, ctx: &Context, options: &WatchOptions) -> Result<Watch<Note>> {
        if self.mistake != Mistake::SkipsWhenItLags {
            return self.map.watch(ctx, options).await;
        }
        let events = futures::stream::unfold(self.events.subscribe(), |mut events| async {
            loop {
                if let Ok(note) = events.recv().await {
                    return Some((Ok(kube_delegate::watch::Event::Modified(note)), events));
                }
            }
        });
        Ok(Watch::from_stream(events))
    }
}

#[tokio::test]
async fn leaks_and_lost_events_are_caught() {
    for (mistake, contract) in [
        (
            Mistake::SkipsWhenItLags,
            "a watch that falls behind must end",
        ),
        (Mistake::HidesByName, "must not replace another's object"),
        (
            Mistake::HidesOnlyInGet,
            "must be hidden from their list too",
        ),
        (
            Mistake::HidesOnlyInList,
            "must be hidden from their get too",
        ),
    ] {
        let events = tokio::sync::broadcast::Sender::new(256);
        let store = Careless {
            map: Naive::default(),
            mistake,
            events,
        };
        let violation = check_store(store, sample()).await.unwrap_err().to_string();
        assert!(violation.contains(contract), "{violation}");
    }
}
