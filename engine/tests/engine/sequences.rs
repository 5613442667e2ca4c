use std::ops::ControlFlow;

use exl3_engine::{End, Engine, Error, Event, Feed, Request, Sampling, Sequence};

use crate::{generate, tiny};

const STORY: [u32; 4] = [0, 34, 357, 15];

fn logits(engine: &mut Engine, sequence: Sequence, tokens: &[u32]) -> Result<Vec<f32>, Error> {
    let mut feed = Feed::new(sequence, tokens);
    feed.wants_logits = true;
    Ok(engine.feed(&[feed])?.remove(0).logits.unwrap())
}

#[test]
fn a_full_cache_is_refused_and_leaves_other_sequences_sound() {
    let mut engine = tiny(256, 2);
    let (kept, greedy) = (engine.begin().unwrap(), engine.begin().unwrap());
    logits(&mut engine, kept, &STORY).unwrap();
    let expected = logits(&mut engine, kept, &[360]).unwrap();
    engine.roll_back(kept, 1).unwrap();

    let refusal = logits(&mut engine, greedy, &[34; 129]).unwrap_err();
    assert!(matches!(refusal, Error::PoolFull { needed: 2, free: 1 }), "{refusal}");
    assert_eq!(engine.length(greedy).unwrap(), 0);
    assert_eq!(logits(&mut engine, kept, &[360]).unwrap(), expected);

    engine.end(kept).unwrap();
    assert_eq!(engine.free_pages(), 2);
}

#[test]
fn a_request_that_outgrows_the_cache_fails_alone() {
    let mut engine = tiny(256, 2);
    let long = &exl3_fixtures::cases()[2].prompt_ids[..127];
    let outputs = generate(&mut engine, &[Request::new(long, 4), Request::new(&STORY, 4)]);
    assert!(matches!(outputs[0].end, End::Failed(Error::PoolFull { .. })));
    assert_eq!(outputs[0].ids.len(), 2);
    assert_eq!(outputs[1].ids, generate(&mut engine, &[Request::new(&STORY, 4)])[0].ids);
    assert_eq!(engine.free_pages(), 2);
}

#[test]
fn a_rollback_stops_eight_short_of_the_greatest_length() {
    let mut engine = tiny(128, 1);
    let sequence = engine.begin().unwrap();
    logits(&mut engine, sequence, &[34; 12]).unwrap();
    engine.roll_back(sequence, 5).unwrap();
    assert!(engine.roll_back(sequence, 4).unwrap_err().to_string().contains("go back by 3"));
    engine.roll_back(sequence, 3).unwrap();
    assert_eq!(engine.length(sequence).unwrap(), 4);
}

#[test]
fn an_ended_sequence_cannot_reach_the_one_that_took_its_place() {
    let mut engine = tiny(128, 1);
    let ended = engine.begin().unwrap();
    assert!(engine.begin().is_err());
    engine.end(ended).unwrap();
    engine.begin().unwrap();
    assert!(matches!(logits(&mut engine, ended, &STORY), Err(Error::Invalid(_))));
}

#[test]
fn bad_prompts_are_refused_and_hold_no_pages() {
    let mut engine = tiny(256, 2);
    for (prompt, cause) in [(&[][..], "empty"), (&[0, 768][..], "token id 768, at position 1")] {
        let requests = [Request::new(&STORY, 1), Request::new(prompt, 1)];
        let error = engine.generate(&requests, |_| ControlFlow::Continue(())).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(engine.free_pages(), 2);
    }
}

#[test]
fn a_seed_repeats_in_any_batch_and_another_seed_differs() {
    let mut engine = tiny(512, 3);
    let seeded = |seed| {
        let mut request = Request::new(&STORY, 5);
        request.sampling = Sampling::Seeded { temperature: 2.0, seed };
        request
    };
    let outputs = generate(&mut engine, &[seeded(1), seeded(2), seeded(1)]);
    assert_eq!(outputs[0].ids, outputs[2].ids);
    assert_ne!(outputs[0].ids, outputs[1].ids);
}

#[test]
fn the_callback_sees_each_event_and_can_stop() {
    let mut engine = tiny(128, 1);
    let mut events = Vec::new();
    let stop_at_second_token = |event| {
        events.push(event);
        if events.len() == 3 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let output = engine.generate(&[Request::new(&STORY, 9)], stop_at_second_token).unwrap().remove(0);
    let token = |index: usize| Event::Token { request: 0, id: output.ids[index] };
    assert_eq!(events, [Event::Prefill { done: 4, total: 4 }, token(0), token(1)]);
    assert!(matches!(output.end, End::Stopped));
    assert_eq!(engine.free_pages(), 1);
}
