use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

/// An EncryptionConfiguration for every resource. Each of `keys` is `identity`, or a name that its key is made from.
pub fn encryption_config(keys: &[&str]) -> String {
    let provider = |name: &&str| match *name {
        "identity" => json!({"identity": {}}),
        _ => {
            json!({"aesgcm": {"keys": [{"name": name, "secret": BASE64_STANDARD.encode(format!("{name:32}"))}]}})
        }
    };
    let entry =
        json!({"resources": ["*.*"], "providers": Value::from_iter(keys.iter().map(provider))});
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [entry]}).to_string()
}
