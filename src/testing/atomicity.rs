//! What a Store with other writers must check itself, since no Delegate can do it for them all.

use futures::future::join_all;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{NAMESPACES, Violation, fresh_name};
use crate::{Context, Definition, Error, Object, Result, Store, User};

const RIVALS: usize = 8;

pub(super) async fn check<T, TList>(store: &impl Store<T, TList>, sample: &T) -> Result<(), Violation>
where
    T: Object + CustomResourceExt,
{
    let namespaced = Definition::of::<T>().map_err(Violation::during("reading the definition"))?.is_namespaced();
    let (name, namespace) = (fresh_name(), if namespaced { NAMESPACES[0] } else { "" });
    let ctx = Context::new(User::new("admin").with_group("system:masters")).in_namespace(namespace);
    let mut new = json!(sample);
    new["metadata"] = json!({"name": name, "namespace": ctx.namespace(), "uid": uuid::Uuid::new_v4().to_string()});
    let typed = |object: &Value, rival: usize| {
        let mut object = object.clone();
        object["metadata"]["labels"] = json!({"rival": rival.to_string()});
        serde_json::from_value::<T>(object).map_err(Error::internal)
    };

    let creates = join_all((0..RIVALS).map(async |rival| store.create(&ctx, typed(&new, rival)?).await)).await;
    let created = sole_winner(
        creates,
        Error::is_already_exists,
        "of several creates of one name, all but one must get already_exists",
    )?;
    let updates =
        join_all((RIVALS..2 * RIVALS).map(async |rival| store.update(&ctx, typed(&created, rival)?).await)).await;
    let updated =
        sole_winner(updates, Error::is_conflict, "of several updates from one version, all but one must get stale")?;

    let mut impostor = updated.clone();
    impostor["metadata"]["uid"] = json!("another");
    for (wrong, what) in [(&created, "an old resourceVersion"), (&impostor, "another uid")] {
        let deleted = async { store.delete(&ctx, typed(wrong, 0)?).await.map(drop) }.await;
        Violation::unless(
            deleted.as_ref().is_err_and(Error::is_conflict),
            &format!("a delete with {what} must get stale"),
            &deleted,
        )?;
    }
    let last = store.get(&ctx, &name).await.map_err(Violation::during("get"))?;
    store.delete(&ctx, last).await.map(drop).map_err(Violation::during("delete"))
}

fn sole_winner<T: Object>(
    results: Vec<Result<T>>,
    lost: fn(&Error) -> bool,
    contract: &str,
) -> Result<Value, Violation> {
    let losers = results.iter().filter(|result| result.as_ref().is_err_and(lost)).count();
    let seen: Vec<_> = results.iter().map(|result| result.as_ref().map_or_else(Error::reason, |_| "success")).collect();
    Violation::unless(losers == RIVALS - 1 && seen.contains(&"success"), contract, &seen)?;
    Ok(json!(results.into_iter().flatten().next()))
}
