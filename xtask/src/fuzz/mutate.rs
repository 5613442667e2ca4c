//! Damage to bytes, and to the words and numbers of a text.

use std::ops::Range;

use exl3_checkpoint::random::Random;

const NUMBERS: &str = "0 1 2 3 4 -1 16 24 127 128 129 1024 4096 65536 0.5 1e-320 1e308 2147483648 4294967295 4294967296 \
    2305843009213693952 9223372036854775807 18446744073709551615 18446744073709551616";
const TOKENS: &[&str] = &[
    "null", "NaN", "true", "[]", "{}", "\"\"", "\"", ",", ",1", ":", "[", "]", "\\", "\n", "\r\n", "\u{FEFF}", "é",
    "模", "../", "/", "\0",
];

pub fn mutate(parent: &[u8], random: &mut Random) -> Vec<u8> {
    let mut input = parent.to_vec();
    for _ in 0..1 << random.below(3) {
        let (place, replacement) = damage(&input, random);
        input.splice(place, replacement);
    }
    input
}

fn damage(input: &[u8], random: &mut Random) -> (Range<usize>, Vec<u8>) {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let in_line = |byte: &u8| *byte != b'\n';
    let at = random.below(input.len() + 1);
    let span = at..input.len().min(at + random.below(32));
    let token = TOKENS[random.below(TOKENS.len())].into();
    match random.below(12) {
        0 => (at..input.len().min(at + 1), vec![random.bits() as u8]),
        1 => (span, Vec::new()),
        2 => (at..at, input[span].repeat(1 << random.below(8))),
        3 => (at..input.len(), Vec::new()),
        4 => (at..at, token),
        5 => (run(input, random, is_word), token),
        6 => (run(input, random, in_line), Vec::new()),
        7 | 8 => (run(input, random, is_word), input[run(input, random, is_word)].into()),
        _ => {
            let numbers: Vec<&str> = NUMBERS.split_whitespace().collect();
            (run(input, random, u8::is_ascii_digit), numbers[random.below(numbers.len())].into())
        }
    }
}

/// A whole run of bytes that `belong`, at or after a random place.
fn run(input: &[u8], random: &mut Random, belongs: impl Fn(&u8) -> bool) -> Range<usize> {
    let from = random.below(input.len() + 1);
    let inside = from + input[from..].iter().take_while(|byte| !belongs(byte)).count();
    let start = inside - input[..inside].iter().rev().take_while(|byte| belongs(byte)).count();
    start..inside + input[inside..].iter().take_while(|byte| belongs(byte)).count()
}
