use exl3_server::Stops;
use exl3_server::chat::{Shape, Start};
use exl3_server::reply::{Message, Reader};
use exl3_server::text::Tokenizer;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::{tokenizer, vectors};

const CONTENT: Shape = Shape { start: Start::Content, has_tools: true, one_call: false };

/// `D` stands for the DSML marker. The text is read whole, by characters and by tokens, which must all agree.
fn read(
    tokenizer: &Tokenizer,
    shape: Option<Shape>,
    stops: &[&str],
    text: &str,
    is_cut: bool,
) -> (Message, &'static str) {
    let text = text.replace("<D", "<｜DSML｜").replace("</D", "</｜DSML｜");
    let by = |push: &dyn Fn(&mut Reader) -> Vec<_>| {
        let mut reader = Reader::new(shape, Stops::new(stops.iter().map(|&stop| stop.into()).collect()).unwrap());
        let deltas = push(&mut reader);
        let (rest, reason) = reader.finish(tokenizer, is_cut);
        (deltas.into_iter().chain(rest).collect::<Message>(), reason)
    };
    let (whole, ids) = (by(&|reader| reader.push_text(&text)), tokenizer.encode(&text).unwrap());
    assert_eq!(
        by(&|reader| text.chars().flat_map(|it| reader.push_text(&it.to_string())).collect()),
        whole,
        "{text:?}"
    );
    assert_eq!(by(&|reader| ids.iter().flat_map(|&id| reader.push(tokenizer, id)).collect()), whole, "{text:?}");
    whole
}

#[test]
fn every_output_gives_deepseeks_parse() {
    let (vectors, tokenizer): (Value, _) = (serde_json::from_str(&vectors()).unwrap(), tokenizer(&[]));
    let outputs = vectors["outputs"].as_array().unwrap();
    assert_eq!(outputs.len(), 13);
    for case in outputs {
        let shape =
            Shape { start: if case["thinking"] == true { Start::Reasoning } else { Start::Content }, ..CONTENT };
        let (output, is_cut) = (case["output"].as_str().unwrap(), case["ended_by"] == "length");
        let (Message { reasoning, content, calls }, reason) = read(&tokenizer, Some(shape), &[], output, is_cut);
        let calls =
            Value::from_iter(calls.iter().map(|(name, arguments)| json!({"name": name, "arguments": arguments})));
        let parse =
            json!({"reasoning_content": reasoning, "content": content, "tool_calls": calls, "finish_reason": reason});
        assert_eq!(parse, case["expected"], "{}", case["name"]);
    }
}

#[test]
fn malformed_calls_are_mended() {
    let tokenizer = tokenizer(&[]);
    for (output, arguments) in [
        (r#"<Dtoolcalls><Dinvoke name="f"></Dinvoke>"#, "{}"),
        (r#"<Dinvoke name="f"><Dparameter name="a">[1]</Dparameter></Dinvoke>"#, r#"{"a": [1]}"#),
        (r#"<Dtool><Dinvoke name="f"><Dparameter name="a" string="false">no</Dparameter>"#, r#"{"a": "no"}"#),
        (
            "<Dinvoke name=\"f\"><Dparameter name=\"a\" string=\"true\">x\n<Dparameter name=\"b\" string=\"true\">y",
            r#"{"a": "x", "b": "y"}"#,
        ),
    ] {
        let (message, reason) =
            read(&tokenizer, Some(Shape { start: Start::Reasoning, ..CONTENT }), &[], output, false);
        assert_eq!((message.calls, reason), (vec![("f".into(), arguments.into())], "tool_calls"), "{output}");
    }
}

#[test]
fn the_shape_decides_what_is_a_call_and_how_many() {
    let (tokenizer, two) = (tokenizer(&[]), r#"<Dinvoke name="f"></Dinvoke><Dinvoke name="g"></Dinvoke>"#);
    let calls = |shape| read(&tokenizer, Some(shape), &[], two, false).0.calls.len();
    assert_eq!(calls(Shape { start: Start::Calls, ..CONTENT }), 2);
    assert_eq!(calls(Shape { one_call: true, ..CONTENT }), 1);
    assert_eq!(calls(Shape { has_tools: false, ..CONTENT }), 0);
    let continued = read(&tokenizer, Some(Shape { start: Start::WithinContent, ..CONTENT }), &[], "\nmore", false);
    assert_eq!(continued.0.content, "\nmore");
}

#[test]
fn stop_strings_cut_content_alone() {
    let tokenizer = tokenizer(&[]);
    let thinking = Some(Shape { start: Start::Reasoning, ..CONTENT });
    let (message, reason) = read(&tokenizer, thinking, &["钥匙", "abc", "b"], "b 钥匙</think>钥 🔑 abc 钥匙", true);
    assert_eq!((&*message.reasoning, &*message.content, reason), ("b 钥匙", "钥 🔑 a", "stop"));
    let (message, reason) = read(&tokenizer, None, &["", "</think>!"], "\nno</think>", true);
    assert_eq!((&*message.content, reason), ("\nno</think>", "length"));
}

#[test]
fn any_text_is_read_alike_however_it_is_split_and_its_finished_calls_hold_json() {
    const PARTS: [&str; 17] = [
        "\n",
        "a",
        "é",
        "\"",
        "<",
        "</",
        "1",
        "\">",
        "</think>",
        "<Dtool_calls>",
        "</Dtool_calls>",
        "<Dinvoke name=\"f\">",
        "</Dinvoke>",
        "<Dparameter name=\"k\" string=\"true\">",
        "<Dparameter name=\"k\">",
        "</Dparameter>",
        "<Dpara",
    ];
    let (tokenizer, mut rng, mut calls) = (tokenizer(&[]), ChaCha8Rng::seed_from_u64(1), 0);
    for _ in 0..1500 {
        let text: String = (0..rng.random_range(0..16)).map(|_| *PARTS.choose(&mut rng).unwrap()).collect();
        let start = *[Start::Reasoning, Start::Content, Start::Calls].choose(&mut rng).unwrap();
        let (shape, is_cut) = (Shape { start, one_call: rng.random(), ..CONTENT }, rng.random());
        let (message, _) = read(&tokenizer, Some(shape), &["a\n", "é1"], &text, is_cut);
        for (_, arguments) in message.calls.iter().filter(|_| !is_cut) {
            assert!(serde_json::from_str::<Value>(arguments).is_ok_and(|it| it.is_object()), "{text:?}: {arguments}");
            calls += 1;
        }
    }
    assert!(calls > 100, "{calls}");
}

#[test]
fn the_bytes_of_tokens_join_into_their_text() {
    let tokenizer = exl3_server::text::Tokenizer::read(&exl3_fixtures::path("tiny/tokenizer.json")).unwrap();
    let text = "A key \u{ad}\u{a0} 鍵 🔑";
    let ids = tokenizer.encode(text).unwrap();
    assert!(ids.iter().any(|&id| tokenizer.spell(id).contains(char::REPLACEMENT_CHARACTER)));
    assert_eq!(Vec::from_iter(ids.iter().flat_map(|&id| tokenizer.bytes(id).unwrap())), text.as_bytes());
}
