//! How the thing that a verb acts on changes its class: `create_invoice` is no plain write.

use super::Class::{self, Destructive, Execute, Financial, Other, Read, Write};
use super::verbs::Verb;
use super::words::WordList;

/// Nouns that make any change a matter of money.
pub(super) static MONEY: WordList = WordList::new(
    "payment refund invoice charge payout fund money purchase billing bill checkout dispute \
     withdrawal deposit payroll loan trade subscription order usdc usdt eth btc sol crypto coupon \
     settlement portfolio credit debit cart bank transaction tx transfer swap bet collateral \
     liquidity leverage",
);

/// Nouns and verbs of money that have an everyday sense too.
static TWO_SENSES: WordList = WordList::new(
    "order subscription checkout crypto portfolio credit transfer swap charge mint tip transaction \
     leverage",
);

/// Words that show that the everyday sense is meant.
static NOT_MONEY: WordList = WordList::new(
    "notification webhook topic event newsletter feed pubsub sns channel thread sort work column \
     layer file issue repository repo ownership call style git branch battery face app project \
     domain certificate subscriber database db sql commit rollback begin task playback ticket \
     conversation slide tab page",
);

/// Things that are kept beside money, and move none.
static PAPERWORK: WordList = WordList::new(
    "note comment tag label webhook alert report category template attachment metadata tracking \
     contact timesheet",
);

/// Nouns for a program of any kind.
pub(super) static CODE: WordList = WordList::new(
    "command cmd script shell bash zsh powershell terminal repl javascript js applescript \
     interpreter osascript",
);

pub(super) static QUERY_LANGUAGES: WordList = WordList::new("sql cypher graphql psql ddl dml");

/// Where a "query" is a program that may also write.
pub(super) static DATABASES: WordList = WordList::new(
    "database db raw postgres postgresql pg mysql mariadb mssql sqlite oracle duckdb snowflake \
     bigquery athena clickhouse redshift neo warehouse",
);

/// Verbs that hand their object to something that acts on it.
static HANDING_OVER: WordList = WordList::new("send submit create write put post make open new");

/// One of `verbs`, beside one of `objects`, has this class and not its own.
struct Sense {
    verbs: &'static [&'static str],
    objects: WordList,
    class: Class,
}

const fn sense(verbs: &'static [&'static str], objects: &'static str, class: Class) -> Sense {
    Sense {
        verbs,
        objects: WordList::new(objects),
        class,
    }
}

static SENSES: [Sense; 16] = [
    sense(&["open", "close"], "position", Financial),
    sense(&["book"], "flight hotel ride trip ticket", Financial),
    sense(&["write"], "query", Execute),
    sense(&["create"], "execution deployment run", Execute),
    sense(&["send", "write", "interact"], "process stdin", Execute),
    sense(&["drop"], "drag browser element mouse", Write),
    sense(
        &["remove", "clear"],
        "formatting highlight untrash unfavorite unstar unpin unassign unarchive unblock unmute",
        Write,
    ),
    sense(
        &["apply"],
        "label tag style format formatting filter template theme edit diff suggestion color \
         texture material effect transition table text",
        Write,
    ),
    sense(
        &["start", "stop", "pause", "resume", "continue"],
        "conversation chat thread timer sprint playback music auth authentication watch",
        Write,
    ),
    sense(&["convert"], "issue task lead draft subtask", Write),
    sense(&["check"], "checkbox", Write),
    sense(&["watch"], "issue card page thread mailbox", Write),
    sense(&["open"], "node entity entry record memory", Read),
    sense(
        &["resolve"],
        "id name domain hostname dns address url uri handle symbol library selector",
        Read,
    ),
    sense(&["capture"], "screenshot snapshot screen", Read),
    sense(&["test"], "connection connectivity", Read),
];

/// What a verb does to `objects`, with the object that changed its class. `name` is the tool's.
pub(super) fn applied(
    verb: Verb,
    objects: &[&str],
    name: &[&str],
) -> (Class, Option<&'static str>) {
    let is_everyday = NOT_MONEY.has_any(objects) || NOT_MONEY.has_any(name);
    let money = objects
        .iter()
        .filter_map(|word| MONEY.get(word))
        .find(|noun| !(is_everyday && TWO_SENSES.has(noun)))
        .filter(|_| PAPERWORK.last(objects).is_none() || objects.contains(&"credit"));
    let program = CODE.find(objects).or(QUERY_LANGUAGES.find(objects));
    match verb.class {
        Financial if is_everyday && money.is_none() && TWO_SENSES.has(verb.word) => (Write, None),
        Write | Execute | Other if money.is_some() => (Financial, money),
        Destructive if money.is_some() && matches!(verb.word, "cancel" | "void") => {
            (Financial, money)
        }
        Write if program.is_some() && HANDING_OVER.has(verb.word) => (Execute, program),
        Read if verb.word == "query" => match program.or(DATABASES.find(objects)) {
            Some(engine) => (Execute, Some(engine)),
            None => (Read, None),
        },
        _ => other_sense(verb, objects)
            .or_else(|| other_sense(verb, name))
            .unwrap_or((verb.class, None)),
    }
}

fn other_sense(verb: Verb, objects: &[&str]) -> Option<(Class, Option<&'static str>)> {
    let mut senses = SENSES.iter().filter(|it| it.verbs.contains(&verb.word));
    senses.find_map(|sense| Some((sense.class, Some(sense.objects.find(objects)?))))
}

/// Evidence such as `name says "create" and "invoice"`.
pub(super) fn quote(source: &str, verb: Verb, object: Option<&str>) -> String {
    match object.filter(|object| *object != verb.word) {
        Some(object) => format!("{source} says \"{}\" and \"{object}\"", verb.word),
        None => format!("{source} says \"{}\"", verb.word),
    }
}
