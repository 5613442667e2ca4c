use std::path::Path;
use std::process::Command;

use exl3_checkpoint::{Checkpoint, Dtype, Error, Summary, Tensor, Weights};
use exl3_fixtures::Draft;
use exl3_fixtures::variants::{ACCEPTED, Pair, Pass, REFUSED, Refused};
use exl3_oracle::{Rounding, model};
use tempfile::tempdir;

use crate::contents;

fn load(path: &Path) -> Result<Weights, Error> {
    Checkpoint::open(path)?.weights()
}

#[test]
fn every_accepted_form_gives_the_clean_checkpoints_result() {
    for form in ACCEPTED {
        let folder = tempdir().unwrap();
        let Pair { variant, clean, exact } = (form.make)(folder.path());
        assert_eq!(Summary::read(&variant).problems, [], "{}", form.name);
        assert!(Checkpoint::open(&variant).unwrap().folder().join("tokenizer.json").is_file(), "{}", form.name);
        let (variant, clean) = (load(&variant).unwrap(), load(&clean).unwrap());
        assert_eq!(variant.config, clean.config, "{}", form.name);
        // The same tensors need no forward pass to give the same result.
        if contents(variant.tensors()) != contents(clean.tensors()) {
            let tokens = &exl3_fixtures::cases()[0].prompt_ids[..12];
            let logits = |weights| model::forward(weights, tokens, 0, Rounding::EXACT, &mut ()).unwrap();
            let error = logits(&variant).relative_rms(&logits(&clean));
            assert!(error <= if exact { 0.0 } else { 1e-6 }, "{}: {error:e}", form.name);
        }
    }
}

fn assert_refused(fault: &Refused) {
    let folder = tempdir().unwrap();
    let path = (fault.make)(folder.path());
    let from_headers = Summary::read(&path).problems;
    assert_eq!(from_headers.is_empty(), fault.pass == Pass::Values, "{}: {from_headers:?}", fault.name);
    let from_loading = load(&path).err().unwrap_or_else(|| panic!("{} was accepted", fault.name));
    let from_headers = (fault.pass == Pass::Headers).then_some(Error { problems: from_headers });
    for message in from_headers.iter().chain([&from_loading]).map(Error::to_string) {
        println!("{}: {}", fault.name, message.lines().take(3).collect::<Vec<_>>().join("\n"));
        assert!(fault.mentions.iter().all(|words| message.contains(words)), "{}: {message}", fault.name);
    }
}

#[test]
fn every_fault_is_refused_by_the_first_pass_that_can_know_and_is_named() {
    REFUSED.iter().for_each(assert_refused);
}

#[test]
#[cfg(target_os = "linux")]
fn absurd_sizes_are_refused_under_a_cap_on_memory_and_time() {
    const CAPPED: &str = "EXL3_TEST_IS_CAPPED";
    if std::env::var_os(CAPPED).is_some() {
        let absurd = REFUSED.iter().filter(|fault| fault.name.contains("absurd") || fault.name.contains("largest"));
        return assert_eq!(absurd.map(assert_refused).count(), 5);
    }
    let script = r#"ulimit -v 500000 && ulimit -t 20 && exec "$0" absurd_sizes_are_refused"#;
    let output =
        Command::new("sh").args(["-c", script]).arg(std::env::current_exe().unwrap()).env(CAPPED, "1").output();
    let output = output.unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
}

#[test]
fn the_header_pass_gives_every_problem_at_once_and_each_only_once() {
    let mut draft = Draft::tiny_sliced(2);
    draft.put(Tensor::from_f32("norm.weight", Dtype::F32, [1], &[1.0]));
    draft.put(Tensor::from_f32("layers.3.attn.wkv.scale", Dtype::F32, [1], &[1.0]));
    let folder = tempdir().unwrap();
    let file = |layer: usize| folder.path().join(format!("exl3-layer-00{layer}-tp2-rank1.safetensors"));
    draft.write(folder.path());
    std::fs::remove_file(file(0)).unwrap();
    std::fs::File::options().write(true).open(file(1)).unwrap().set_len(100_000).unwrap();

    let problems = Summary::read(&folder).problems;
    let expected = ["rank1.safetensors: is missing", "truncated", "norm.weight: has shape", "wkv.scale: has shape"];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    assert!(problems.iter().zip(expected).all(|(problem, words)| problem.to_string().contains(words)), "{problems:#?}");
}

#[test]
fn the_value_pass_gives_every_problem_at_once() {
    let mut draft = Draft::tiny();
    let spoiled = ["head.suh", "layers.0.attn.wkv.mcg", "layers.3.ffn.experts.7.w3.svh"];
    spoiled.iter().for_each(|name| draft.patch(name, 0, &[0xFF, 0xFF]));
    let problems = load(&draft.write(tempdir().unwrap().path())).unwrap_err().problems;
    assert_eq!(problems.iter().map(|problem| problem.tensor.as_deref().unwrap()).collect::<Vec<_>>(), spoiled);
}
