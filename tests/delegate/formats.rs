//! A list that takes many chunks says the same in every format.

use std::io::Read;

use kube_delegate::Storage;
use serde_json::{Value, json};

use crate::fixtures::{NOTES, Note, Running, note};

#[test]
fn json_yaml_and_gzip_agree() {
    let Running { admin, .. } = &Running::of(Storage::memory().delegate::<Note>());
    let as_yaml = |path: &str| {
        serde_saphyr::from_str::<Value>(
            &admin
                .with_header("accept", "application/yaml")
                .get(path)
                .text(),
        )
        .unwrap()
    };
    assert_eq!(as_yaml(NOTES), admin.get(NOTES).ok());
    for n in 0..12 {
        let mut big = note(&format!("n{n}"), json!({"yes": "no"}));
        big["spec"]["text"] = json!("two\nlines ".repeat(4_000));
        admin.post(NOTES, &big).ok();
    }
    let gzip = admin.with_header("accept-encoding", "gzip");
    for path in [NOTES, &format!("{NOTES}?limit=9")] {
        let (plain, compressed, mut unpacked) = (admin.get(path), gzip.get(path), Vec::new());
        assert_eq!(as_yaml(path), plain.ok());
        assert_eq!(admin.http1().get(path).body, plain.body);
        flate2::read::GzDecoder::new(&*compressed.body)
            .read_to_end(&mut unpacked)
            .unwrap();
        assert_eq!(
            (compressed.header("content-encoding"), &*unpacked),
            ("gzip", &*plain.body)
        );
    }
    assert_eq!(
        gzip.get(&format!("{NOTES}/n1")).header("content-encoding"),
        ""
    );
    assert_eq!(as_yaml(&format!("{NOTES}/missing"))["code"], 404);
}
