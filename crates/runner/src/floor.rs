//! The detection floor: the smallest relative error that turns a gate red.

use exl3_record::FLOOR_LIMIT;

/// The lower end of the search, below the rounding of f32.
const SMALLEST: f64 = 1e-9;
/// The search ends when a red error is at most this many times a green one.
const PRECISION: f64 = 1.05;
/// How many trials a search takes at most.
pub(crate) const TRIALS: u64 = 11;

/// Bisects in the logarithm. The result is an error that was seen to be red, or [`FLOOR_LIMIT`].
pub(crate) fn bisect<E>(mut is_red: impl FnMut(f64) -> Result<bool, E>) -> Result<f64, E> {
    let (mut green, mut red) = (SMALLEST, FLOOR_LIMIT);
    while red > green * PRECISION {
        let middle = three_digits((green * red).sqrt());
        *(if is_red(middle)? { &mut red } else { &mut green }) = middle;
    }
    Ok(red)
}

/// So that the figure reported is exactly the one that was tried.
fn three_digits(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_is_within_five_percent_above_the_threshold() {
        for threshold in (-80..30).map(|tenths| 10f64.powf(f64::from(tenths) / 10.0)) {
            let mut trials = 0;
            let floor = bisect(|eps| {
                trials += 1;
                Ok::<_, ()>(eps >= threshold)
            });
            assert!((threshold..=threshold * PRECISION).contains(&floor.unwrap()) && trials <= TRIALS, "{threshold}");
        }
    }

    #[test]
    fn a_gate_that_is_never_red_has_the_upper_end() {
        assert_eq!(bisect(|_| Ok::<_, ()>(false)), Ok(FLOOR_LIMIT));
    }
}
