use exl3_record::*;
use serde_json::{Value, json};

use crate::examples::*;

/// Made-up figures in every field of version 1. This file is never edited: it must open in every release.
const VERSION_1: &str = include_str!("version-1.json");

fn is_valid(record: &str) -> bool {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:run", serde_json::from_str(&json_schema()).unwrap()).unwrap();
    let schema = compiler.compile("urn:run", &mut schemas).unwrap();
    schemas.validate(&serde_json::from_str(record).unwrap(), schema).is_ok()
}

/// Later releases may add keys, but must keep each stored one.
fn assert_kept(stored: &Value, written: &Value, at: &str) {
    match stored {
        Value::Object(keys) => keys.iter().for_each(|(key, x)| {
            assert_kept(x, written.get(key).unwrap_or_else(|| panic!("{at}.{key} is gone")), &format!("{at}.{key}"));
        }),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(i, x)| assert_kept(x, &written[i], &format!("{at}[{i}]")))
        }
        _ => assert_eq!(stored, written, "{at}"),
    }
}

#[test]
fn the_stored_version_1_record_opens_and_loses_nothing() {
    let written = Run::from_json(VERSION_1).unwrap().to_json();
    let (mut stored, written): (Value, Value) =
        (serde_json::from_str(VERSION_1).unwrap(), serde_json::from_str(&written).unwrap());
    // The score is worked out anew from the mutants, which that release counted once for each device.
    assert!(stored["score"].as_object().unwrap().keys().all(|key| written["score"].get(key).is_some()));
    stored.as_object_mut().unwrap().remove("score");
    assert_kept(&stored, &written, "run");
}

#[test]
fn the_published_schema_is_current() {
    assert!(include_str!("../../../../docs/run.schema.json") == json_schema(), "run `cargo xtask schema`");
}

#[test]
fn the_schema_takes_our_records_and_no_others() {
    assert!(is_valid(VERSION_1));
    assert!(is_valid(&run([gate("g", [ran("m", case(f64::NAN))])]).to_json()));
    assert!(!is_valid(&VERSION_1.replace("\"caught\"", "\"killed\"")));
    assert!(!is_valid(&VERSION_1.replace("\"schema\": 1", "\"schema\": 2")));
}

#[test]
fn the_least_record_opens_and_unknown_keys_are_ignored() {
    let least = r#"{"schema": 1, "device": {"kind": "cpu", "name": "Zen"}, "later": true,
        "gates": [{"name": "moe-fused", "baseline": {"status": "green", "ratio": 0.31}, "floor": 0.002, "mutants":
            [{"name": "double-intermediate", "outcome": "missed", "reason": null, "ratio": 0.5}]}]}"#;
    assert!(is_valid(least));
    let run = Run::from_json(&format!("\u{feff}{least}")).unwrap();
    assert_eq!((run.gates[0].floor, run.exit_code, run.device.to_string()), (Some(0.002), 2, "cpu (Zen)".into()));
}

#[test]
fn nan_and_infinity_survive_json() {
    let worst = |actual, expected| Some(Element { index: vec![3], actual, expected });
    let exact = Measurement::compared("case", None, Deviation::new(1.0, 0.0));
    let exact = Measurement { worst: worst(f64::INFINITY, f64::NEG_INFINITY), ..exact };
    let nan = Measurement { worst: worst(f64::NAN, 0.1), ..case(f64::NAN) };
    let text = run([gate("g", [ran("exact", exact.clone()), ran("nan", nan)])]).to_json();

    let written = &serde_json::from_str::<Value>(&text).unwrap()["gates"][0]["mutants"];
    assert_eq!((&written[0]["ratio"], &written[1]["ratio"]), (&json!(f64::MAX), &Value::Null));
    assert_eq!(written[1]["case"]["worst"], json!({"index": [3], "actual": "nan", "expected": 0.1}));

    let read = Run::from_json(&text).unwrap().gates.remove(0).mutants;
    assert_eq!(read[0].case, Some(exact));
    assert!(read[1].case.as_ref().unwrap().worst.as_ref().unwrap().actual.is_nan());
}

#[test]
fn a_newer_schema_says_so_whatever_else_changed() {
    let error = Run::from_json(r#"{"schema": 2, "gates": 7}"#).unwrap_err().to_string();
    assert_eq!(error, "it has schema 2, and this lab reads up to schema 1: install a newer lab");
}

#[test]
fn what_is_not_a_record_is_refused() {
    let impossible_shard = Run { shard: Some(Shard { index: 2, count: 2 }), ..run([]) }.to_json();
    let zero = VERSION_1.replace("\"schema\": 1", "\"schema\": 0");
    for text in ["", "[]", "{}", r#"{"schema": 1}"#, &zero, &VERSION_1[..100], &impossible_shard, &"[".repeat(100_000)]
    {
        assert!(matches!(Run::from_json(text), Err(ReadError::Invalid(_))), "{text:.40}");
    }
    assert!(Run::from_json(&shard_one_of_two()).is_ok());
}

fn shard_one_of_two() -> String {
    Run { shard: Some(Shard { index: 1, count: 2 }), ..run([]) }.to_json()
}
