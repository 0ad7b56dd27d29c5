//! What the targets in `fuzz/` call. Each function panics if its parser breaks a promise.

#![allow(missing_docs)]

use std::{fmt::Debug, str::FromStr};

use serde_json::json;

use crate::{
    FieldSelector, LabelSelector,
    api::store::ContinueToken,
    http,
    semantics::{apply, cel, codec},
};

pub fn path(text: &str) {
    http::fuzz::path(text);
}

pub fn accept(text: &str) {
    http::fuzz::accept(text);
}

pub fn selectors(text: &str) {
    fn prints_back<S: FromStr<Err: Debug> + ToString + PartialEq + Debug>(text: &str) {
        if let Ok(selector) = text.parse::<S>() {
            assert_eq!(selector.to_string().parse::<S>().unwrap(), selector);
        }
    }
    prints_back::<LabelSelector>(text);
    prints_back::<FieldSelector>(text);
}

pub fn query(text: &str) {
    if let Err(refusal) = crate::api::query::fuzz::answer(text) {
        assert_eq!(refusal.code(), 400);
    }
}

pub fn continue_token(text: &str) {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
    for token in [text, &BASE64_URL_SAFE_NO_PAD.encode(text)]
        .into_iter()
        .flat_map(ContinueToken::decode)
    {
        assert_eq!(ContinueToken::decode(&token.encode()).unwrap(), token);
    }
}

pub fn field_set(text: &str) {
    if let Ok(parsed) = codec::json::parse(text.as_bytes()) {
        apply::fuzz(&parsed.value);
    }
}

pub fn yaml(text: &str) {
    if let Ok(parsed) = codec::yaml::parse(text.as_bytes(), crate::base::object_size::DEFAULT) {
        let written = codec::yaml::to_string(&parsed.value);
        assert_eq!(
            codec::yaml::parse(written.as_bytes(), crate::base::object_size::DEFAULT)
                .unwrap()
                .value,
            parsed.value,
            "{written}"
        );
    }
}

pub fn cel(text: &str) {
    let object =
        json!({"s": "héllo", "n": 3, "d": 1.5, "l": [1, 2, 3], "m": {"a": "b"}, "none": null});
    if let Ok(program) = cel::Program::compile(text, &["self"]) {
        let mut env = cel::Env::new(100_000);
        env.bind("self", &object, None);
        let _ = env.bool(&program);
    }
}
