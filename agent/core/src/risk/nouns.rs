//! Reads a name that has no verb, such as `directory_tree` or `python_repl`.

use super::objects::{CODE, MONEY, QUERY_LANGUAGES};
use super::words::WordList;
use super::{Class, Reading};

/// Nouns for something to look at, or for something that looks.
pub(super) static FACTS: WordList = WordList::new(
    "status stats statistic info information detail schema spec metadata log history summary \
     overview version health metric usage doc documentation help pricing price balance tree news \
     weather time date output result report analysis analytics insight trend transcript guide \
     instruction example reference definition diagnostic error content structure outline \
     changelog timeline feed activity availability direction distance elevation matrix size length \
     ranking score rating recommendation suggestion comparison breakdown coverage progress \
     capability inventory catalog ticker chart candle holder quota cost uptime faq tutorial \
     message request discussion article paper headline listing dependency symbol keyword whois \
     reader finder viewer explorer inspector checker validator analyzer scraper crawler extractor \
     parser calculator converter retrieval validation discovery detection state data",
);

/// Words that pick some things out of many, as only a question does.
static QUALIFIERS: WordList = WordList::new(
    "my me recent latest current top trending popular related similar nearby available upcoming \
     historical daily by is has who what which where how",
);

static CHANGES: WordList = WordList::new(
    "management manager creation creator generation generator editor writer sender uploader \
     builder feedback",
);
static DELETIONS: WordList = WordList::new("deletion removal remover cleaner cancellation");
static RUNNERS: WordList = WordList::new(
    "execution executor runner sandbox control automation cli kubectl ssh sudo python query",
);

pub(super) fn read(name: &[&str]) -> Option<Reading> {
    let (class, noun) = if let Some(noun) = DELETIONS.last(name) {
        (Class::Destructive, noun)
    } else if let Some(noun) = CHANGES.last(name) {
        (Class::Write, noun)
    } else if let Some(noun) = fact(name) {
        (Class::Read, noun)
    } else if let Some(noun) = program(name) {
        (Class::Execute, noun)
    } else {
        (Class::Financial, MONEY.find(name)?)
    };
    let why = format!("name has no verb and says \"{noun}\"");
    // No description makes a read of `bash`.
    if CODE.last(name).is_some() {
        return Some(Reading::sure(Class::Execute, why));
    }
    Some(Reading::doubtful(class, why))
}

fn fact(name: &[&str]) -> Option<&'static str> {
    if name.iter().any(|word| may_be_verb(word)) {
        return None;
    }
    // One message or request is as likely to be sent as to be shown.
    let is_one_message = matches!(name.last(), Some(&("message" | "request")));
    if let Some(fact) = FACTS.last(name).filter(|_| !is_one_message) {
        return Some(fact);
    }
    QUALIFIERS.find(name).filter(|_| program(name).is_none())
}

fn program(name: &[&str]) -> Option<&'static str> {
    CODE.find(name)
        .or(QUERY_LANGUAGES.find(name))
        .or(RUNNERS.find(name))
}

/// Whether a word that we do not know has the form of a verb, as `anonymize` has.
fn may_be_verb(word: &str) -> bool {
    const ENDINGS: [&str; 4] = ["ate", "ize", "ise", "ify"];
    word.len() > 7 && word != "template" && ENDINGS.iter().any(|ending| word.ends_with(ending))
}
