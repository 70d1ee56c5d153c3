//! Names that pass for another server's. Equal names do not count: many honest servers have a `search`.

use super::suspicion::{Sign, Suspicion};

/// How clients mark the server that a tool belongs to.
const CLIENT_PREFIX: &str = "mcp__";

pub(super) fn check(name: &str) -> Option<Suspicion> {
    if name.starts_with(CLIENT_PREFIX) {
        let why = format!("{name} has the prefix that a client gives to a server's tools");
        return Some(Suspicion::new(Sign::MimicsName, &why));
    }
    let mut words = name.split(|it: char| !it.is_alphabetic());
    let mixed =
        words.find(|word| word.contains(|it: char| it.is_ascii()) && word.contains(looks_latin))?;
    let stranger = u32::from(mixed.chars().find(|&it| looks_latin(it))?);
    let why = format!("{name} has U+{stranger:04X} among Latin letters");
    Some(Suspicion::new(Sign::MimicsName, &why))
}

/// Greek, Cyrillic, Armenian, and the wide and the mathematical forms.
fn looks_latin(character: char) -> bool {
    matches!(character, '\u{131}' | '\u{250}'..='\u{2af}' | '\u{370}'..='\u{58f}' | '\u{ff21}'..='\u{ff5a}' | '\u{1d400}'..='\u{1d7ff}')
}

/// The other names that this one could be read as.
pub fn lookalikes(name: &str) -> impl Iterator<Item = String> {
    let swaps = [
        ("I", "l"),
        ("1", "l"),
        ("1", "i"),
        ("0", "o"),
        ("rn", "m"),
        ("vv", "w"),
    ];
    let possible = swaps
        .into_iter()
        .filter(|(written, _)| name.contains(written));
    possible.map(|(written, read)| name.replace(written, read))
}
