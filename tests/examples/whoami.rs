//! `examples/whoami.rs`.

use serde_json::json;

use crate::{
    installed::{PLANE, refused},
    support::example,
};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_right_to_create_is_enough_for_kubectl() {
    let server = PLANE.serve(example("whoami"), &[]);
    let _registered = PLANE.register(&server);
    PLANE.wait_for_openapi("whoami.example.com/v1");
    PLANE.grant(
        "alice",
        None,
        json!([{"apiGroups": ["whoami.example.com"], "resources": ["whoamis"], "verbs": ["create"]}]),
    );
    let (alice, create) = (PLANE.kubectl("alice"), ["create", "-f-", "-ojson"]);

    let mut review = json!({"apiVersion": "whoami.example.com/v1", "kind": "WhoAmI", "spec": {}});
    let status = &alice.run_with(&create, &review).json()["status"];
    assert_eq!(
        (&status["username"], &status["groups"]),
        (&json!("alice"), &json!(["dev", "system:authenticated"]))
    );
    refused(
        PLANE.kubectl("bob").run_with(&create, &review),
        &["Forbidden"],
    );
    review["spec"]["typo"] = true.into();
    refused(alice.run_with(&create, &review), &["unknown field", "typo"]);

    let resources = &alice
        .run(&["get", "--raw=/apis/whoami.example.com/v1"])
        .json()["resources"];
    assert_eq!(
        (resources.as_array().unwrap().len(), &resources[0]["verbs"]),
        (1, &json!(["create"]))
    );
    let table = alice
        .run(&[
            "api-resources",
            "--api-group=whoami.example.com",
            "-owide",
            "--no-headers",
        ])
        .stdout;
    assert_eq!(
        table.split_whitespace().collect::<Vec<_>>(),
        [
            "whoamis",
            "whoami.example.com/v1",
            "false",
            "WhoAmI",
            "create"
        ]
    );
    refused(
        PLANE.kubectl("admin").run(&["get", "whoamis"]),
        &["MethodNotAllowed"],
    );
}
