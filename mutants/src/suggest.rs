//! "Did you mean" for keys and names.

/// The known word that is most like a mistyped one, if any is close.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness = |other: &str| {
        let other = other.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&word, &other);
        if word.len() >= 3 && (other.contains(&word) || word.starts_with(&other)) { edits.max(0.6) } else { edits }
    };
    let scored = known.into_iter().map(|other| (likeness(other), other)).filter(|(score, _)| *score >= 0.6);
    scored.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, other)| other)
}

/// The message for a `kind` of thing (a gate, a mutant, a key) that is not among those known.
pub fn unknown_name<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 20;
    let known: Vec<_> = known.into_iter().collect();
    let hint = match closest(name, known.iter().copied()) {
        Some(other) => format!("did you mean `{other}`?"),
        None if known.is_empty() => format!("no {kind} is defined"),
        None if known.len() > SHOWN => format!("expected one of {}, …", known[..SHOWN].join(", ")),
        None => format!("expected one of {}", known.join(", ")),
    };
    format!("unknown {kind} `{name}`; {hint}")
}
