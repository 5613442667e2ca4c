//! A digest of the code around a mutant, by which a waiver can tell that its reason needs reading again.

use std::collections::{BTreeSet, HashMap};

/// A function, constant or field: its name, and its text without comments.
pub(super) type Definition<'c> = (&'c str, &'c str);

pub(super) struct Fingerprints<'c> {
    definitions: &'c [Definition<'c>],
    /// Indices of the definitions, by their names and by each word that they hold.
    named: HashMap<&'c str, Vec<usize>>,
    mentioning: HashMap<&'c str, Vec<usize>>,
    known: HashMap<&'c str, String>,
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect()
}

impl<'c> Fingerprints<'c> {
    pub fn new(definitions: &'c [Definition<'c>]) -> Self {
        let (mut named, mut mentioning) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, &(name, text)) in definitions.iter().enumerate() {
            named.entry(name).or_default().push(index);
            words(text).into_iter().for_each(|word| mentioning.entry(word).or_default().push(index));
        }
        Self { definitions, named, mentioning, known: HashMap::new() }
    }

    /// Covers the owner, what it names and what names it. Layout and the order of definitions do not count.
    pub fn of(&mut self, owner: &'c str) -> String {
        let Self { definitions, named, mentioning, known } = self;
        let digest = || {
            let own = named.get(owner).into_iter().flatten();
            let used = own.clone().flat_map(|&index| words(definitions[index].1)).filter_map(|word| named.get(word));
            let related = own.chain(used.flatten()).chain(mentioning.get(owner).into_iter().flatten());
            let texts: BTreeSet<String> =
                related.map(|&index| definitions[index].1.split_whitespace().collect()).collect();
            blake3::hash(Vec::from_iter(texts).join(" ").as_bytes()).to_hex()[..12].to_owned()
        };
        known.entry(owner).or_insert_with(digest).clone()
    }
}
