//! The forms that people give `config.json` and `lab.toml`, in every combination.

use exl3_fixtures::Draft;
use exl3_fixtures::variants::transformers_config;
use serde_json::{Value, json};

use crate::models::with_model;
use crate::sandbox::Sandbox;

/// The text as each kind of editor saves it.
fn saved(text: &str) -> impl Iterator<Item = Vec<u8>> {
    [text.to_owned(), text.replace('\n', "\r\n"), format!("\n\t{} \n\n", text.trim_end())].into_iter().flat_map(
        |text| {
            let marked = format!("\u{FEFF}{text}");
            let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
            [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.into()]
        },
    )
}

fn with_floats(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Array(items) => items.iter().map(with_floats).collect(),
        Value::Object(keys) => keys.iter().map(|(key, value)| (key.clone(), with_floats(value))).collect(),
        other => other.clone(),
    }
}

fn with_unknown_keys(config: &Value) -> Value {
    let mut config = config.clone();
    config["vision_config"] = json!({"hidden_size": 7, "名前": [null, "é"]});
    config["pad_token_id"] = Value::Null;
    config
}

#[test]
fn every_form_of_a_config_reads_the_same() {
    let draft = Draft::tiny();
    let sandbox = with_model(&draft);
    let read = || sandbox.engine("check model --headers-only --json").is(0, "").json()["checkpoint"]["config"].clone();
    let expected = read();
    assert_eq!(expected["index_topk"], 32);
    let configs = [draft.config, transformers_config()].into_iter().flat_map(|it| [with_floats(&it), it]);
    for config in configs.flat_map(|it| [with_unknown_keys(&it), it]) {
        for (index, bytes) in saved(&format!("{config:#}")).chain([config.to_string().into()]).enumerate() {
            std::fs::write(sandbox.path("model/config.json"), bytes).unwrap();
            assert_eq!(read(), expected, "form {index} of {config}");
        }
    }
}

#[test]
fn every_form_of_a_manifest_reads_the_same() {
    let gates = [
        "[gates.moe]\nrun = 'true'\ntimeout = 120\nmutants = ['double']\n",
        "[ gates . \"moe\" ] # é\n\trun = [\"true\"]\n\ttimeout = 1.2e2\n\tmutants = [\n  \"double\", # why\n]\n",
        "[gates]\nmoe = { run = 'true', timeout = 120, mutants = ['double'] }\n",
        "[gates]\nmoe.run = 'true'\nmoe.timeout = 120\nmoe.mutants = ['double']\n",
    ];
    let mutants = [
        "[mutants.double]\nfile = 'k.cu'\nfind = \"a;\\nb;\"\nreplace = 'c;'\n",
        "[mutants.double]\nfile = './k.cu'\nfind = '''\na;\nb;'''\nreplace = \"\"\"c;\"\"\"\n",
    ];
    let (sandbox, mut expected) = (Sandbox::with(&[("k.cu", "a;\nb;\n")]), None);
    for text in gates.iter().flat_map(|gate| mutants.map(|mutant| format!("{gate}\n{mutant}"))) {
        for (index, bytes) in saved(&text).enumerate() {
            std::fs::write(sandbox.path("project/lab.toml"), bytes).unwrap();
            let listed = sandbox.lab("list -d project --json").is(0, "double").json();
            assert_eq!(&listed, expected.get_or_insert(listed.clone()), "form {index} of {text}");
        }
    }
}
