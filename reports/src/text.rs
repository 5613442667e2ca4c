//! Numbers and users' text, made fit to read.

/// Three significant digits at most, with an exponent for the very large and the very small.
pub fn number(x: f64) -> String {
    let trim = |text: &str| text.trim_end_matches('0').trim_end_matches('.').to_string();
    match x.abs() {
        0.0 => "0".into(),
        f64::INFINITY => if x < 0.0 { "-∞" } else { "∞" }.into(),
        size if size.is_nan() => "NaN".into(),
        100.0..100_000.0 => format!("{x:.0}"),
        // Rounding must not carry a ratio onto the line between green and red.
        size @ 0.995..1.005 if size != 1.0 => trim(&format!("{x:.6}")),
        10.0..100.0 => trim(&format!("{x:.1}")),
        0.1..10.0 => trim(&format!("{x:.2}")),
        0.01..0.1 => trim(&format!("{x:.3}")),
        _ => format!("{x:.1e}").replace(".0e", "e"),
    }
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        // A power of ten beside a per cent sign takes two readings.
        small @ 1e-7..0.01 => format!("{small:.*}%", (1.0 - small.log10().floor()) as usize),
        other => format!("{}%", number(other)),
    }
}

/// A score, rounded down so that one miss among thousands is not 100%.
pub fn score(share: f64) -> String {
    format!("{}%", (share * 1000.0 + 1e-9).floor() / 10.0)
}

pub fn floor(floor: f64) -> String {
    if floor >= exl3_record::FLOOR_LIMIT { format!("over {:.0}%", floor * 100.0) } else { percent(floor) }
}

/// "1 gate", "2 gates".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Shows control characters, and those that reorder text, as symbols. Line ends and tabs stay.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        match c {
            '\n' | '\t' => shown.push(c),
            '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + u32::from(c))),
            '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                shown.extend(c.escape_unicode());
            }
            _ => shown.push(c),
        }
    }
    shown
}

pub fn one_line(text: &str) -> String {
    visible(text).trim_end().replace('\n', " ")
}

/// The end of a log, in at most `bytes` and a mark.
pub fn tail(log: &str, bytes: usize) -> String {
    match (log.len().saturating_sub(bytes)..log.len()).find(|&start| log.is_char_boundary(start)) {
        None | Some(0) => log.into(),
        Some(start) => format!("[{start} bytes are left out here; the log folder has them]\n{}", &log[start..]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_keep_their_side_of_one() {
        let shown = [0.0, 4.6e-5, 0.01, 0.3149, 0.9996, 1.0, 1.002, 10.0, 217.4, 3e9, f64::INFINITY].map(number);
        assert_eq!(shown, ["0", "4.6e-5", "0.01", "0.31", "0.9996", "1", "1.002", "10", "217", "3e9", "∞"]);
    }

    #[test]
    fn one_miss_is_never_a_full_score() {
        assert_eq!([score(0.99999), score(0.97), score(1.0)], ["99.9%", "97%", "100%"]);
        assert_eq!([percent(7.1e-5), percent(6.04e-8), percent(0.00131)], ["0.0071%", "0.0000060%", "0.13%"]);
    }

    #[test]
    fn a_log_is_cut_between_characters() {
        assert!(tail("ééé", 3).ends_with("]\né"));
        assert_eq!(tail("ééé", 6), "ééé");
    }
}
