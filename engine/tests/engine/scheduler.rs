use std::ops::ControlFlow;

use exl3_device::{Device, LogEntry, Options};
use exl3_engine::drafter::{Anchored, Drafter};
use exl3_engine::model::Model;
use exl3_engine::stepper::Stepper;
use exl3_engine::{End, Engine, Error, Output, Request, Sampling, Settings, Target, Ticket, Update};

use crate::{generate, tiny};

const STORY: [u32; 4] = [0, 34, 357, 15];

fn step(engine: &mut Engine) -> Vec<(Ticket, Output)> {
    engine.step(|_, _| ControlFlow::Continue(())).unwrap()
}

#[test]
fn requests_wait_for_room_join_between_steps_and_can_be_cancelled() {
    let mut engine = tiny(256, 3);
    let expected = generate(&mut engine, &[Request::new(&STORY, 3)]).remove(0).ids;
    assert!(matches!(engine.submit(&Request::new(&[34; 257], 1)), Err(Error::PoolFull { needed: 3, free: 2 })));

    let mut whole_cache = Request::new(&STORY, 200);
    whole_cache.reserved_tokens = 200;
    let [first, second, third] =
        [whole_cache, Request::new(&STORY, 3), whole_cache].map(|it| engine.submit(&it).unwrap());
    assert!(step(&mut engine).is_empty() && step(&mut engine).is_empty());
    assert_eq!((engine.running(), engine.waiting()), (1, 2));
    assert!(engine.cancel(third).unwrap().ids.is_empty());
    assert_eq!(engine.cancel(first).unwrap().ids, expected[..2]);

    let ended: Vec<_> = (0..3).flat_map(|_| step(&mut engine)).collect();
    assert_eq!((ended[0].0, &ended[0].1.ids), (second, &expected));
    assert!(engine.is_idle() && engine.cancel(second).is_none());
    assert_eq!(engine.free_pages(), 2);
}

#[test]
fn a_request_whose_logits_are_not_finite_fails_alone_and_spoils_no_later_one() {
    let (mut checkpoint, folder) = (exl3_fixtures::Draft::tiny(), tempfile::tempdir().unwrap());
    let row_bytes = checkpoint.tensors["embed.weight"].byte_len() / 768;
    checkpoint.patch("embed.weight", 700 * row_bytes, &[0xFF; 4]);
    checkpoint.write(folder.path());
    let mut settings = Settings::default();
    (settings.context, settings.sequences) = (256, 2);
    let mut engine = Engine::load(folder.path(), Target::Auto, &settings, |_, _| {}).unwrap();
    let mut sound = Request::new(&STORY, 2);
    sound.wants_logits = true;
    let alone = generate(&mut engine, &[sound]).remove(0).logits;

    let together = generate(&mut engine, &[Request::new(&[0, 700, 34, 15, 34], 2), sound]);
    assert!(matches!(together[0].end, End::Failed(Error::NotFinite { position: 4 })));
    assert_eq!(together[1].logits, alone);
    assert!(generate(&mut engine, &[sound, sound]).iter().all(|output| output.logits == alone));
}

#[test]
fn after_warming_up_a_changing_batch_neither_compiles_nor_allocates() {
    let options = Options { log: true, ..Options::default() };
    let (device, mut settings) =
        (Device::open(Target::Auto, exl3_engine::kernel_source(), options).unwrap(), Settings::default());
    (settings.context, settings.sequences, settings.chunk, settings.snapshot_bytes) = (2048, 10, 100, 1 << 20);
    let mut engine = Engine::from_weights(&device, &exl3_fixtures::tiny(), &settings, |_, _| {}).unwrap();
    engine.warm_up().unwrap();
    let (kernels, _) = (device.prepared_kernels(), device.take_log());

    for lengths in [&[130][..], &[1, 2, 3], &[2; 6], &[20]] {
        lengths.iter().for_each(|&length| _ = engine.submit(&Request::new(&vec![34; length], 4)).unwrap());
        step(&mut engine);
    }
    while !engine.is_idle() {
        step(&mut engine);
    }
    assert_eq!(device.prepared_kernels(), kernels);
    assert!(!device.take_log().iter().any(|event| matches!(event, LogEntry::Alloc { .. })));
}

/// Proposes what follows in a text.
struct Copying(Vec<u32>);

impl Drafter for Copying {
    fn propose(&mut self, _: &mut Stepper, _: &Model, all: &[Anchored], _: usize) -> Result<Vec<Vec<u32>>, Error> {
        Ok(all.iter().map(|it| self.0[it.tokens.len()..].to_vec()).collect())
    }
}

#[test]
fn a_request_ends_inside_an_accepted_run() {
    let mut engine = tiny(128, 1);
    let mut request = Request::new(&STORY, 6);
    (request.sampling, request.top_k) = (Sampling::Seeded { temperature: 3.0, seed: 1 }, 20);
    let plain = generate(&mut engine, &[request]).remove(0).ids;
    engine.set_drafter(Some(Box::new(Copying([&STORY[..], &plain].concat()))));

    request.max_tokens = 4;
    let limited = generate(&mut engine, &[request]).remove(0);
    assert_eq!((&limited.ids[..], limited.rounds[0].checked, limited.rounds[0].accepted), (&plain[..4], 5, 2));

    engine.submit(&request).unwrap();
    step(&mut engine);
    let stopped = engine.step(|_, update| {
        assert_eq!(update, Update::Token { id: plain[1], score: None });
        ControlFlow::Break(())
    });
    let (_, stopped) = stopped.unwrap().remove(0);
    assert!(matches!(stopped.end, End::Stopped) && stopped.ids == plain[..2]);
}

#[test]
fn a_prompt_scores_as_its_tokens_did_when_they_were_generated() {
    let mut engine = tiny(128, 1);
    let mut request = Request::new(&STORY, 3);
    (request.scores, request.wants_logits) = (Some(2), true);
    let made = generate(&mut engine, &[request]).remove(0);
    for ((score, logits), &id) in made.scores.iter().zip(&made.logits).zip(&made.ids) {
        let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
        assert!((f64::from(score.logprob) - f64::from(logits[id as usize]) + total.ln()).abs() < 1e-5);
        assert!(score.top[0] == (id, score.logprob) && score.top[1].1 < score.logprob && score.top.len() == 2);
    }

    let text = [&STORY[..], &made.ids].concat();
    let mut request = Request::new(&text, 0);
    request.prompt_scores = Some(2);
    let read = generate(&mut engine, &[request]).remove(0);
    assert_eq!((read.ids.len(), &read.prompt_scores[3..]), (0, &made.scores[..]));
}
