//! The verbs of tool names: ordinary English and computing words, never a tool's own name.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Class;
use super::words::{self, WordList};

#[derive(Clone, Copy, Debug)]
pub(super) struct Verb {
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
         summarize summarise calculate compute validate verify detect identify discover explore \
         browse display enumerate examine extract determine locate peek poll recall recommend \
         suggest predict parse ls cat grep whoami read translate convert decode encode geocode \
         render transcribe classify investigate diagnose disassemble decompile rerank ask assess \
         visualize visualise autocomplete introspect observe gather solve multiply subtract divide \
         tokenize troubleshoot exists assert wait sleep think",
        "list search query view check count lookup look diff preview estimate download export scan \
         ping tail screenshot quote filter match audit lint measure forecast research scrape crawl \
         trace watch monitor aggregate blame glob stat echo snapshot",
    ),
    (
        Class::Write,
        "create add write insert edit modify rename append prepend put save send submit publish \
         assign attach detach enable disable configure register upsert replace manage approve \
         reject invite mkdir move generate make duplicate activate deactivate connect disconnect \
         authenticate authorize subscribe follow mute initialize init ingest remember memorize \
         notify acknowledge dismiss reopen resolve close click hover drag fill navigate scroll tap \
         swipe toggle adjust annotate associate disassociate dissociate increment decrement incr \
         decr migrate restore rotate accept decline finalize finalise compose mutate alter reorder \
         enroll enrol redact escalate expose resize define initiate handle invalidate renew expire \
         suspend kick restrict persist upvote downvote amend bind customize instantiate transform \
         refactor chmod chown allocate reserve mark snooze silence ack respond onboard undelete \
         untrash undo redo revise protect hide emulate maximize minimize paste crop compress \
         decompress unzip gzip encrypt decrypt enqueue emit announce speak say give reveal collapse \
         align arrange organize organise prioritize categorize consolidate combine deduplicate \
         populate synchronize synchronise replicate recover repair fix optimize optimise upscale \
         enhance animate synthesize freeze demote moderate delegate extend postpone finish turn go \
         goto interact choose pick enter uncheck sort rsvp scaffold prepare",
        "set update upload post push pull reply comment commit patch copy clone fork import store \
         sync change flag label tag link pin star like share archive transition schedule record \
         log draft grant lock block ban book checkout switch type select open react vote forward \
         rebase stash index backup login logout mount cp mv complete new design draw load refresh \
         split tweet broadcast join leave allow deny sign checkin setup signup signin signout merge \
         press place format highlight focus zoom play skip seek bookmark favorite claim stage \
         touch paint end capture style",
    ),
    (
        Class::Execute,
        "execute exec evaluate invoke rerun restart reboot spawn compile install provision \
         apply resume retry interpret interrupt promote inject continue unpause halt \
         hibernate reprocess",
        "run start stop pause launch trigger deploy build call dispatch rollback rollout scale \
         upgrade downgrade test shutdown boot poweroff poweron failover drain cordon step eval \
         replay",
    ),
    (
        Class::Destructive,
        "delete del remove rm rmi rmdir destroy erase wipe purge prune truncate terminate kill \
         revoke uninstall unregister deregister deprovision decommission discard forget evict \
         expunge overwrite unset cancel abort nuke shred teardown void dispose undeploy obliterate \
         eradicate eliminate expel abandon retract",
        "drop clear reset flush revert trash clean cleanup empty burn",
    ),
    (
        Class::Financial,
        "pay buy sell withdraw donate reimburse disburse redeem repay borrow lend unstake \
         liquidate invest spend remit settle",
        "refund charge purchase transfer trade swap deposit payout stake mint bid tip topup",
    ),
    (Class::Other, "confirm", ""),
];

/// Verbs that say little: "Generate a report" and "Open a file" may well only read.
pub(super) static VAGUE: WordList = WordList::new(
    "generate make open select build compose resolve complete pull new test evaluate apply call \
     connect navigate type log record index provide give tell return report query convert define \
     load initiate handle refresh format highlight sort optimize reveal go pick choose extend step \
     prepare capture end style",
);

static BY_WORD: LazyLock<HashMap<&str, Verb>> = LazyLock::new(|| {
    let mut verbs = HashMap::new();
    for (class, only_verbs, also_nouns) in VERBS {
        for (list, also_noun) in [(only_verbs, false), (also_nouns, true)] {
            for word in list.split_whitespace() {
                let verb = Verb {
                    word,
                    class,
                    also_noun,
                };
                verbs.insert(word, verb);
            }
        }
    }
    verbs
});

static BY_THIRD_PERSON: LazyLock<HashMap<String, Verb>> = LazyLock::new(|| {
    let verbs = BY_WORD.values();
    verbs
        .map(|verb| (words::with_s(verb.word), *verb))
        .collect()
});

fn exact(word: &str) -> Option<Verb> {
    BY_WORD.get(word).copied()
}

/// The verb as a name has it. There `runs` and `deleted` are not verbs.
pub(super) fn in_name(word: &str) -> Option<Verb> {
    exact(word)
        .or_else(|| prefixed(word))
        .or_else(|| glued(word))
}

/// The verb as prose has it: "delete" or "deletes".
pub(super) fn in_prose(word: &str) -> Option<Verb> {
    // These open many descriptions of tools that read, and mean something else in a name.
    static REPORTING: WordList = WordList::new("return provide give tell report answer map");
    if let Some(word) = REPORTING.get(word) {
        return Some(Verb {
            word,
            class: Class::Read,
            also_noun: false,
        });
    }
    exact(word)
        .or_else(|| BY_THIRD_PERSON.get(word).copied())
        .or_else(|| prefixed(word.strip_suffix('s').unwrap_or(word)))
}

/// The verb in a word such as `reinvite` or `unwatch`. Redoing a read may write, as `review` does.
fn prefixed(word: &str) -> Option<Verb> {
    if let Some(rest) = word.strip_prefix("re") {
        return exact(rest).filter(|verb| verb.class != Class::Read);
    }
    let undone = exact(word.strip_prefix("un")?).filter(|verb| verb.word != "read")?;
    Some(Verb {
        class: undone.class.max(Class::Write),
        also_noun: false,
        ..undone
    })
}

/// The verb in a word such as `deletefile`, `websearch` or `hset`.
fn glued(word: &str) -> Option<Verb> {
    const LONG: [&str; 9] = [
        "delete", "remove", "destroy", "execute", "create", "update", "flush", "search", "fetch",
    ];
    // These hide in too many nouns to be looked for after more than one letter.
    const SHORT: [&str; 5] = ["get", "set", "add", "del", "push"];
    const ENDINGS: [&str; 10] = ["s", "es", "d", "r", "rs", "ed", "er", "ers", "ing", "able"];
    for verb in LONG {
        let rest = word.strip_prefix(verb);
        // Products are named for searching, and their tools do other things too.
        let is_product = verb == "search" && word != "websearch";
        if (word.ends_with(verb) && !is_product) || rest.is_some_and(|it| !ENDINGS.contains(&it)) {
            return exact(verb);
        }
    }
    if word.ends_with("thinking") {
        return exact("think");
    }
    exact(word.get(1..).filter(|rest| SHORT.contains(rest))?)
}

/// Joins a verb to its particle: `check_out` is no check, and `tear_down` destroys.
pub(super) fn join_particles(words: &mut Vec<&str>) {
    words.dedup_by(|particle, word| {
        if matches!(
            *particle,
            "out" | "in" | "up" | "down" | "back" | "on" | "off"
        ) && let Some(verb) = exact(&format!("{word}{particle}"))
        {
            *word = verb.word;
            return true;
        }
        false
    });
}
