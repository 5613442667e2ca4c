//! The oracle against data that it did not write, and against the format's own check values.

mod decode;
mod drafter;
mod model;
mod operations;
mod trace;

use exl3_checkpoint::Checkpoint;
use exl3_oracle::Rows;

fn rows(checkpoint: &Checkpoint, name: &str) -> Rows {
    Rows::from_tensor(&checkpoint.tensor(name).unwrap())
}

#[track_caller]
fn assert_close(what: &str, actual: &Rows, expected: &Rows, tolerance: f64) {
    let error = actual.relative_rms(expected);
    println!("{what}: {error:.1e}");
    assert!(error <= tolerance, "{what}: relative RMS error {error:e} is over {tolerance:e}");
}
