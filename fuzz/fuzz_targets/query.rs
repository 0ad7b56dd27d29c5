#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| kube_delegate::fuzzing::query(text));
