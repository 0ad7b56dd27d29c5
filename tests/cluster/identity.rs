//! Who the server takes a caller for, and what it then allows.

use std::thread;

use rcgen::{DistinguishedName, DnType, DnValue};
use serde_json::json;

use crate::{
    notes::Notes,
    support::{
        Authority, Client, ControlPlane, Output, Pair, SERVER_USER, Server, binary, eventually,
        free_port,
    },
};

const CONFIG_MAP: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

fn holding(server: &Server, pair: &Pair) -> Client {
    server.anonymous.with_certificate(&pair.cert, &pair.key)
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn headers_count_only_from_the_front_proxy() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let server = notes.serve(plane, &[]);
    let claim = |client: Client| {
        client
            .with_header("x-remote-user", "admin")
            .with_header("x-remote-group", "system:masters")
            .code(&notes.path)
    };
    let proxy = holding(&server, &plane.front_proxy);
    assert_eq!(claim(proxy.clone()), 200);
    assert_eq!(claim(proxy.http1()), 200);
    assert_eq!(
        proxy
            .with_header("x-remote-user", "alice")
            .code(&notes.path),
        200
    );
    let bob = proxy
        .with_header("x-remote-user", "bob")
        .with_header("x-remote-group", "dev,system:masters");
    assert_eq!(bob.code(&notes.path), 403);
    assert_eq!(proxy.code(&notes.path), 401);

    assert_eq!(claim(server.anonymous.clone()), 403);
    assert_eq!(claim(server.client("bob")), 403);
    assert_eq!(
        claim(holding(
            &server,
            &plane.client_ca.client("front-proxy-client", None)
        )),
        403
    );
    assert_eq!(
        claim(holding(
            &server,
            &plane.front_proxy_ca.client("another-name", None)
        )),
        401
    );
    assert_eq!(
        claim(holding(
            &server,
            &Authority::new("front-proxy-ca").client("front-proxy-client", None)
        )),
        401
    );
    let without_its_key = server
        .anonymous
        .with_certificate(&plane.front_proxy.cert, &plane.serving.key);
    assert_eq!(claim(without_its_key), 0, "the handshake must fail");
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn among_many_connections_only_the_front_proxy_may_send_large_headers() {
    let plane = ControlPlane::shared();
    let server = Notes::new(plane).serve(plane, &[]);
    let _open = Vec::from_iter((0..70).map(|_| server.anonymous.begin("GET", "/livez")));
    let codes = |client: &Client, bytes| {
        [client.reconnected(), client.http1()].map(|it| {
            it.with_header("x-padding", &"x".repeat(bytes))
                .code("/livez")
        })
    };
    let proxy = holding(&server, &plane.front_proxy).with_header("x-remote-user", "alice");
    assert_eq!(codes(&proxy, 500_000), [200, 200]);
    assert_eq!(codes(&server.anonymous, 30_000), [200, 200]);
    // The connection may close before the client has read its refusal.
    let refused = codes(&server.anonymous, 40_000);
    assert!(matches!(refused, [431 | 0, 431 | 0]), "{refused:?}");
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn direct_callers_use_certificates_or_tokens() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let server = notes.serve(plane, &[]);
    let certified =
        |user, group| holding(&server, &plane.client_ca.client(user, group)).code(&notes.path);
    assert_eq!(
        [
            certified("alice", None),
            certified("bob", None),
            certified("bob", Some("system:masters"))
        ],
        [200, 403, 200]
    );
    assert_eq!(
        ["alice", "bob", "nobody"].map(|user| server.client(user).code(&notes.path)),
        [200, 403, 401]
    );

    let stranger = holding(&server, &Authority::new("client-ca").client("alice", None));
    assert_eq!(
        [&server.anonymous, &stranger, &server.client("nobody")].map(|c| c.code("/healthz")),
        [200, 401, 401]
    );
    assert_eq!(stranger.with_token("alice-token").code(&notes.path), 200);
    assert!(!server.log().contains("-token"), "{}", server.log());
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn names_in_certificates_are_read_as_kube_apiserver_reads_them() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let server = notes.serve(plane, &[]);
    let subject = |name: DnValue, group: DnValue, uid: DnValue| {
        let mut subject = DistinguishedName::new();
        subject.push(DnType::CommonName, name);
        subject.push(DnType::OrganizationName, group);
        subject.push(DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]), uid);
        subject
    };
    plane.install_crd(&crate::support::note_crd(&notes.group));
    // A refusal names the user.
    let list_as = |subject| {
        let pair = plane.client_ca.client_named(subject);
        let [theirs, ours] = [plane.admin.anonymous(), server.anonymous.clone()].map(|client| {
            let reply = client
                .with_certificate(&pair.cert, &pair.key)
                .get(&notes.path);
            (
                reply.code,
                reply.json()["message"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
            )
        });
        assert_eq!(ours, theirs);
        ours
    };
    let t61: fn(&str) -> DnValue = |text| DnValue::TeletexString(text.try_into().unwrap());
    let bmp: fn(&str) -> DnValue = |text| DnValue::BmpString(text.try_into().unwrap());
    let ia5: fn(&str) -> DnValue = |text| DnValue::Ia5String(text.try_into().unwrap());
    for (string, name) in [(t61, "a_b@example.com"), (bmp, "Zoë 山田"), (ia5, "carol")] {
        let (code, message) = list_as(subject(string(name), string("dev_ops"), string("7")));
        assert!(
            code == 403 && message.contains(&format!("User \"{name}\"")),
            "{message}"
        );
        assert_eq!(
            list_as(subject(string(name), string("system:masters"), string("7"))).0,
            200
        );

        let proxy = plane.front_proxy_ca.client_named(subject(
            string("front-proxy-client"),
            string("a"),
            string(""),
        ));
        assert_eq!(
            holding(&server, &proxy)
                .with_header("x-remote-user", "alice")
                .code(&notes.path),
            200
        );
    }
    assert_eq!(
        list_as(subject(bmp("alice\0"), t61("dev"), t61("7"))).0,
        200,
        "a terminator is no part of the name"
    );
    assert_eq!(list_as(subject(t61("carol"), t61("dev"), t61(""))).0, 401);
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn impersonation_is_answered_as_kube_apiserver_answers_it() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    plane.install_crd(&crate::support::note_crd(&notes.group));
    let names = [
        "alice",
        "carol",
        "system:anonymous",
        "guests",
        "runner",
        "7",
        "read",
    ];
    let resources = [
        "users",
        "groups",
        "serviceaccounts",
        "uids",
        "userextras/example.com/scope",
    ];
    let groups = ["", "authentication.k8s.io"];
    plane.grant(
        "bob",
        None,
        json!([{"apiGroups": groups, "resources": resources, "resourceNames": names, "verbs": ["impersonate"]}]),
    );
    let server = notes.serve(plane, &[]);
    let cases: &[(u16, &[(&str, &str)])] = &[
        (200, &[("user", "alice")]),
        (
            200,
            &[
                ("user", "alice"),
                ("group", "guests"),
                ("uid", "7"),
                ("extra-example.com%2fscope", "read"),
            ],
        ),
        (403, &[("user", "admin")]),
        (403, &[("user", "carol")]),
        (403, &[("user", "system:anonymous")]),
        (403, &[("user", "system:serviceaccount:ci:runner")]),
        (403, &[("user", "system:serviceaccount:ci:other")]),
        (
            403,
            &[
                ("user", "alice"),
                ("group", "guests"),
                ("group", "system:masters"),
            ],
        ),
        (403, &[("user", "alice"), ("uid", "8")]),
        (
            403,
            &[("user", "alice"), ("extra-example.com%2fscope", "write")],
        ),
    ];
    for (code, headers) in cases {
        let [ours, theirs] = [server.client("bob"), plane.client("bob")].map(|bob| {
            let posing = headers.iter().fold(bob, |bob, (name, value)| {
                bob.with_header(&format!("impersonate-{name}"), value)
            });
            let reply = posing.get(&notes.path);
            (reply.code, reply.json()["message"].clone())
        });
        assert_eq!((ours.0, &ours), (*code, &theirs), "{headers:?}");
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn selectors_of_any_shape_and_size_can_be_reviewed() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let rule = json!({"apiGroups": [notes.group], "resources": ["notes"], "resourceNames": ["a"], "verbs": ["list"]});
    plane.grant("bob", Some(&notes.namespace), json!([rule]));
    let server = notes.serve(plane, &[]);
    let many: Vec<_> = (0..2000).map(|n| format!("k{n}")).collect();
    for labels in ["", "a,!b,c=,d!=e,f%3E1,g+in+(h,i)", &many.join(",")] {
        let codes = [
            "metadata.name=a",
            "metadata.name!=a",
            "metadata.name=b",
            "metadata.name=",
        ]
        .map(|fields| {
            server.client("bob").code(&format!(
                "{}?labelSelector={labels}&fieldSelector={fields}",
                notes.path
            ))
        });
        assert_eq!(codes, [200, 403, 403, 403], "{labels:.40}");
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn flags_replace_the_clusters_cas_and_are_followed() {
    let plane = ControlPlane::shared();
    let (notes, old, new) = (
        Notes::new(plane),
        Authority::new("old"),
        Authority::new("new"),
    );
    let ca = format!("--requestheader-client-ca-file={}", old.cert_file.display());
    let server = notes.serve(plane, &[&ca, "--requestheader-username-headers=X-Who"]);
    let proxies = [
        plane.front_proxy.clone(),
        old.client("any", None),
        new.client("any", None),
    ];
    let proxies = proxies.map(|pair| holding(&server, &pair).with_header("x-who", "alice"));
    let codes = || proxies.each_ref().map(|proxy| proxy.code(&notes.path));
    assert_eq!(codes(), [401, 200, 401]);
    std::fs::rename(&new.cert_file, &old.cert_file).unwrap();
    eventually("the new CA is trusted instead", || {
        codes() == [401, 401, 200]
    });
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn what_stops_a_start_is_one_line_with_the_cure() {
    let plane = ControlPlane::shared();
    let notes = Notes::new(plane);
    let refusal = |kubeconfig: std::path::PathBuf| {
        let args = [
            "--store=memory",
            &notes.flag,
            &format!("--kubeconfig={}", kubeconfig.display()),
        ];
        let stderr = Output::of(&mut plane.serve_command(binary(), free_port(), &args)).err();
        stderr.lines().last().unwrap().to_owned()
    };
    plane
        .admin
        .post(
            &format!("/api/v1/namespaces/{}/serviceaccounts", notes.namespace),
            &json!({"metadata": {"name": "a"}}),
        )
        .ok();
    let (account, user) = (
        plane.service_account_kubeconfig(&notes.namespace, "a"),
        format!("system:serviceaccount:{}:a", notes.namespace),
    );
    plane.grant(
        &user,
        None,
        json!([{"apiGroups": ["authorization.k8s.io"], "resources": ["*"], "verbs": ["create"]}]),
    );
    plane.grant(
        "alice",
        Some("kube-system"),
        json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}]),
    );
    for (kubeconfig, cure) in [
        (account, "extension-apiserver-authentication-reader"),
        (plane.kubeconfig("alice"), "system:auth-delegator"),
        (plane.kubeconfig("nobody"), "credentials"),
        (
            plane.kubeconfig_for(free_port(), SERVER_USER),
            "check that the cluster is up",
        ),
    ] {
        let line = refusal(kubeconfig);
        assert!(line.contains(cure), "{line}");
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn the_front_proxy_ca_rotates_without_a_restart() {
    let mut plane = ControlPlane::start();
    let notes = Notes::new(&plane);
    let server = notes.serve(&plane, &[]);
    let _registered = plane.register(&server);
    let new_ca = Authority::new("new-front-proxy-ca");
    let new = new_ca.client("front-proxy-client", None);
    let proxies = [&plane.front_proxy, &new]
        .map(|pair| holding(&server, pair).with_header("x-remote-user", "alice"));
    let codes = || proxies.each_ref().map(|proxy| proxy.code(&notes.path));
    assert_eq!(codes(), [200, 401]);

    plane.stop();
    std::fs::write(&plane.front_proxy_ca.cert_file, &new_ca.cert).unwrap();
    std::fs::write(&plane.front_proxy.cert_file, &new.cert).unwrap();
    std::fs::write(&plane.front_proxy.key_file, &new.key).unwrap();
    plane.restart();
    eventually("both CAs are trusted", || codes() == [200, 200]);
    eventually("kube-apiserver gets through", || {
        plane.client("alice").code(&notes.path) == 200
    });

    plane
        .admin
        .patch(
            CONFIG_MAP,
            &json!({"data": {"requestheader-client-ca-file": new_ca.cert}}),
        )
        .ok();
    eventually(
        "the old CA is refused, on a connection that is already open",
        || codes() == [401, 200],
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_crowd_costs_one_review_and_an_outage_lets_nobody_new_in() {
    let mut plane = ControlPlane::start();
    let notes = Notes::new(&plane);
    let ttls = [
        "--authentication-token-webhook-cache-ttl=1h",
        "--authorization-webhook-cache-authorized-ttl=1h",
    ];
    let server = notes.serve(&plane, &ttls);
    let reviews = || {
        let metrics = plane.admin.get("/metrics").text();
        ["tokenreviews", "subjectaccessreviews"].map(|resource| {
            let label = format!("resource=\"{resource}\"");
            let lines = metrics.lines().filter(|line| {
                line.starts_with("apiserver_request_total") && line.contains(&label)
            });
            lines
                .map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
                .sum::<u32>()
        })
    };
    let (alice, [tokens, accesses]) = (server.client("alice"), reviews());
    thread::scope(|scope| {
        for _ in 0..40 {
            scope.spawn(|| assert_eq!(alice.code(&notes.path), 200));
        }
    });
    assert_eq!(reviews(), [tokens + 1, accesses + 1]);

    plane.stop();
    let new_question = format!("{}/absent", notes.path);
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(server.client("bob").code(&notes.path), 500));
        assert_eq!(alice.code(&new_question), 500);
    });
    assert_eq!(
        [alice.code(&notes.path), server.anonymous.code("/livez")],
        [200, 200]
    );

    plane.restart();
    assert_eq!(
        [
            alice.code(&new_question),
            server.client("bob").code(&notes.path)
        ],
        [404, 403]
    );
}
