//! `lab serve`. The real clients' tests are in `crates/server/tests/clients`.

use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering};

use exl3_fixtures as fixtures;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::http::{Answer, Served};
use crate::models::{cut_down, with_model};
use crate::sandbox::{Sandbox, wait_until};

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";

/// The path and body of a request, and the text that `lab run` gives for it.
type Kind = (&'static str, Value, String);

fn kinds(sandbox: &Sandbox) -> Vec<Kind> {
    let story = &fixtures::cases()[2].prompt_ids;
    let texts = |words: &str| -> Vec<String> {
        let ran = sandbox.engine(&format!("run model --json --chunk 64 --max-tokens 3 {words}"));
        let outputs = ran.is(0, "").json()["outputs"].as_array().unwrap().clone();
        outputs.iter().map(|output| output["text"].as_str().unwrap().into()).collect()
    };
    // The longer ones share a page, or cross into a second as they decode.
    let prompts = [3, 6, 127, 130, 133].map(|length| &story[..length]);
    prompts.iter().enumerate().for_each(|(index, ids)| sandbox.write(&index.to_string(), &json!(ids).to_string()));
    let greedy = texts("--prompt-ids 0 --prompt-ids 1 --prompt-ids 2 --prompt-ids 3 --prompt-ids 4");
    let greedy =
        prompts.iter().zip(greedy).map(|(ids, text)| (COMPLETIONS, json!({"prompt": ids, "temperature": 0}), text));
    let mut kinds: Vec<Kind> = greedy.collect();

    let sampled = json!({"prompt": "A", "temperature": 3, "seed": 5, "top_k": 40, "top_p": 0.9});
    kinds.push((COMPLETIONS, sampled, texts("--prompt A --temperature 3 --seed 5 --top-k 40 --top-p 0.9").remove(0)));
    let chat = json!({"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "none", "temperature": 0});
    kinds.push((CHAT, chat, texts("--prompt Hi --chat --reasoning-effort none").remove(0)));
    kinds.iter_mut().for_each(|(_, body, _)| body["max_tokens"] = json!(3));
    kinds
}

fn text_of(answer: &Answer, streams: bool) -> String {
    let documents = if streams { answer.chunks() } else { vec![answer.json(200)] };
    let choices = documents.iter().map(|document| &document["choices"][0]);
    let texts = choices.flat_map(|it| [&it["text"], &it["message"]["content"], &it["delta"]["content"]]);
    texts.filter_map(Value::as_str).collect()
}

#[test]
fn two_hundred_mixed_requests_in_a_small_cache_are_each_right_or_refused_and_every_page_comes_back() {
    let sandbox = with_model(&cut_down(2));
    let (kinds, served) = (kinds(&sandbox), Served::start(&sandbox, "--context 512 --sequences 3 --queue 5"));
    let (next, right) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let request = |index: usize| {
        let mut rng = ChaCha8Rng::seed_from_u64(index as u64);
        // Prompts that can reuse nothing are dear, and so are fewer.
        let kind = match index % 40 {
            5 => 2,
            25 => 6,
            place => [0, 5, 3, 0, 5, 1, 0, 4, 5, 0][place % 10],
        };
        let (path, body, expected) = &kinds[kind];
        let (mut body, streams) = (body.clone(), rng.random::<bool>());
        body["stream"] = json!(streams);
        let action = rng.random_range(0..10);
        if action == 0 {
            (body["max_tokens"], body["ignore_eos"]) = (json!(100), json!(true));
            let mut hung_up = served.send(&format!("POST {path}"), "", &body.to_string());
            return hung_up.read_exact(&mut vec![0; if streams { 100 } else { 0 }]).unwrap();
        }
        if action == 1 {
            (body["prompt"], body["messages"]) =
                (json!(vec![5; 512]), json!([{"role": "user", "content": "\u{1}".repeat(512)}]));
        }
        let mut answer = served.post(path, &body);
        while answer.status == 429 {
            assert_eq!(answer.json(429)["error"]["code"], "queue_full");
            std::thread::sleep(std::time::Duration::from_millis(50));
            answer = served.post(path, &body);
        }
        if action == 1 {
            return assert_eq!(answer.json(400)["error"]["code"], "context_length_exceeded");
        }
        assert_eq!(&text_of(&answer, streams), expected, "{body}");
        right.fetch_add(1, Ordering::Relaxed);
    };
    let client =
        || std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&it| it < 200).for_each(request);
    std::thread::scope(|scope| (0..10).for_each(|_| drop(scope.spawn(client))));

    wait_until(|| served.metric("vllm:num_requests_running") + served.metric("vllm:num_requests_waiting") == 0);
    assert_eq!(served.metric("exl3_free_pages"), 4);
    assert!(right.into_inner() > 140);
    assert!(served.metric("vllm:prefix_cache_hits_total") > 0);
    assert!(served.metric("vllm:request_success_total{finished_reason=\"abort\"}") > 0);
    assert_eq!(served.metric("vllm:request_success_total{finished_reason=\"error\"}"), 0);
}

#[test]
fn limits_and_what_is_not_built_are_answered_with_the_apis_errors_and_a_hang_up_frees_its_place() {
    let sandbox = with_model(&cut_down(2));
    let served = Served::start(&sandbox, "--context 65536 --sequences 1 --queue 0");
    for (field, value) in [
        ("n", json!(2)),
        ("presence_penalty", json!(0.5)),
        ("logit_bias", json!({"5": 1})),
        ("response_format", json!({"type": "json_object"})),
        ("temperature", json!(-1)),
        ("top_p", json!(1.5)),
        ("max_tokens", json!(-1)),
        ("logprobs", json!(21)),
        ("stop", json!([1])),
        ("prompt", json!([0, 768])),
        ("prompt", json!([])),
        ("prompt", json!(["two", "prompts"])),
        ("prompt", json!(null)),
    ] {
        let mut body = json!({"prompt": "A"});
        body[field] = value;
        assert_eq!(served.post(COMPLETIONS, &body).json(400)["error"]["param"], field, "{body}");
    }
    let code = |answer: Answer, status| answer.json(status)["error"]["code"].as_str().unwrap().to_owned();
    assert_eq!(code(served.ask("POST /v1/completions", "", "{"), 400), "invalid_value");
    assert_eq!(code(served.ask("POST /v1/completions", "", &" ".repeat((16 << 20) + 1)), 413), "request_too_large");
    assert_eq!(code(served.ask("GET /v1/completions", "", ""), 405), "method_not_allowed");
    assert_eq!(code(served.ask("POST /v1/embeddings", "", ""), 404), "not_found");
    let neutral = json!({"prompt": "A", "max_tokens": 1, "n": 1, "repetition_penalty": 1.0, "seed": -1, "stop": null, "user": "x"});
    assert_eq!(served.post(COMPLETIONS, &neutral).json(200)["usage"]["total_tokens"], 3);

    let endless = json!({"prompt": "A", "max_tokens": 60_000, "ignore_eos": true});
    let held = served.send("POST /v1/completions", "", &endless.to_string());
    wait_until(|| served.metric("vllm:num_requests_running") == 1);
    assert_eq!(code(served.post(COMPLETIONS, &neutral), 429), "queue_full");
    drop(held);
    wait_until(|| served.metric("exl3_free_pages") == 512 && served.post(COMPLETIONS, &neutral).status == 200);

    assert_eq!(code(served.ask("GET /v1/models", "Host: rebound.example:8000\r\n", ""), 403), "host_not_allowed");
    assert_eq!(
        code(served.ask("POST /v1/completions", "Origin: http://localhost\r\n", "{}"), 403),
        "origin_not_allowed"
    );
    assert_eq!(
        served.ask("GET /v1/models", "Host: localhost:8000\r\n", "").json(200)["data"][0]["max_model_len"],
        65_536
    );
}

#[test]
fn a_key_guards_everything_but_health_and_only_an_allowed_page_may_call() {
    let sandbox = with_model(&cut_down(2));
    sandbox.lab("serve model --host 0.0.0.0").is(1, "give --api-key");
    sandbox.lab("serve model --api-key=").is(1, "not empty");
    sandbox.lab("serve model --allow-origin *").is(1, "is not an origin");
    sandbox.engine("serve model --port 0 --snapshot-memory 512").is(1, "one snapshot takes");

    let served = Served::start(&sandbox, "--context 128 --api-key secret --allow-origin http://localhost:3000");
    let (key, page) = ("Authorization: Bearer secret\r\n", "Origin: http://localhost:3000\r\n");
    for (line, headers, status) in [
        ("GET /health", "", 200),
        ("GET /metrics", "", 401),
        ("POST /tokenize", "Authorization: Bearer secre\r\n", 401),
        ("GET /v1/models", key, 200),
        ("GET /v1/models", page, 401),
        ("GET /v1/models", &format!("{key}{page}"), 200),
        ("GET /v1/models", &format!("{key}Origin: http://localhost:30000\r\n"), 403),
        ("OPTIONS /v1/completions", page, 200),
        ("OPTIONS /v1/completions", "Origin: null\r\n", 403),
    ] {
        let answer = served.ask(line, headers, "");
        assert_eq!(answer.status, status, "{line} {headers}");
        assert_eq!(answer.head.contains("access-control-allow-origin: http://localhost:3000"), headers.contains(page));
    }
}

#[test]
fn an_echo_lists_a_new_eos_and_chat_names_the_field_that_it_refuses() {
    let sandbox = with_model(&fixtures::Draft::tiny());
    let served = Served::start(&sandbox, "--context 256 --name org/tiny");
    assert_eq!(served.ask("GET /v1/models/org%2Ftiny", "", "").json(200)["id"], "org/tiny");

    let story = &fixtures::cases()[0];
    let ended = [&story.prompt_ids[..], &story.greedy_ids].concat();
    let body = json!({"prompt": ended, "echo": true, "logprobs": 1, "max_tokens": 1, "temperature": 0});
    let choice = &served.post(COMPLETIONS, &body).json(200)["choices"][0];
    assert_eq!(choice["finish_reason"], "stop");
    assert_eq!(choice["logprobs"]["token_logprobs"].as_array().unwrap().len(), ended.len() + 1);

    let chat = |field: &str, value: Value| {
        let mut body = json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 0});
        body[field] = value;
        body
    };
    let prompt = |body: Value| served.post("/tokenize", &body).json(200)["tokens"].clone();
    for switch in [chat("enable_thinking", json!(false)), chat("reasoning", json!({"effort": "none"}))] {
        assert_eq!(prompt(switch), prompt(chat("reasoning_effort", json!("none"))));
    }
    for (field, value) in [
        ("thinking", json!(true)),
        ("thinking", json!({"type": "enabled", "budget_tokens": 3})),
        ("tools", json!([{"type": "web_search"}])),
        ("banned_strings", json!(["The"])),
    ] {
        let answer = served.post(CHAT, &chat(field, value)).json(400);
        assert!(answer["error"]["message"].as_str().unwrap().starts_with(field), "{answer}");
    }
}
