//! Every certificate, URL, retry and spelling that kube-apiserver accepts of a webhook.

use std::{
    collections::HashSet,
    fs,
    io::{self, BufReader, Write},
    net::TcpStream,
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use parking_lot::Mutex;
use rustls::version::{TLS12, TLS13};
use serde_json::{Value, json};

use super::{
    raw_webhook::{Call, listen, read_head, response, serve},
    side_by_side::{SideBySide, called, having, note},
    webhook_server::WebhookServer,
};
use crate::support::{Client, Scratch, binary, check_each, free_port, scratch, unique};

const JSON: &str = "Content-Type: application/json\r\n";

/// A review that sets `spec.seen` to what was asked for.
fn review(call: &Call) -> Value {
    let patch = json!([{"op": "add", "path": "/spec/seen", "value": call.target}]).to_string();
    let response = json!({
        "uid": call.review["request"]["uid"], "allowed": true,
        "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch),
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

fn plain(call: &Call) -> Vec<u8> {
    response(200, JSON, review(call).to_string())
}

/// A webhook that is ignored if it fails, for the objects that have the label `name`.
fn lenient(both: &SideBySide, name: &str, url: &str, bundle: &str) -> Value {
    let config = json!({"url": url, "caBundle": BASE64_STANDARD.encode(bundle)});
    both.webhook(
        name,
        json!({"clientConfig": config, "failurePolicy": "Ignore", "objectSelector": having(name)}),
    )
}

/// Makes certificates as people do.
struct OpenSsl(Scratch);

impl OpenSsl {
    fn run(&self, arguments: &str) {
        let mut command = Command::new("openssl");
        let output = command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "openssl {arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    /// Makes `name.crt` and `name.key`. `signing` has the flags of `openssl x509`, and `extensions` are joined by spaces.
    fn make(&self, name: &str, key: &str, issuer: &str, signing: &str, extensions: &str) {
        let key = if key.starts_with("P-") {
            format!("ec -pkeyopt ec_paramgen_curve:{key}")
        } else {
            key.into()
        };
        self.run(&format!(
            "req -new -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr"
        ));
        let signer = if issuer == name {
            format!("-key {name}.key")
        } else {
            format!("-CA {issuer}.crt -CAkey {issuer}.key")
        };
        self.0.write("extensions", extensions.replace(' ', "\n"));
        let extensions = if extensions.is_empty() {
            ""
        } else {
            "-extfile extensions"
        };
        self.run(&format!(
            "x509 -req -in {name}.csr -out {name}.crt {signer} {signing} {extensions}"
        ));
    }

    /// The files of these names, one after the other.
    fn read(&self, names: &str, suffix: &str) -> String {
        names
            .split(' ')
            .map(|name| fs::read_to_string(self.0.join(&format!("{name}.{suffix}"))).unwrap())
            .collect()
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn certificates_are_judged_as_kube_apiserver_judges_them() {
    let both = SideBySide::start();
    let openssl = OpenSsl(scratch());
    let ca = "basicConstraints=critical,CA:TRUE";
    let here = "subjectAltName=IP:127.0.0.1";
    for (name, key, issuer, signing, extensions) in [
        ("ca", "rsa:2048", "ca", "", ca),
        ("own", "rsa:2048", "own", "", &format!("{ca} {here}")),
        ("own-plain", "P-384", "own-plain", "-sha1", here),
        ("as-ca", "P-256", "ca", "", &format!("{ca} {here}")),
        (
            "pss",
            "ed25519",
            "ca",
            "-sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest",
            here,
        ),
        ("middle", "P-521", "ca", "", ca),
        ("below", "P-521", "middle", "-sha512", here),
        ("v1-ca", "rsa:1024", "v1-ca", "", ""),
        ("from-v1", "P-256", "v1-ca", "", here),
        (
            "any-use",
            "P-256",
            "ca",
            "",
            &format!("{here} extendedKeyUsage=anyExtendedKeyUsage keyUsage=keyEncipherment"),
        ),
        (
            "local-ca",
            "P-256",
            "ca",
            "",
            &format!("{ca} nameConstraints=critical,permitted;IP:127.0.0.0/255.0.0.0"),
        ),
        ("sha1", "P-256", "ca", "-sha1", here),
        ("nameless", "P-256", "ca", "", "basicConstraints=CA:FALSE"),
        (
            "client",
            "P-256",
            "ca",
            "",
            &format!("{here} extendedKeyUsage=clientAuth"),
        ),
        (
            "critical",
            "P-256",
            "ca",
            "",
            &format!("{here} 1.2.3.4=critical,DER:0500"),
        ),
        (
            "expired",
            "P-256",
            "expired",
            "-days -1",
            &format!("{ca} {here}"),
        ),
        ("from-expired", "P-256", "expired", "", here),
        ("from-leaf", "P-256", "nameless", "", here),
        ("local", "P-256", "local-ca", "", here),
        (
            "far",
            "P-256",
            "local-ca",
            "",
            &format!("{here},IP:192.0.2.1"),
        ),
    ] {
        openssl.make(name, key, issuer, signing, extensions);
    }
    // The chain that is served, the caBundle, and whether the webhook is called.
    let cases = [
        ("own", "own", true),
        ("own-plain", "ca own-plain", true),
        ("as-ca", "ca", true),
        ("as-ca", "as-ca", true),
        ("pss", "ca", true),
        ("below ca own middle", "ca", true),
        ("below", "middle", true),
        ("from-v1", "v1-ca", true),
        ("any-use", "ca", true),
        ("local local-ca", "ca", true),
        ("own", "ca", false),
        ("below", "ca", false),
        ("sha1", "ca", false),
        ("nameless", "ca", false),
        ("client", "ca", false),
        ("critical", "ca", false),
        ("expired", "expired", false),
        ("from-expired", "expired", false),
        ("from-leaf nameless", "ca", false),
        ("far local-ca", "ca", false),
    ];
    let mut hooks = Vec::new();
    for (index, (chain, bundle, _)) in cases.iter().enumerate() {
        let key = openssl.read(chain.split(' ').next().unwrap(), "key");
        let damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let bundle = format!(
            "# trusted\n{damaged}{key}{}",
            openssl.read(bundle, "crt").replace('\n', "\r\n")
        );
        for (name, version) in [("old", &TLS12), ("new", &TLS13)] {
            let port = listen(&openssl.read(chain, "crt"), &key, version, plain);
            hooks.push(lenient(
                &both,
                &format!("{name}-{index}"),
                &format!("https://127.0.0.1:{port}"),
                &bundle,
            ));
        }
    }
    both.configure("mutating", &unique("hooks"), &hooks);
    both.settle();

    check_each(
        cases.into_iter().enumerate(),
        |(index, (chain, bundle, is_called))| {
            for name in ["old", "new"] {
                let created = both.try_create(
                    &[&format!("{name}-{index}")],
                    json!({"case": [chain, bundle]}),
                );
                assert_eq!(
                    created["body"]["spec"]["seen"].is_string(),
                    is_called,
                    "{chain} under {bundle}"
                );
            }
        },
    );
}

/// Answers in the way that `spec.how` names. `is_repeat` says whether this review has come before.
fn spelled(call: &Call, is_repeat: bool) -> Vec<u8> {
    let mut review = review(call);
    let text = review.to_string();
    let patch = review["response"]["patch"].as_str().unwrap().to_owned();
    let mut with = |field: &str, value: Value| {
        review["response"][field] = value;
        response(200, JSON, review.to_string())
    };
    let how = call.review["request"]["object"]["spec"]["how"]
        .as_str()
        .unwrap_or_default();
    let (how, code) = how
        .split_once(' ')
        .map_or((how, 0), |(how, code)| (how, code.parse().unwrap()));
    match how {
        "bytes" => with("patch", BASE64_STANDARD.decode(patch).unwrap().into()),
        "wrapped" => with(
            "patch",
            format!("{}\r\n{}\n", &patch[..10], &patch[10..]).into(),
        ),
        "null-warning" => with("warnings", json!([null, "", "one"])),
        "status" => with(
            "status",
            json!({"metadata": {}, "code": 200, "details": null}),
        ),
        "other-case" => with("Allowed", false.into()),
        "annotated" => with("auditAnnotations", json!({"a": "b", "c": null})),
        "repeated" => response(
            200,
            JSON,
            text.replace(r#""allowed":"#, r#""allowed":false,"allowed":"#),
        ),
        "yaml" => response(200, JSON, serde_saphyr::to_string(&review).unwrap()),
        "bom" => response(200, JSON, format!("\u{feff}{text}")),
        "html" => response(
            200,
            "Content-Type: text/html; charset=utf-8\r\n",
            format!("\n {text}\n"),
        ),
        "untyped" => response(200, "", text),
        "folded" => response(200, "X-Long: a\r\n b\r\n", text),
        "code" => response(code, JSON, text),
        "until-closed" => format!("HTTP/1.0 200 OK\r\n\r\n{text}").into(),
        "continue" => [b"HTTP/1.1 100 Continue\r\n\r\n", &*plain(call)].concat(),
        "gzip" => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(text.as_bytes()).unwrap();
            response(200, "Content-Encoding: gzip\r\n", encoder.finish().unwrap())
        }
        "retry" if !is_repeat => response(code, "Retry-After: 0\r\n", ""),
        "fail-once" if !is_repeat => response(code, "", ""),
        "redirect" if !is_repeat => response(code, "Location: moved/?to=here\r\n", ""),
        "retry-forever" => response(429, "Retry-After: 0\r\n", ""),
        "redirect-forever" => response(307, "Location: /\r\n", ""),
        "cut-short" => format!("HTTP/1.0 200 OK\r\n\r\n{}", &text[..text.len() - 1]).into(),
        "not-base64" => with("patch", "[]".into()),
        "code-as-text" => with("status", json!({"code": "200"})),
        "empty" => response(200, JSON, ""),
        _ => plain(call),
    }
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn urls_retries_and_spellings_are_those_of_kube_apiserver() {
    let both = SideBySide::start();
    let (serving, ca) = (&both.plane.serving, &both.plane.serving_ca.cert);
    let reviewed = Mutex::new(HashSet::new());
    let port = listen(&serving.cert, &serving.key, &TLS13, move |call| {
        let is_repeat = !reviewed
            .lock()
            .insert(call.review["request"]["uid"].to_string());
        spelled(call, is_repeat)
    });
    let paths = [
        ("", "/"),
        ("/a/", "/a"),
        ("//a/./b/../c?", "/a/c"),
        ("/a b%2Fé!~#", "/a%20b/%C3%A9%21~"),
    ];
    let url = |path| format!("HTTPS://LocalHost:{port}{path}");
    let mut hooks = vec![lenient(&both, "spelled", &url(""), ca)];
    for (index, (path, _)) in paths.iter().enumerate() {
        hooks.push(lenient(&both, &format!("path-{index}"), &url(path), ca));
    }
    let http2 = WebhookServer::start_with_http2(serving);
    hooks.push(lenient(
        &both,
        "http2",
        &format!("https://127.0.0.1:{}/http2", http2.port),
        ca,
    ));
    both.configure("mutating", &unique("hooks"), &hooks);
    both.settle();

    check_each(paths.iter().enumerate(), |(index, (_, cleaned))| {
        let created = both.try_create(&[&format!("path-{index}")], json!({}));
        assert_eq!(
            created["body"]["spec"]["seen"],
            format!("{cleaned}?timeout=10s")
        );
    });
    let accepted = "bytes, wrapped, null-warning, status, other-case, annotated, repeated, yaml, bom, html, untyped, \
                    folded, code 201, code 206, until-closed, continue, gzip, retry 429, retry 503, redirect 307, \
                    redirect 308";
    let refused = "code 207, code 403, retry 400, fail-once 503, redirect 302, retry-forever, redirect-forever, \
                   cut-short, not-base64, code-as-text, empty";
    for (ways, is_applied) in [(accepted, true), (refused, false)] {
        for how in ways.split(", ") {
            let created = both.try_create(&["spelled"], json!({"how": how}));
            assert_eq!(
                created["body"]["spec"]["seen"].is_string(),
                is_applied,
                "{how}"
            );
        }
    }
    assert_eq!(
        both.try_create(&["http2"], json!({"http2": {"allowed": false}}))["code"],
        400
    );
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn a_url_is_reached_through_the_proxy() {
    let mut both = SideBySide::start();
    let pair = both.plane.serving_ca.serving(&["webhook.invalid"]);
    let hook_port = listen(&pair.cert, &pair.key, &TLS13, plain);
    let proxy_port = serve(move |mut client| {
        let head = read_head(&mut BufReader::new(&client))?;
        assert_eq!(head[0], "CONNECT webhook.invalid:443 HTTP/1.1");
        assert!(
            head.iter()
                .any(|line| line.ends_with(&BASE64_STANDARD.encode("me:p@ss")))
        );
        let mut hook = TcpStream::connect(("127.0.0.1", hook_port))?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from, mut to) = (client.try_clone()?, hook.try_clone()?);
        std::thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut hook, &mut client).map(drop)
    });
    let far = lenient(
        &both,
        "far",
        "https://webhook.invalid/far",
        &both.plane.serving_ca.cert,
    );
    both.configure(
        "mutating",
        &unique("hooks"),
        &[far, both.webhook("near", json!({}))],
    );
    let port = free_port();
    let mut command = both
        .plane
        .serve_command(binary(), port, &["--store=memory", &both.crd_flag]);
    command.env(
        "HTTPS_PROXY",
        format!("http://me:p%40ss@127.0.0.1:{proxy_port}"),
    );
    command.env_remove("NO_PROXY").env_remove("no_proxy");
    both.server = both.plane.start_server(command, port);

    let created = both.send(1, "admin", "POST", "v1/notes", &note(&["far"], json!({})));
    assert_eq!(created["body"]["spec"]["seen"], "/far?timeout=10s");
    assert_eq!(called(&created), ["near"], "loopback is exempt");
}

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn calls_are_counted_as_kube_apiserver_counts_them() {
    let both = SideBySide::start();
    let name = unique("counted");
    let hook = |failure_policy: &str| json!({"failurePolicy": failure_policy, "objectSelector": having(&name)});
    both.configure("mutating", &name, &[both.webhook(&name, hook("Ignore"))]);
    both.configure("validating", &name, &[both.webhook(&name, hook("Fail"))]);
    both.settle();

    let denial = json!({"allowed": false, "status": {"code": 403}});
    for orders in [
        json!({}),
        denial,
        json!({"http": 500}),
        json!({"uid": "other"}),
    ] {
        both.try_create(&[&name], json!({&name: orders}));
    }
    let ours = series(&both.server.admin, &name);
    assert_eq!(ours, series(&both.plane.admin, &name));
    assert!(
        ours.iter()
            .any(|series| series.starts_with("apiserver_admission_webhook_fail_open_count"))
    );
}

/// The counts for one webhook, each with its labels in order.
fn series(client: &Client, webhook: &str) -> Vec<String> {
    let text = client.get("/metrics").text();
    let lines = text
        .lines()
        .filter(|line| line.contains(&format!("\"{webhook}.")) && !line.contains("duration"));
    let mut all: Vec<_> = lines
        .map(|line| {
            let mut parts: Vec<_> = line.split(['{', ',', '}']).collect();
            parts[1..].sort_unstable();
            parts.join(" ")
        })
        .collect();
    all.sort();
    all
}
