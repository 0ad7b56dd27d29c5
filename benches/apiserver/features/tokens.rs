//! Making a Token and using one, among the Tokens of other users.

use serde_json::{Value, json};

use super::sizes::{Plane, Sizes};
use crate::{
    cost::compare,
    cpu::{self, Spent},
    load::{Until, Work},
    order,
    rounds::Row,
    size,
    support::binary,
    target::{Target, sqlite},
};

const TOKENS: &str = "/apis/delegate.example.com/v1/tokens";
/// Enough that none reaches the limit for one user.
const USERS: usize = 20;

pub(super) fn rows() -> Vec<Row> {
    let tokens = Sizes::usually(500);
    let mut targets = tokens.serve(start);
    let name = format!("Tokens: a create among {tokens}");
    let create = Row::measure(name, &targets, |target| {
        cpu::per_operation(|| create_some(target))
    });

    for target in &mut targets {
        let made = target.client.post(TOKENS, &token()).ok();
        let value = made["status"]["value"].as_str().unwrap();
        target.client = target.client.anonymous().with_token(value);
    }
    let name = format!("Tokens: a get by the bearer of one among {tokens}");
    vec![
        create,
        compare(&name, &targets, &Work::Get(order::first()), 16),
    ]
}

fn start(plane: &Plane, tokens: u64) -> Target {
    let rules =
        json!([{"apiGroups": ["delegate.example.com"], "resources": ["tokens"], "verbs": ["*"]}]);
    plane.grant("alice", None, rules.clone());
    let crd = order::crd_flag(&order::crd());
    let server = plane.serve(binary(), &["--store", &sqlite(), &crd, "--tokens"]);
    let users: Vec<_> = (0..USERS)
        .map(|n| {
            let user = format!("user-{n}");
            plane.grant(&user, None, rules.clone());
            server.admin.with_header("impersonate-user", &user)
        })
        .collect();
    Work::Post(TOKENS, token()).spread(&users, USERS, Until::Count(tokens));
    Target::new(plane, Some(server), None)
}

/// Deletes them again, off the clock, so that the number of Tokens stays as it is.
fn create_some(target: &Target) -> Spent {
    let count = size::count(50);
    let spent = target.spent_on(&Work::Post(TOKENS, token()), 16, Until::Count(count));
    let deleted = target.client.delete(TOKENS).ok();
    assert_eq!(deleted["items"].as_array().unwrap().len() as u64, count);
    spent
}

fn token() -> Value {
    json!({"apiVersion": "delegate.example.com/v1", "kind": "Token", "metadata": {"generateName": "token-"}, "spec": {}})
}
