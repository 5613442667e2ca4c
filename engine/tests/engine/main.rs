//! The public interface, on `tiny`. The gates test the arithmetic.

mod drafting;
mod reference;
mod scheduler;
mod sequences;
mod state;

use std::ops::ControlFlow;

use exl3_engine::{Engine, Output, Request, Settings, Target};

fn tiny(context: usize, sequences: usize) -> Engine {
    let mut settings = Settings::default();
    (settings.context, settings.sequences) = (context, sequences);
    Engine::load(exl3_fixtures::path("tiny"), Target::Auto, &settings, |_, _| {}).unwrap()
}

fn generate(engine: &mut Engine, requests: &[Request]) -> Vec<Output> {
    engine.generate(requests, |_| ControlFlow::Continue(())).unwrap()
}
