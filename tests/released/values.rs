//! The types that need no server.

use std::{collections::BTreeMap, error::Error as _, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{CustomResourceExt, api::VersionMatch, core::Status};
use kube_delegate::{
    Attributes, Context, Decision, Definition, Encoded, Error, FieldSelector, IntoList, LabelOperator, LabelSelector,
    List, ListOptions, ServerError, User, Verb, Watch, WatchOptions, parse_duration, policy_rule,
    watch::{self, Closed, Event},
};
use serde_json::{Value, json};

use crate::{
    Checked,
    notes::{Door, Note},
};

pub(crate) async fn check() -> Checked {
    users_and_attributes()?;
    contexts().await?;
    errors();
    definitions()?;
    encoded_objects()?;
    selectors()?;
    options()?;
    lists()?;
    watches().await?;
    channels().await
}

fn users_and_attributes() -> Checked {
    let mut user = User::new("alice").with_group("dev");
    assert!(user.in_group("dev") && !user.in_group("ops"));
    user.uid = String::from("1");
    user.extra = BTreeMap::from([(String::from("scope"), vec![String::from("all")])]);
    let info = json!({"username": "alice", "uid": "1", "groups": ["dev"], "extra": {"scope": ["all"]}});
    assert_eq!(serde_json::to_value(&user)?, info);
    let User { name, groups, .. } = serde_json::from_value(info)?;
    assert_eq!((name, groups), (String::from("alice"), vec![String::from("dev")]));

    let asked = Attributes::of::<Note>("get").in_namespace("default").named("a").on_subresource("status");
    assert_eq!([asked.verb(), asked.group(), asked.version()], ["get", "released.example.com", "v1"]);
    assert_eq!([asked.resource(), asked.subresource()], ["notes", "status"]);
    assert_eq!([asked.namespace(), asked.name()], ["default", "a"]);
    assert!(asked.label_selector().is_empty() && asked.field_selector().is_empty());
    assert_eq!(Attributes::new("list", "", "pods").path(), None);
    assert_eq!(Attributes::non_resource("get", "/metrics").path(), Some("/metrics"));

    assert!(Decision::allow().is_allowed());
    assert_eq!(Decision::deny("no").reason(), "no");

    let rule = policy_rule::<Note>(&["get"]);
    assert_eq!(json!(rule), json!({"apiGroups": ["released.example.com"], "resources": ["notes"], "verbs": ["get"]}));

    use Verb::{Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch};
    let verbs: [&'static str; 8] =
        [Get, List, Watch, Create, Update, Patch, Delete, DeleteCollection].map(Verb::as_str);
    assert_eq!(verbs.join(" "), "get list watch create update patch delete deletecollection");
    Ok(())
}

async fn contexts() -> Checked {
    let deleting = Attributes::of::<Note>("delete");
    let ctx = Context::new(User::new("alice"));
    assert_eq!((ctx.namespace(), ctx.is_dry_run(), ctx.field_manager()), (None, false, ""));
    ctx.require(&deleting).await?;

    let ctx = ctx.with_request(deleting.clone()).in_namespace("default").with_dry_run(true).with_authorizer(Door);
    assert_eq!((ctx.user().name.as_str(), ctx.request().verb()), ("alice", "delete"));
    assert_eq!((ctx.namespace(), ctx.is_dry_run()), (Some("default"), true));
    assert_eq!(ctx.authorize(&deleting).await?, Decision::deny("guests keep things"));
    assert_eq!(ctx.require(&deleting).await.unwrap_err().code(), 403);
    ctx.clone().warn("careful");
    assert_eq!(ctx.warnings(), ["careful"]);
    Ok(())
}

fn errors() {
    let refusal = |code, reason: &str| Status::failure("no", reason).with_code(code);
    for (error, code, reason) in [
        (Error::bad_request("no"), 400_u16, "BadRequest"),
        (Error::unauthorized(), 401, "Unauthorized"),
        (Error::forbidden("no"), 403, "Forbidden"),
        (Error::not_found(), 404, "NotFound"),
        (Error::method_not_allowed(), 405, "MethodNotAllowed"),
        (Error::already_exists(), 409, "AlreadyExists"),
        (Error::conflict("no"), 409, "Conflict"),
        (Error::stale(), 409, "Conflict"),
        (Error::expired("no"), 410, "Expired"),
        (Error::invalid("spec.a", 1).and_invalid("spec.b", "two"), 422, "Invalid"),
        (Error::too_many_requests("no"), 429, "TooManyRequests"),
        (Error::internal("no"), 500, "InternalError"),
        (Error::unavailable("no"), 503, "ServiceUnavailable"),
        (Error::timeout("no"), 504, "Timeout"),
        (Error::from_status(refusal(418, "Teapot")), 418, "Teapot"),
        (Error::from_cluster(kube::Error::Api(refusal(404, "NotFound").into())), 404, "NotFound"),
        (Error::from_cluster(kube::Error::Api(refusal(403, "Forbidden").into())), 500, "InternalError"),
    ] {
        assert_eq!((error.code(), error.reason()), (code, reason));
        assert_eq!(error.is_not_found(), reason == "NotFound");
        assert_eq!(error.is_already_exists(), reason == "AlreadyExists");
        assert_eq!(error.is_conflict(), reason == "Conflict");
    }
    let error = Error::unavailable("the shelf is away").with_source(std::io::Error::other("moved"));
    assert_eq!(error.to_string(), "the shelf is away");
    assert_eq!(error.source().unwrap().to_string(), "moved");

    assert_eq!(ServerError::new("no").to_string(), "no");
    assert_eq!(format!("{:?}", ServerError::caused_by("cannot start", "no")), "cannot start: no");
    assert_eq!(parse_duration("1m30s").unwrap(), Duration::from_secs(90));
    let _: ServerError = parse_duration("soon").unwrap_err();
}

fn definitions() -> Checked {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("notes.json"), serde_json::to_vec(&Note::crd())?)?;
    let mut definitions: Vec<Definition> = Definition::load(folder.path())?;
    definitions.extend([Definition::of::<Note>()?, Definition::from_crd(&Note::crd())?]);
    assert_eq!(definitions.len(), 3);
    for it in definitions {
        assert_eq!([it.group(), it.plural(), it.kind()], ["released.example.com", "notes", "Note"]);
        assert_eq!((it.name(), it.is_namespaced()), (String::from("notes.released.example.com"), true));
    }
    Ok(())
}

fn encoded_objects() -> Checked {
    let value = json!({"metadata": {"name": "a", "namespace": "b", "uid": "c", "labels": {"tier": "gold"}}});
    let object = Encoded::new(&value)?;
    assert_eq!((object.name(), object.namespace(), object.uid()), ("a", Some("b"), Some("c")));
    assert_eq!(object.label("tier"), Some("gold"));
    assert_eq!(object.labels().collect::<Vec<(&str, &str)>>(), [("tier", "gold")]);
    assert_eq!(object.resource_version(), None);
    assert_eq!(object.with_resource_version("7").resource_version(), Some("7"));
    assert_eq!(object.as_ref(), object.json().as_bytes());
    assert_eq!(Encoded::from_json(object.json())?.decode::<Value>()?, value);
    assert_eq!(serde_json::to_value(serde_json::from_str::<Encoded>(object.json())?)?, value);
    Ok(())
}

fn selectors() -> Checked {
    use LabelOperator::{DoesNotExist, Exists, GreaterThan, In, LessThan, NotIn};

    let selector: LabelSelector = "a in (x,y),b notin (x),c,!d,e>1,f<3".parse()?;
    assert_eq!(selector.to_string().parse::<LabelSelector>()?, selector);
    let operators: Vec<_> = selector.requirements().iter().map(|it| it.operator()).collect();
    assert_eq!(operators, [In, NotIn, Exists, DoesNotExist, GreaterThan(1_i64), LessThan(3_i64)]);
    let first = &selector.requirements()[0];
    assert_eq!((first.key(), first.values()), ("a", &[String::from("x"), String::from("y")][..]));
    assert!(first.matches(Some("x")) && !first.matches(None));
    let labels = [("a", "y"), ("c", ""), ("e", "2"), ("f", "2")].map(|(key, value)| (key.into(), value.into()));
    assert!(selector.matches(&BTreeMap::from(labels)) && !selector.matches(&BTreeMap::new()));

    let selector: FieldSelector = "spec.text!=x".parse()?;
    assert_eq!(selector.to_string(), "spec.text!=x");
    let first = &selector.requirements()[0];
    assert_eq!((first.field(), first.value(), first.is_negated()), ("spec.text", "x", true));
    assert!(first.matches("y") && !first.matches("x"));
    assert_eq!("metadata.name=a".parse::<FieldSelector>()?.required_value("metadata.name"), Some("a"));
    Ok(())
}

fn options() -> Checked {
    let labels: LabelSelector = "tier".parse()?;
    let fields: FieldSelector = "metadata.name=a".parse()?;

    let list = ListOptions::default().with_label_selector(labels.clone()).with_field_selector(fields.clone());
    assert_eq!((list.label_selector(), list.field_selector()), (&labels, &fields));
    let page = list.clone().with_page(2, Some("next".into()));
    assert_eq!((page.limit(), page.continue_token()), (Some(2_usize), Some("next")));
    let recent = list.clone().not_older_than("7");
    assert_eq!((recent.resource_version(), recent.is_exact()), (Some("7"), false));
    let params = list.exactly_at("7").to_list_params();
    assert_eq!((params.version_match, params.label_selector), (Some(VersionMatch::Exact), Some("tier".into())));

    let watch = WatchOptions::default().after("7");
    let watch = watch.with_label_selector(labels.clone()).with_field_selector(fields.clone());
    assert_eq!((watch.label_selector(), watch.field_selector()), (&labels, &fields));
    assert_eq!(watch.resource_version(), Some("7"));
    Ok(())
}

fn lists() -> Checked {
    let list = List::new(1..=4).with_resource_version("7").with_continue_token("next");
    let list = list.filter(|n| n % 2 == 0).map(|n| n * 10).try_map(|n| Ok(n + 1));
    assert_eq!((list.resource_version(), list.continue_token()), (Some("7"), Some("next")));
    assert_eq!(list.into_vec()?, [21, 41]);
    assert_eq!((1..=2).collect::<List<_>>().into_vec()?, [1, 2]);
    assert!(List::from_results([Ok(1), Err(Error::stale())]).into_vec().unwrap_err().is_conflict());

    struct Pair(u8, u8);
    impl IntoList<u8> for Pair {
        fn into_list(self) -> List<u8> {
            vec![self.0, self.1].into_list()
        }
    }
    assert_eq!(Pair(1, 2).into_list().into_vec()?, [1, 2]);
    Ok(())
}

async fn watches() -> Checked {
    let events = |[added, modified, old, new, deleted]: [i32; 5]| {
        let bookmark = Event::Bookmark(String::from("7"));
        vec![
            Event::Added(added),
            Event::Modified(modified),
            Event::changed(old, new),
            Event::Deleted(deleted),
            bookmark,
        ]
    };
    let given = events([1, 2, 3, 4, 5]).into_iter().chain([Event::Added(0)]);
    let watch = Watch::from_stream(stream::iter(given.map(Ok)));
    let watch = watch.filter(|n| *n > 0).map(|n| n * 10).try_map(|n| Ok(n + 1));
    let seen: Vec<_> = watch.try_collect().await?;
    assert_eq!(seen, events([11, 21, 31, 41, 51]));
    assert!(matches!(seen[2], Event::Changed { old: 31, new: 41, .. }));
    assert_eq!([seen[2].object(), seen[4].object()], [Some(&41), None]);
    Ok(())
}

async fn channels() -> Checked {
    let (sender, mut watch) = watch::channel(2);
    sender.send(Event::Added(1)).await?;
    sender.fail(Error::expired("too old")).await;
    assert_eq!(watch.next().await.unwrap()?, Event::Added(1));
    assert_eq!(watch.next().await.unwrap().unwrap_err().code(), 410);

    let (sender, mut watch) = watch::channel(1);
    sender.try_send(Event::Added(1))?;
    assert!(!sender.is_closed());
    watch.close();
    sender.closed().await;
    assert!(matches!(sender.try_send(Event::Added(2)), Err(Closed { .. })));

    let (sender, watch) = watch::channel::<u8>(1);
    sender.clone().close();
    assert!(sender.is_closed());
    assert_eq!(watch.count().await, 0);
    Ok(())
}
