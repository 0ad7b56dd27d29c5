use std::{fs, os::unix::fs::symlink};

use crate::{
    notes::{Notes, under_load},
    support::{Authority, Client, ControlPlane, eventually, scratch},
};

#[test]
#[ignore = "needs a control plane; use tests/run"]
fn it_rotates_under_load_with_no_failed_request() {
    let plane = ControlPlane::shared();
    let (notes, volume) = (Notes::new(plane), scratch());
    // As the kubelet updates a Secret volume.
    let mount = |cert: &str, key: &str| {
        let data = scratch();
        data.write("tls.crt", cert);
        data.write("tls.key", key);
        symlink(data.path(), volume.join("..next")).unwrap();
        fs::rename(volume.join("..next"), volume.join("..data")).unwrap();
    };
    mount(&plane.serving.cert, &plane.serving.key);
    let [cert, key] = [
        ("tls-cert-file", "tls.crt"),
        ("tls-private-key-file", "tls.key"),
    ]
    .map(|(flag, file)| {
        symlink(format!("..data/{file}"), volume.join(file)).unwrap();
        format!("--{flag}={}", volume.join(file).display())
    });
    let server = notes.serve(plane, &[&cert, &key]);
    let mut watch = server.admin.watch(&format!("{}?watch=true", notes.path));

    let new_ca = Authority::new("new-serving-ca");
    let new = new_ca.serving(&[]);
    let trusting_both = Client::new(server.port, &(plane.serving_ca.cert.clone() + &new_ca.cert))
        .with_token("alice-token");
    under_load(
        || trusting_both.reconnected().code(&notes.path),
        || {
            mount(&new.cert, &plane.serving.key);
            eventually("the mismatch is noticed", || {
                server
                    .log()
                    .contains("the key belongs to another certificate")
            });
            mount(&new.cert, &new.key);
            eventually("the new certificate is served", || {
                Client::new(server.port, &new_ca.cert).code("/livez") == 200
            });
        },
    );
    trusting_both
        .post(&notes.path, &notes.note("a", "hello"))
        .ok();
    assert_eq!(watch.event()["type"], "ADDED");
}
