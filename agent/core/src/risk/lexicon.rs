//! The vocabulary of tool names: ordinary English and computing words, never a tool's own name.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::{Class, words};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Verb {
    pub word: &'static str,
    pub class: Class,
    /// Also a common noun, like `run` in `get_run`.
    pub also_noun: bool,
}

/// For each class: words that are only verbs, then those that are nouns too.
const VERBS: [(Class, &str, &str); 6] = [
    (
        Class::Read,
        "get retrieve describe fetch show find inspect obtain explain compare analyze analyse \
         summarize summarise calculate compute validate verify detect identify discover explore browse \
         display enumerate examine extract determine locate peek poll recall recommend suggest \
         predict parse ls cat grep whoami read translate convert decode encode geocode render transcribe \
         classify investigate diagnose disassemble decompile rerank",
        "list search query view check count lookup look diff preview estimate download export scan ping \
         tail screenshot quote filter match audit lint measure forecast research scrape crawl trace watch \
         monitor aggregate blame glob stat echo snapshot",
    ),
    (
        Class::Write,
        "create add write insert edit modify rename append prepend put save send submit publish unpublish \
         assign unassign attach detach enable disable configure register upsert replace manage approve reject \
         invite merge mkdir move generate make duplicate activate deactivate connect disconnect authenticate \
         authorize subscribe unsubscribe follow unfollow mute unmute unlock unlink unpin unstar unarchive \
         unblock initialize init ingest remember memorize notify acknowledge dismiss reopen resolve close \
         click hover drag press fill navigate scroll tap swipe toggle adjust annotate associate \
         increment decrement migrate restore rotate accept decline finalize finalise compose \
         mutate alter reorder enroll enrol redact resend escalate expose unexpose resize define place initiate \
         handle invalidate renew expire suspend unsuspend unban kick restrict persist \
         upvote downvote retweet repost reschedule reassign rewrite amend bind unbind customize \
         instantiate transform refactor chmod chown allocate reserve mark snooze silence ack \
         respond onboard",
        "set update upload post push pull reply comment commit patch copy clone fork import store sync change \
         flag label tag link pin star like share archive transition schedule record log draft grant lock block \
         ban book checkout switch type select open react vote forward rebase stash index backup login logout \
         mount cp mv complete new design draw load refresh split tweet broadcast \
         join leave allow deny sign checkin setup signup",
    ),
    (
        Class::Execute,
        "execute exec eval evaluate invoke rerun restart reboot redeploy spawn compile install provision \
         apply resume retry interpret interrupt promote",
        "run start stop pause launch trigger deploy build rebuild call dispatch rollback rollout scale upgrade \
         test shutdown ssh",
    ),
    (
        Class::Destructive,
        "delete del remove rm rmdir destroy erase wipe purge prune truncate terminate kill revoke uninstall \
         unregister deregister deprovision decommission discard forget evict expunge overwrite unset cancel \
         abort nuke shred teardown void dispose undeploy",
        "drop clear reset flush revert trash clean cleanup empty",
    ),
    (
        Class::Financial,
        "pay buy sell withdraw donate reimburse disburse redeem repay borrow lend unstake liquidate",
        "refund charge purchase transfer trade swap deposit payout stake mint bid tip topup",
    ),
    (Class::Other, "wait sleep think confirm", ""),
];

/// Nouns that, with no verb beside them, name something to look at.
pub(crate) const FACTS: &str = "status stats statistics info information detail schema spec metadata log history \
    summary overview version health metric usage doc documentation help pricing balance tree news weather time \
    output result";

/// Nouns that make any change a matter of money.
pub(crate) const MONEY: &str = "payment refund invoice charge payout fund money purchase billing bill checkout \
    dispute withdrawal deposit payroll loan trade subscription order usdc usdt eth btc sol crypto coupon \
    settlement portfolio credit debit cart bank transaction transfer swap bet collateral";

/// Nouns and verbs of money that have an everyday sense too.
pub(crate) const TWO_SENSES: &str =
    "order subscription checkout crypto portfolio credit transfer swap charge mint tip transaction";

/// Words that show that the everyday sense is meant.
pub(crate) const NOT_MONEY: &str = "notification webhook topic event newsletter feed pubsub sns channel thread sort \
    work column layer file issue repository repo ownership call style git branch battery face app project domain \
    certificate subscriber database db sql commit rollback begin";

/// Nouns for something that runs.
pub(crate) const CODE: &str = "command cmd script shell bash powershell terminal repl sql cypher javascript js \
    applescript execution graphql kubectl cli psql interpreter osascript";

/// Verbs that hand their object to something that acts on it.
pub(crate) const HANDING_OVER: &str = "send submit create write put post make open new";

/// Verbs that replace what was there, which is all that `destructiveHint` need mean.
pub(crate) const OVERWRITING: &str = "update edit write move upsert patch modify rename";

/// Where a "query" is a program that may also write.
pub(crate) const DATABASES: &str = "database db raw postgres postgresql pg mysql mssql sqlite oracle duckdb \
    snowflake bigquery athena clickhouse redshift neo warehouse";

/// Verbs that say little: "Generate a report" and "Open a file" may well only read.
pub(crate) const VAGUE: &str = "generate make open select build compose resolve complete pull new test evaluate \
    apply call connect navigate type log record index provide give tell return report query convert \
    define load initiate handle refresh";

static BY_WORD: LazyLock<HashMap<&str, Verb>> = LazyLock::new(|| {
    let mut verbs = HashMap::new();
    for (class, only_verbs, also_nouns) in VERBS {
        for (list, also_noun) in [(only_verbs, false), (also_nouns, true)] {
            verbs.extend(list.split_whitespace().map(|word| {
                (
                    word,
                    Verb {
                        word,
                        class,
                        also_noun,
                    },
                )
            }));
        }
    }
    verbs
});

/// The verb with exactly this form. In a name, `runs` and `deleted` are not verbs.
pub(crate) fn verb(word: &str) -> Option<Verb> {
    BY_WORD.get(word).copied()
}

/// The verb in a word such as `deletefile` or `bulkdelete`. Short verbs hide in too many nouns.
pub(crate) fn glued_verb(word: &str) -> Option<Verb> {
    const ENDINGS: [&str; 9] = ["s", "es", "d", "r", "rs", "ed", "er", "ers", "ing"];
    [
        "delete", "remove", "destroy", "execute", "create", "update", "flush",
    ]
    .into_iter()
    .find(|verb| {
        word.ends_with(verb)
            || word
                .strip_prefix(verb)
                .is_some_and(|rest| !ENDINGS.contains(&rest))
    })
    .and_then(verb)
}

/// The verb in a word such as `reinvite` or `unwatch`. Redoing a read may write, as `review` does.
pub(crate) fn prefixed_verb(word: &str) -> Option<Verb> {
    let again = word.strip_prefix("re").and_then(verb);
    let undone = word.strip_prefix("un").and_then(verb).map(|verb| Verb {
        class: verb.class.max(Class::Write),
        ..verb
    });
    again.filter(|verb| verb.class != Class::Read).or(undone)
}

/// The verb as prose has it: "delete" or "deletes".
pub(crate) fn inflected_verb(word: &str) -> Option<Verb> {
    words::stems(word).find_map(|stem| verb(&stem).or_else(|| reporting_verb(&stem)))
}

/// These open many descriptions of tools that read, and mean something else in a name.
fn reporting_verb(stem: &str) -> Option<Verb> {
    let words = ["return", "provide", "give", "tell", "report"];
    Some(Verb {
        word: words.into_iter().find(|word| *word == stem)?,
        class: Class::Read,
        also_noun: false,
    })
}

/// Joins a verb to its particle: `check_out` is no check, and `tear_down` destroys.
pub(crate) fn join_particles(mut words: Vec<String>) -> Vec<String> {
    words.dedup_by(|particle, word| {
        let joins =
            has("out in up down back", particle) && verb(&format!("{word}{particle}")).is_some();
        if joins {
            word.push_str(particle);
        }
        joins
    });
    words
}

pub(crate) fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|entry| entry == word)
}

/// The first entry of `list` that is among `words`, in the singular or the plural.
pub(crate) fn find(list: &'static str, words: &[String]) -> Option<&'static str> {
    words
        .iter()
        .flat_map(|word| words::stems(word))
        .find_map(|stem| list.split_whitespace().find(|entry| *entry == stem))
}

/// What a verb does to these objects, with the object that changed its class.
pub(crate) fn applied(verb: Verb, objects: &[String]) -> (Class, Option<&'static str>) {
    let other_sense = find(NOT_MONEY, objects).is_some();
    let money = find(MONEY, objects).filter(|noun| !(other_sense && has(TWO_SENSES, noun)));
    let code = find(CODE, objects);
    match verb.class {
        Class::Financial if other_sense && money.is_none() && has(TWO_SENSES, verb.word) => {
            (Class::Write, None)
        }
        Class::Write | Class::Execute | Class::Other if money.is_some() && verb.word != "wait" => {
            (Class::Financial, money)
        }
        Class::Destructive if money.is_some() && has("cancel void", verb.word) => {
            (Class::Financial, money)
        }
        Class::Write if verb.word == "close" && find("position", objects).is_some() => {
            (Class::Financial, Some("position"))
        }
        Class::Write if code.is_some() && has(HANDING_OVER, verb.word) => (Class::Execute, code),
        Class::Write if verb.word == "write" && find("query", objects).is_some() => {
            (Class::Execute, Some("query"))
        }
        Class::Read if verb.word == "query" => match code.or(find(DATABASES, objects)) {
            Some(engine) => (Class::Execute, Some(engine)),
            None => (Class::Read, None),
        },
        class => (class, None),
    }
}

/// Evidence such as `name says "create" and "invoice"`.
pub(crate) fn quote(source: &str, verb: Verb, object: Option<&str>) -> String {
    match object.filter(|object| *object != verb.word) {
        Some(object) => format!("{source} says \"{}\" and \"{object}\"", verb.word),
        None => format!("{source} says \"{}\"", verb.word),
    }
}
