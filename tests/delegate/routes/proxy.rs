use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use kube_delegate::{
    User,
    route::{Proxy, Request, Response, Route},
};

use super::{Alive, at, notes, serve, websockets};
use crate::{
    fixtures::Running,
    support::{Client, PATIENCE, free_port},
};

fn through(proxy: Proxy) -> Running {
    serve(notes().subresource(
        Route::any("proxy").with_trailing_path(),
        move |_, _, it: Request| proxy.forward(it),
    ))
}

/// A target that shows exactly what it is sent, and answers whatever it is told to.
struct Wire(TcpListener);

impl Wire {
    fn start() -> (Self, Proxy) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::new(&format!("http://{}/base", listener.local_addr().unwrap())).unwrap();
        (Self(listener), proxy)
    }

    /// The lines of the next request's head, with its headers sorted and without Host.
    fn answer(&self, response: &str) -> (Vec<String>, TcpStream) {
        let mut connection = self.0.accept().unwrap().0;
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        let lines = BufReader::new(&connection)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty());
        let mut head: Vec<_> = lines
            .filter(|line| !line.starts_with("host: 127.0.0.1:"))
            .collect();
        head[1..].sort();
        connection.write_all(response.as_bytes()).unwrap();
        (head, connection)
    }
}

const NO_CONTENT: &str = "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";
const SWITCHING: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n";

fn upgrading(client: &Client, protocol: &str) -> Client {
    client
        .with_header("connection", "Upgrade")
        .with_header("upgrade", protocol)
}

fn read_text(stream: &mut impl Read, until: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(until) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        text.push(byte[0].into());
    }
    text
}

#[test]
fn the_target_sees_nothing_of_who_the_caller_is() {
    let (wire, proxy) = Wire::start();
    let running = through(
        proxy
            .under("a b")
            .with_header("x-key", "ours")
            .pass_header("x-wanted")
            .pass_header("authorization"),
    );
    let mut caller = running
        .admin
        .with_header("accept", "text/html")
        .with_header("x-wanted", "yes");
    for name in [
        "impersonate-user",
        "x-remote-user",
        "x-front-user",
        "cookie",
        "x-key",
        "sec-websocket-protocol",
    ] {
        caller = caller.with_header(name, "secret");
    }
    let _pending = caller.begin("GET", &at("proxy/x%3Fy/?b=%2F&a=1"));
    let expected = [
        "GET /base/a%20b/x%3Fy/?b=%2F&a=1 HTTP/1.1",
        "accept: text/html",
        "x-key: ours",
        "x-wanted: yes",
    ];
    assert_eq!(wire.answer(NO_CONTENT).0, expected);

    let token = running.server.kubeconfig(User::new("browser")).unwrap();
    let token =
        serde_json::from_str::<serde_json::Value>(&token).unwrap()["users"][0]["user"]["token"]
            .take();
    let offer = format!(
        "chat, base64url.bearer.authorization.k8s.io.{}",
        BASE64_URL_SAFE_NO_PAD.encode(token.as_str().unwrap())
    );
    let browser = upgrading(&running.admin.anonymous(), "websocket")
        .with_header("sec-websocket-protocol", &offer);
    let _pending = browser.begin("GET", &at("proxy"));
    let expected = [
        "GET /base/a%20b HTTP/1.1",
        "connection: Upgrade",
        "sec-websocket-protocol: chat",
        "upgrade: websocket",
        "x-key: ours",
    ];
    assert_eq!(wire.answer(NO_CONTENT).0, expected);
}

#[test]
fn no_path_climbs_out_of_the_target() {
    let (wire, proxy) = Wire::start();
    let running = through(proxy.clone());
    for path in [
        "..",
        "a/../../b",
        "%2e%2e/b",
        "..%2fb",
        "%252e%252e/b",
        "..%5cb",
        "..;/b",
    ] {
        assert_eq!(
            running.admin.code(&at(&format!("proxy/{path}"))),
            400,
            "{path}"
        );
    }
    assert_eq!(through(proxy.under("../b")).admin.code(&at("proxy")), 400);
    // After this upgrade the caller could ask for any path.
    let _pending = upgrading(&running.admin, "h2c").begin("GET", &at("proxy/first"));
    assert_eq!(wire.answer(NO_CONTENT).0, ["GET /base/first HTTP/1.1"]);
}

#[test]
fn only_an_upgrade_that_both_sides_agree_on_becomes_a_tunnel() {
    let (wire, proxy) = Wire::start();
    let running = through(proxy);
    let mut caller = upgrading(&running.admin, "SPDY/3.1").begin("POST", &at("proxy/exec"));
    let (_, mut target) = wire.answer(&format!("{SWITCHING}early"));
    assert!(read_text(&mut caller, "early").starts_with("HTTP/1.1 101"));
    caller.write_all(b"up").unwrap();
    assert_eq!(read_text(&mut target, "up"), "up");
    drop(caller);
    assert_eq!(target.read(&mut [0]).unwrap(), 0);

    let mut caller = upgrading(&running.admin, "SPDY/3.1").begin("POST", &at("proxy/exec"));
    let refusal =
        "HTTP/1.1 403 Forbidden\r\nAccess-Control-Allow-Origin: *\r\nContent-Length: 2\r\n\r\nno";
    let _kept_open = wire.answer(refusal);
    let response = read_text(&mut caller, "\r\n\r\nno");
    assert!(
        response.starts_with("HTTP/1.1 403") && !response.contains("access-control"),
        "{response}"
    );
    // This is for our server, where it has no credentials.
    caller
        .write_all(b"GET /secret HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .unwrap();
    assert!(read_text(&mut caller, "}\n").contains("system:anonymous"));

    let (wire, proxy) = Wire::start();
    let running = through(proxy);
    let mut caller = running.admin.begin("GET", &at("proxy"));
    let _kept_open = wire.answer(SWITCHING);
    assert_eq!(
        read_text(&mut caller, "\n"),
        "HTTP/1.1 503 Service Unavailable\r\n"
    );
}

#[test]
fn bodies_and_websockets_reach_a_server_with_the_proxys_credentials() {
    let alive = Alive::default();
    let held = alive.clone();
    let delegate = notes()
        .subresource(Route::get("echo"), websockets::echo)
        .subresource(Route::get("deaf"), |_, _, _: Request| async move {
            Ok(websockets::deaf(&held))
        })
        .subresource(Route::put("count"), |ctx, _, request: Request| async move {
            Response::json(&(&ctx.user().name, request.bytes().await?.len()))
        });
    let target = serve(delegate);
    let kubeconfig =
        Kubeconfig::from_yaml(&target.server.kubeconfig(User::new("hub")).unwrap()).unwrap();
    let options = KubeConfigOptions::default();
    let mut config = target
        .runtime
        .block_on(Config::from_custom_kubeconfig(kubeconfig, &options))
        .unwrap();
    config.proxy_url = None;
    let proxy = Proxy::from_config(config).unwrap().under(&at(""));

    let as_alice = through(proxy.clone().as_user(&User::new("alice")));
    assert_eq!(
        as_alice
            .admin
            .send("PUT", &at("proxy/count"), "", "")
            .text(),
        r#"["alice",0]"#
    );
    let running = through(proxy);
    assert_eq!(
        running
            .admin
            .send("PUT", &at("proxy/count"), "", vec![0; 2 << 20])
            .text(),
        r#"["hub",2097152]"#
    );
    assert_eq!(
        running.admin.get(&at("proxy/count")).json()["reason"],
        "MethodNotAllowed"
    );

    let mut socket = running
        .admin
        .with_header("sec-websocket-protocol", "v1.echo")
        .websocket(&at("proxy/echo"));
    assert_eq!(socket.protocol(), "v1.echo");
    socket.send("bye");
    assert_eq!(socket.text(), "last words");
    assert_eq!(socket.closed().0, 1000);
    let socket = running.admin.websocket(&at("proxy/deaf"));
    alive.becomes(1);
    drop(socket);
    alive.becomes(0);
}

#[test]
fn a_target_that_is_wrong_or_away_is_reported_without_its_address() {
    for url in [
        "",
        "example.com",
        "ftp://127.0.0.1",
        "http://user:secret@127.0.0.1",
        "http://127.0.0.1/?key=secret",
    ] {
        assert!(
            !format!("{:?}", Proxy::new(url).unwrap_err()).contains("secret"),
            "{url}"
        );
    }
    let running = through(Proxy::new(&format!("http://127.0.0.1:{}", free_port())).unwrap());
    let reply = running.admin.get(&at("proxy"));
    assert_eq!(reply.code, 503);
    assert!(!reply.text().contains("127.0.0.1"));
}
