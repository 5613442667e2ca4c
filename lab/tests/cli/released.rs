//! What users stored with a released lab opens whole. The files are in `fixtures/released`.

use std::fs;

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox};

/// Whether all that `stored` holds is in `read`.
fn is_kept(stored: &Value, read: &Value) -> bool {
    match stored {
        Value::Object(fields) => fields.iter().all(|(key, field)| is_kept(field, &read[key])),
        Value::Array(items) => read
            .as_array()
            .is_some_and(|read| read.len() == items.len() && items.iter().zip(read).all(|(a, b)| is_kept(a, b))),
        _ => stored == read,
    }
}

#[test]
fn a_released_record_opens_with_every_value_and_the_same_verdict() {
    let (sandbox, text) = (Sandbox::with(&[]), exl3_fixtures::unzipped("released/run.json.gz"));
    fs::write(sandbox.path("run.json"), &text).unwrap();
    let stored: Value = serde_json::from_slice(&text).unwrap();
    let read = sandbox.lab("report run.json --json").json();
    assert!(stored["gates"].as_array().unwrap().len() > 20);
    for (key, value) in stored.as_object().unwrap() {
        assert!(is_kept(value, &read[key]), "{key}");
    }
}

#[test]
fn the_released_manifests_and_waivers_open_whole() {
    let sandbox = Sandbox::with(&[]);
    for (example, gates, mutants) in [("cmake", 2, 6), ("pytest", 2, 6), ("exllamav3", 1, 2)] {
        let listed =
            Ran::from(sandbox.command("list --json -d").arg(exl3_fixtures::path("released").join(example))).json();
        let listed = listed["gates"].as_array().unwrap();
        assert_eq!(
            (listed.len(), listed.iter().flat_map(|gate| gate["mutants"].as_array().unwrap()).count()),
            (gates, mutants)
        );
    }
    let mut manifest = exl3_mutants::Manifest::default();
    manifest.add_waivers("waivers.toml", &fs::read(exl3_fixtures::path("released/waivers.toml")).unwrap()).unwrap();
    assert_eq!(manifest.waivers.len(), 110);
}
