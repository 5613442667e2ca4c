use exl3_engine::{End, Engine, Request, Settings, Target};

use crate::{generate, tiny};

fn relative_rms(actual: &[f32], expected: &[f32]) -> f32 {
    let error: f32 = actual.iter().zip(expected).map(|(a, e)| (a - e).powi(2)).sum();
    (error / expected.iter().map(|e| e * e).sum::<f32>()).sqrt()
}

fn assert_matches(engine: &mut Engine, logits_file: &str, case: usize) {
    let expected = &exl3_fixtures::cases()[case];
    let mut request = Request::new(&expected.prompt_ids, 32);
    request.wants_logits = true;
    let output = generate(engine, &[request]).remove(0);
    assert_eq!(output.ids, expected.greedy_ids);
    assert!(matches!(output.end, End::Eos));

    let reference = exl3_fixtures::open(logits_file).tensor(&format!("case{case}.logits")).unwrap().to_f32();
    assert_eq!(output.logits.concat().len(), reference.len());
    let rows = output.logits.iter().zip(reference.chunks(output.logits[0].len()));
    let mut errors: Vec<f32> = rows.map(|(actual, expected)| relative_rms(actual, expected)).collect();
    errors.sort_by(f32::total_cmp);
    assert!(errors[errors.len() / 2] < 1e-3, "{errors:?}");
}

#[test]
fn tiny_answers_from_beyond_its_window() {
    assert_matches(&mut tiny(512, 1), "tiny-logits.safetensors", 2);
}

#[test]
fn the_rank_sliced_layout_matches_its_own_reference() {
    let folder = tempfile::tempdir().unwrap();
    exl3_fixtures::write_tiny_sliced(folder.path(), 4);
    let mut engine = Engine::load(folder.path(), Target::Auto, &Settings::default(), |_, _| {}).unwrap();
    assert_matches(&mut engine, "tiny-sliced-logits.safetensors", 1);
}
