//! Judges a series of calls as the daemon would, with counters of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::explain::{Explanation, FileTrace, ResultTrace, Step};
use super::settlement::{Ledger, Objection, settle};
use super::{
    Arguments, Charge, Counters, Example, ExampleArgs, Facts, File, Finding, Mount, Origins,
    Owners, Policy, Request, Retry, Ruling,
};
use crate::identity::ProcessId;
use crate::json::Json;
use crate::judge::CallKind;
use crate::record::{FindingRecord, Verdict};
use crate::risk;

/// How many calls are judged between two sweeps of the counters.
const SWEEP_EVERY: u64 = 4096;

pub struct Simulator<'p> {
    policy: &'p Policy,
    counters: Counters,
    /// Which of many hosts the calls now come from.
    host: Option<usize>,
    called: ByClient,
    shown: ByClient,
    former_names: HashMap<String, Vec<String>>,
    judged: u64,
}

/// By host and process.
type ByClient = HashMap<(Option<usize>, Option<ProcessId>), BTreeSet<String>>;

impl<'p> Simulator<'p> {
    pub fn new(policy: &'p Policy) -> Self {
        Self {
            policy,
            counters: Counters::default(),
            host: None,
            called: HashMap::new(),
            shown: HashMap::new(),
            former_names: HashMap::new(),
            judged: 0,
        }
    }

    /// The records that follow are this host's. Hosts share only the fleet's counters.
    pub fn switch_host(&mut self, host: usize) {
        self.host = Some(host);
    }

    /// Takes in a record of secrets, which counts for `agent.secrets[]` if they reached the client.
    pub fn note_finding(&mut self, found: &FindingRecord) {
        let shown = self.shown.entry((self.host, found.client)).or_default();
        shown.extend(found.shown().cloned());
    }

    /// A path that a made-up example does not list is taken to be no link.
    pub fn judge(&mut self, example: &Example) -> Explanation {
        self.judge_with(example, &mut |path| Some(path.into()))
    }

    /// `resolve` is asked about the paths that a made-up example does not list.
    pub fn judge_with(
        &mut self,
        example: &Example,
        resolve: &mut dyn FnMut(&str) -> Option<String>,
    ) -> Explanation {
        self.judge_example(example, resolve, false)
    }

    /// Also asks `resolve` about the paths that a record does not list, and says so if it did.
    pub fn replay(
        &mut self,
        example: &Example,
        resolve: &mut dyn FnMut(&str) -> Option<String>,
    ) -> Explanation {
        self.judge_example(example, resolve, true)
    }

    fn judge_example(
        &mut self,
        example: &Example,
        resolve: &mut dyn FnMut(&str) -> Option<String>,
        may_resolve_now: bool,
    ) -> Explanation {
        self.judged += 1;
        if self.judged.is_multiple_of(SWEEP_EVERY) {
            self.counters.sweep(example.time);
        }
        let names = example.names();
        if let [name, others @ ..] = &names[..]
            && !others.is_empty()
        {
            let others = others.iter().map(ToString::to_string).collect();
            self.former_names.insert(name.to_string(), others);
        }
        let code = example.code.as_ref();
        let selection = self.policy.select_for_code(&names, code, &example.caller);
        let server = example.server.as_ref();
        let id = server.map(|server| format!("{server}/{}", example.name));
        let client = (self.host, example.caller.process);
        let mut called = BTreeSet::new();
        if selection.reads_history() {
            let seen = self.called.get(&client);
            called.extend(seen.into_iter().flatten().chain(&example.called).cloned());
        }
        let mut facts = ExampleFacts {
            example,
            former_names: &self.former_names,
            resolve,
            may_resolve_now,
            resolved_now: false,
            resolved: BTreeMap::new(),
            lacks: BTreeSet::new(),
        };
        if selection.reads_code() {
            facts.stated("code", code);
        }
        let mut secrets = BTreeSet::from_iter(example.secrets.iter().cloned());
        secrets.extend(self.shown.get(&client).into_iter().flatten().cloned());
        let request = request(example, id.as_deref(), &called, &secrets);
        let mut evaluation = selection.evaluate_tracing(request, &mut facts, true);
        let ExampleFacts {
            resolved,
            resolved_now,
            mut lacks,
            ..
        } = facts;
        lacks.extend(evaluation.lacks.iter().map(|path| (*path).to_owned()));
        let mut explanation = self.explain(example, &mut evaluation.rulings);
        if explanation.verdict == Verdict::Allow && example.kind == CallKind::Tool {
            let history = self.called.entry(client).or_default();
            history.extend(id.clone());
        }
        let values = evaluation.values.into_iter();
        explanation.values = values
            .map(|(path, json)| (path.into(), json.into()))
            .collect();
        if let Some(result) = &example.result {
            let mut text = Vec::new();
            crate::json::quote(result, &mut text);
            let tool = Some(example.name.as_str()).filter(|_| example.kind == CallKind::Tool);
            explanation.result = ResultTrace::of(selection.exposures(&text, tool, || example.time));
        }
        explanation.resolved = resolved;
        explanation.resolved_now = resolved_now;
        explanation.lacks = lacks.into_iter().collect();
        explanation
    }

    fn explain(&mut self, example: &Example, rulings: &mut [Ruling<'_>]) -> Explanation {
        let mut owners = Owners::new(example.server.as_ref(), &example.caller, &example.session);
        if let Some(host) = self.host {
            owners = owners.on_host(host);
        }
        let mut ledger = ExampleLedger {
            example,
            owners,
            counters: &mut self.counters,
        };
        // `settle` stops at the first full limit, and an explanation shows those of every file.
        let full_limits: Vec<_> = rulings
            .iter_mut()
            .map(|it| ledger.trace_limits(it))
            .collect();
        let settlement = settle(rulings, example.continuation, &mut ledger);
        for (ruling, full_limit) in rulings.iter_mut().zip(full_limits) {
            ruling.denial = ruling.denial.take().or(full_limit);
        }
        let mut explanation = Explanation {
            would: settlement.observed.iter().map(|it| it.verdict).max(),
            files: self
                .policy
                .files
                .iter()
                .map(|file| trace(file, rulings))
                .collect(),
            ..Explanation::default()
        };
        if let Some(Objection { verdict, finding }) = settlement.enforced {
            explanation.verdict = verdict;
            explanation.rule = Some(finding.rule.as_str().into());
            explanation.reason = Some(finding.reason.to_string());
            explanation.message = Some(finding.message());
        }
        explanation
    }
}

struct ExampleLedger<'s> {
    example: &'s Example,
    owners: Owners,
    counters: &'s mut Counters,
}

impl ExampleLedger<'_> {
    /// Adds a step for each of the file's limits, up to the first that is full, and gives that one.
    fn trace_limits<'a>(&mut self, ruling: &mut Ruling<'a>) -> Option<Finding<'a>> {
        if ruling.denial.is_some() || self.example.continuation {
            return None;
        }
        for charge in &ruling.charges {
            let full = self.check(std::slice::from_ref(charge)).err();
            let outcome = if full.is_some() { "fired" } else { "passed" };
            ruling
                .steps
                .push(Step::new(&charge.limit.id, outcome, Vec::new()));
            if full.is_some() {
                return full;
            }
        }
        None
    }
}

impl<'a> Ledger<'a> for ExampleLedger<'_> {
    fn was_charged(&self, _: &Charge<'a>) -> bool {
        self.example.continuation
    }

    fn was_approved(&mut self, file: &File) -> bool {
        self.example.approved && file.enforced
    }

    fn check(&mut self, charges: &[Charge<'a>]) -> Result<(), Finding<'a>> {
        self.counters
            .check(&self.owners, charges, self.example.time)
    }

    fn charge(&mut self, charges: Vec<Charge<'a>>) -> Result<(), Finding<'a>> {
        self.check(&charges)?;
        let now = self.example.time;
        for charge in charges.iter().filter(|charge| !charge.repeats) {
            let owner = self.owners.of(charge.counter.scope);
            let windows = &charge.counter.windows;
            self.counters
                .add(owner, &charge.key, windows, charge.amount, now);
        }
        Ok(())
    }

    fn approve(&mut self, mut why: Finding<'a>, _: Vec<Vec<String>>) -> Result<(), Objection<'a>> {
        why.retry = Retry::Approved("ID".into());
        Err(Objection::pending(why))
    }
}

impl<'a> Ruling<'a> {
    /// The file's verdict and the reason for it, unless that is `allow`.
    pub fn stop(&self) -> Option<(Verdict, &Finding<'a>)> {
        match &self.denial {
            Some(finding) => Some((Verdict::Deny, finding)),
            None => Some((Verdict::Pending, self.approval.as_ref()?)),
        }
    }
}

fn request<'a>(
    example: &'a Example,
    id: Option<&'a str>,
    called: &'a BTreeSet<String>,
    secrets: &'a BTreeSet<String>,
) -> Request<'a> {
    let args = match &example.args {
        ExampleArgs::Whole(json)
        | ExampleArgs::Recorded {
            whole: Some(json), ..
        } => Arguments::Whole(Json::parse_lenient(json.as_bytes()).ok()),
        ExampleArgs::Recorded { kept, .. } => Arguments::Kept(kept),
    };
    let mut class = None;
    if example.kind == CallKind::Tool {
        class = example
            .class
            .or_else(|| Some(risk::classify_name(&example.name).class));
    }
    // A record that names no client does not tell whose history counts.
    let has_history =
        matches!(example.args, ExampleArgs::Whole(_)) || example.caller.process.is_some();
    Request {
        kind: example.kind,
        name: &example.name,
        id,
        class,
        args,
        called: if has_history { Some(called) } else { None },
        secrets: if has_history { Some(secrets) } else { None },
        changed: example.changed,
        poisoned: example.poisoned,
        unconfined: example.unconfined.as_deref(),
        now: example.time,
    }
}

fn trace(file: &File, rulings: &[Ruling<'_>]) -> FileTrace {
    let ruling = rulings
        .iter()
        .find(|ruling| std::ptr::eq(ruling.file, file));
    let stop = ruling.and_then(Ruling::stop);
    FileTrace {
        name: file.name.clone(),
        path: file.path.clone(),
        enforced: file.enforced,
        applies: ruling.is_some(),
        verdict: stop.map_or(Verdict::Allow, |(verdict, _)| verdict),
        rule: stop.map(|(_, finding)| finding.rule.as_str().into()),
        line: stop.map(|(_, finding)| finding.rule.line()),
        reason: stop.map(|(_, finding)| finding.reason.to_string()),
        steps: ruling
            .map(|ruling| ruling.steps.clone())
            .unwrap_or_default(),
    }
}

struct ExampleFacts<'a> {
    example: &'a Example,
    former_names: &'a HashMap<String, Vec<String>>,
    resolve: &'a mut dyn FnMut(&str) -> Option<String>,
    may_resolve_now: bool,
    resolved_now: bool,
    resolved: BTreeMap<String, Option<String>>,
    lacks: BTreeSet<String>,
}

impl ExampleFacts<'_> {
    fn is_recorded(&self) -> bool {
        matches!(self.example.args, ExampleArgs::Recorded { .. })
    }

    fn stated<T>(&mut self, name: &str, fact: Option<T>) -> Option<T> {
        if fact.is_none() && self.is_recorded() {
            self.lacks.insert(name.into());
        }
        fact
    }
}

impl Facts for ExampleFacts<'_> {
    fn resolve(&mut self, path: &str) -> Option<String> {
        let real = match self.example.resolved.get(path) {
            Some(real) => real.clone(),
            None if self.is_recorded() && self.may_resolve_now => {
                self.resolved_now = true;
                let real = (self.resolve)(path);
                self.stated("resolved", real)
            }
            None if self.is_recorded() => self.stated("resolved", None),
            None => (self.resolve)(path),
        };
        self.resolved.insert(path.into(), real.clone());
        real
    }

    /// A record lists a tree's top only if that was a link.
    fn resolve_tree(&mut self, top: &str) -> Option<String> {
        match self.example.resolved.get(top) {
            None if !self.is_recorded() => (self.resolve)(top),
            None if self.may_resolve_now && self.example.resolved.is_empty() => {
                let real = (self.resolve)(top)?;
                self.resolved_now |= real != top;
                Some(real)
            }
            listed => listed?.clone(),
        }
    }

    fn resolve_tree_on_host(&mut self, top: &str) -> Option<String> {
        self.example.resolved_on_host.get(top).cloned()
    }

    fn mount_of(&mut self, path: &str) -> Option<Option<Mount>> {
        Some(Mount::holding(&self.example.mounts, path).cloned())
    }

    fn former_names(&mut self, server: &str) -> Vec<String> {
        self.former_names.get(server).cloned().unwrap_or_default()
    }

    fn home(&mut self) -> Option<String> {
        self.stated("${home}", self.example.caller.home.clone())
    }

    fn project(&mut self) -> Option<String> {
        // The project is looked for with the origins, so a record with only those had none.
        if self.example.origins.is_some() {
            return self.example.project.clone();
        }
        self.stated("${project}", self.example.project.clone())
    }

    fn origins(&mut self) -> Option<Origins> {
        if self.example.server.is_some() && !Origins::exist_for_any(&self.example.names()) {
            return None;
        }
        self.stated("origins", self.example.origins.clone())
    }
}
