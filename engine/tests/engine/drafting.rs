use exl3_engine::{Draft, Engine, Output, Request, Sampling, Settings, Target};

use crate::generate;

fn with_drafter(draft: Draft, draft_tokens: Option<usize>) -> exl3_engine::Result<Engine> {
    let (folder, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
    (settings.context, settings.sequences, settings.draft, settings.draft_tokens) = (512, 2, draft, draft_tokens);
    Engine::load(exl3_fixtures::Draft::tiny().with_drafter().write(folder.path()), Target::Auto, &settings, |_, _| {})
}

#[test]
fn the_test_drafter_has_the_rounds_of_deepseeks_code() {
    let case = &exl3_fixtures::cases()[0];
    let mut engine = with_drafter(Draft::Auto, Some(5)).unwrap();
    let output = generate(&mut engine, &[Request::new(&case.prompt_ids, 32)]).remove(0);
    assert_eq!(output.ids, case.greedy_ids);
    let rounds = Vec::from_iter(output.rounds.iter().map(|round| [round.checked, round.accepted]));
    assert_eq!(rounds, Vec::from_iter(exl3_fixtures::drafter_rounds()[0].iter().map(|round| [round[1], round[2]])));
}

#[test]
fn by_default_it_drafts_and_greedy_and_seeded_output_keep_their_bits() {
    let prompt = &exl3_fixtures::cases()[0].prompt_ids[..12];
    let mut requests = [Request::new(prompt, 6), Request::new(&prompt[..7], 6)];
    requests[1].sampling = Sampling::Seeded { temperature: 0.8, seed: 5 };
    requests.iter_mut().for_each(|request| request.wants_logits = true);
    let [plain, drafted] =
        [Draft::Off, Draft::Auto].map(|it| generate(&mut with_drafter(it, None).unwrap(), &requests));
    let bits =
        |output: &Output| (output.ids.clone(), Vec::from_iter(output.logits.concat().iter().map(|it| it.to_bits())));
    assert!(plain.iter().map(bits).eq(drafted.iter().map(bits)));
    assert!(plain.iter().all(|output| output.rounds.is_empty()));
    assert!(drafted.iter().flat_map(|output| &output.rounds).any(|round| round.checked > 0));
}

#[test]
fn more_drafts_than_can_be_rolled_back_are_refused() {
    assert_eq!(with_drafter(Draft::Ngram, Some(9)).err().unwrap().to_string(), "draft_tokens is 9, and must be 0 to 8");
}
