//! Drafting in `lab run`, `lab check` and `lab bench`.

use exl3_fixtures::Draft;
use serde_json::json;

use crate::models::with_model;

#[test]
fn every_source_of_drafts_gives_the_same_ids_and_its_own_rounds() {
    let sandbox = with_model(&Draft::tiny().with_drafter());
    let words = "run model --json --max-tokens 2 --prompt-ids ids.json";
    let run = |more: &str| sandbox.engine(&format!("{words} {more}")).is(0, "").json()["outputs"][0].clone();
    // The story that the model would tell, twice.
    let start = &exl3_fixtures::cases()[0].prompt_ids;
    sandbox.write("ids.json", &json!([&start[..8], &start[..3]].concat()).to_string());
    let outputs = ["--draft off", "--draft-tokens 3", "--draft ngram --draft-tokens 2"].map(run);
    assert!(outputs.iter().all(|output| output["ids"] == outputs[0]["ids"]));
    assert_eq!(outputs.map(|output| output["rounds"][0]["checked"].as_u64()), [None, Some(3), Some(2)]);
    sandbox.engine(&format!("{words} --draft-tokens 9")).is(1, "0..=8");
}

#[test]
fn a_damaged_drafter_is_named_and_the_trunk_runs_without_it() {
    let mut draft = Draft::tiny().with_drafter();
    draft.take("mtp.1.ffn.shared_experts.w2.trellis");
    let sandbox = with_model(&draft);
    sandbox.engine("run model --prompt A").is(1, "mtp.1.ffn.shared_experts.w2.trellis: is missing");
    sandbox.engine("run model --prompt A --max-tokens 1 --draft off").is(0, "generated");
}

#[test]
fn a_drafter_that_the_config_does_not_describe_is_not_passed_over_in_silence() {
    let mut draft = Draft::tiny().with_drafter();
    draft.config = Draft::tiny().config;
    let sandbox = with_model(&draft);
    for words in ["check model --headers-only", "run model --prompt A --max-tokens 0"] {
        sandbox.engine(words).is(0, "the DSpark drafter is not used");
    }
}

#[test]
fn check_compares_each_operation_of_the_drafter_and_names_a_broken_one() {
    let sandbox = with_model(&Draft::tiny().with_drafter());
    crate::check::write_broken_kernels(&sandbox, "draft.cu", "expf(-logit)", "expf(logit)");
    let ran = sandbox.engine("check model --tokens 3 --kernels kernels");
    ran.is(4, "DSpark drafter: stages 3").is(4, "diverges is mtp.2.confidence_head.proj");
    let [green, red] = ["green", "red"].map(|status| crate::check::operations(&sandbox.record("lab.out"), status));
    assert_eq!(red.len(), 1);
    for name in ["layers.3.tap", "mtp.0.main_proj", "mtp.1.attn.context", "mtp.1.attn", "mtp.2.ffn", "mtp.2.norm"] {
        assert!(green.contains(&name.to_owned()), "{name} is not among {green:?}");
    }
}

#[test]
fn bench_times_a_round_of_six_rows_against_a_plain_step() {
    let sandbox = with_model(&Draft::tiny().with_drafter());
    let printed = sandbox.engine("bench round --context 2 --checkpoint model --device cpu --json").is(0, "").json();
    let rows = printed["rows"].as_array().unwrap();
    assert_eq!(
        json!(Vec::from_iter(rows.iter().map(|row| [&row["work"], &row["rows"]]))),
        json!([["round", 6], ["plain", 1], ["draft auto", 1], ["draft off", 1]])
    );
    assert!(rows[0]["bytes"].as_u64() > rows[1]["bytes"].as_u64());
}
