//! Continues a prompt of token ids: `cargo run --package exl3-engine --example generate -- fixtures/tiny 0 34 357 15`

use std::error::Error;
use std::ops::ControlFlow;

use exl3_engine::{Engine, Event, Request, Settings, Target};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("usage: generate CHECKPOINT TOKEN_ID...")?;
    let prompt: Vec<u32> = arguments.map(|id| id.parse()).collect::<Result<_, _>>()?;

    let mut engine = Engine::load(folder, Target::Auto, &Settings::default(), |_, _| {})?;
    let outputs = engine.generate(&[Request::new(&prompt, 16)], |event| {
        if let Event::Token { id, .. } = event {
            print!("{id} ");
        }
        ControlFlow::Continue(())
    })?;
    println!("({:?})", outputs[0].end);
    Ok(())
}
