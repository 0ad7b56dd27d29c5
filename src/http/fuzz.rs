use super::request::{accept, info::RequestInfo, options, query::Query};
use crate::{api::store::Verb, rest::Syntax};

/// The first line is the method, and the rest the URI.
pub(crate) fn path(text: &str) {
    let Some((method, uri)) = text.split_once('\n') else {
        return;
    };
    let (Ok(method), Ok(uri)) = (method.parse(), uri.parse::<http::Uri>()) else {
        return;
    };
    let query = Query::new(&uri);
    let RequestInfo {
        attributes,
        verb,
        fault: None,
        ..
    } = RequestInfo::parse(&method, uri.path(), &query)
    else {
        return;
    };
    for part in [attributes.namespace(), attributes.name()] {
        assert!(crate::base::names::path_segment(part).is_empty());
    }
    assert!(verb.is_none() || attributes.path().is_none());
    if matches!(verb, Some(Verb::List | Verb::Watch)) && !attributes.name().is_empty() {
        assert_eq!(
            attributes.field_selector().required_value("metadata.name"),
            Some(attributes.name())
        );
    }
    let _ = (
        options::list(&query, &attributes),
        options::watch(&query, &attributes),
    );
}

pub(crate) fn accept(text: &str) {
    let plain = (Syntax::Json, accept::Form::Object);
    let chosen = accept::choose(text, |syntax, form| (syntax, form) == plain);
    assert!(chosen.is_none_or(|chosen| chosen == plain));
    assert!(chosen.is_none() || accept::choose(text, |_, _| true).is_some());
}
