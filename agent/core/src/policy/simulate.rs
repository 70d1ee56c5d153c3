//! Judges a series of calls as the daemon would, with counters of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::explain::{Explanation, FileTrace, Step};
use super::{
    Arguments, Counters, Example, ExampleArgs, Facts, File, Finding, Origins, Owners, Policy,
    Request, Retry, Ruling,
};
use crate::identity::ProcessId;
use crate::json::Json;
use crate::judge::CallKind;
use crate::record::Verdict;
use crate::risk;

/// How many calls are judged between two sweeps of the counters.
const SWEEP_EVERY: u64 = 4096;

pub struct Simulator<'p> {
    policy: &'p Policy,
    counters: Counters,
    called: HashMap<Option<ProcessId>, BTreeSet<String>>,
    former_names: HashMap<String, String>,
    judged: u64,
}

impl<'p> Simulator<'p> {
    pub fn new(policy: &'p Policy) -> Self {
        Self {
            policy,
            counters: Counters::default(),
            called: HashMap::new(),
            former_names: HashMap::new(),
            judged: 0,
        }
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
        let names: Vec<_> = example
            .server
            .iter()
            .chain(&example.former_name)
            .cloned()
            .collect();
        if let [name, former] = &names[..] {
            self.former_names
                .insert(name.to_string(), former.to_string());
        }
        let selection = self.policy.select_for(&names, &example.caller);
        let id = example
            .server
            .as_ref()
            .map(|server| format!("{server}/{}", example.name));
        let mut called = BTreeSet::new();
        if selection.reads_history() {
            let seen = self
                .called
                .get(&example.caller.process)
                .into_iter()
                .flatten();
            called.extend(seen.chain(&example.called).cloned());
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
        let request = request(example, id.as_deref(), &called);
        let mut evaluation = selection.evaluate_tracing(request, &mut facts, true);
        facts
            .lacks
            .extend(evaluation.lacks.iter().map(|path| (*path).to_owned()));

        let ExampleFacts {
            resolved,
            resolved_now,
            lacks,
            ..
        } = facts;
        let mut explanation = self.settle(example, &mut evaluation.rulings);
        if explanation.verdict == Verdict::Allow && example.kind == CallKind::Tool {
            let history = self.called.entry(example.caller.process).or_default();
            history.extend(id.clone());
        }
        let values = evaluation.values.into_iter();
        explanation.values = values
            .map(|(path, json)| (path.into(), json.into()))
            .collect();
        explanation.resolved = resolved;
        explanation.resolved_now = resolved_now;
        explanation.lacks = lacks.into_iter().collect();
        explanation
    }

    fn settle(&mut self, example: &Example, rulings: &mut [Ruling<'_>]) -> Explanation {
        let owners = Owners::new(example.server.as_ref(), &example.caller, &example.session);
        let is_enforced = |ruling: &&Ruling<'_>| ruling.file.enforced;
        // As in the daemon, a rule's denial is reported ahead of another file's limit.
        let by_rule = rulings
            .iter()
            .filter(is_enforced)
            .find_map(|ruling| ruling.denial.clone());
        for ruling in rulings.iter_mut() {
            if example.continuation {
                ruling.charges.clear();
            }
            if example.continuation || (example.approved && ruling.file.enforced) {
                ruling.approval = None;
            }
            for charge in &ruling.charges {
                if ruling.denial.is_none() {
                    ruling.denial = self.counters.check(&owners, [charge], example.time).err();
                    let outcome = if ruling.denial.is_some() {
                        "fired"
                    } else {
                        "passed"
                    };
                    ruling
                        .steps
                        .push(Step::new(&charge.limit.id, outcome, Vec::new()));
                }
            }
        }
        let strictest = |enforced: bool| {
            let own = rulings
                .iter()
                .filter(|ruling| ruling.file.enforced == enforced);
            own.filter_map(Ruling::stop)
                .min_by_key(|(verdict, _)| std::cmp::Reverse(*verdict))
        };
        let stop = by_rule
            .as_ref()
            .map(|finding| (Verdict::Deny, finding))
            .or(strictest(true));
        if stop.is_none() {
            let passed = rulings.iter().filter(|ruling| ruling.stop().is_none());
            for charge in passed
                .flat_map(|ruling| &ruling.charges)
                .filter(|charge| !charge.repeats)
            {
                let (counter, amount) = (charge.counter, charge.amount);
                let owner = owners.of(counter.scope);
                self.counters
                    .add(owner, &charge.key, &counter.windows, amount, example.time);
            }
        }
        Explanation {
            verdict: stop.map_or(Verdict::Allow, |(verdict, _)| verdict),
            rule: stop.map(|(_, finding)| finding.rule.as_str().into()),
            reason: stop.map(|(_, finding)| finding.reason.to_string()),
            message: stop.map(|(verdict, finding)| message(verdict, finding.clone())),
            would: strictest(false).map(|(verdict, _)| verdict),
            files: self
                .policy
                .files
                .iter()
                .map(|file| trace(file, rulings))
                .collect(),
            ..Explanation::default()
        }
    }
}

impl<'a> Ruling<'a> {
    /// The file's verdict and the reason for it, unless that is `allow`.
    pub fn stop(&self) -> Option<(Verdict, &Finding<'a>)> {
        let denial = self.denial.as_ref().map(|finding| (Verdict::Deny, finding));
        denial.or(self
            .approval
            .as_ref()
            .map(|finding| (Verdict::Pending, finding)))
    }
}

fn request<'a>(
    example: &'a Example,
    id: Option<&'a str>,
    called: &'a BTreeSet<String>,
) -> Request<'a> {
    let args = match &example.args {
        ExampleArgs::Whole(json)
        | ExampleArgs::Recorded {
            whole: Some(json), ..
        } => Arguments::Whole(Json::parse_lenient(json.as_bytes()).ok()),
        ExampleArgs::Recorded { kept, .. } => Arguments::Kept(kept),
    };
    let by_name = || risk::classify_name(&example.name).class;
    let is_recorded = matches!(example.args, ExampleArgs::Recorded { .. });
    Request {
        kind: example.kind,
        name: &example.name,
        id,
        class: (example.kind == CallKind::Tool).then(|| example.class.unwrap_or_else(by_name)),
        args,
        called: (!is_recorded || example.caller.process.is_some()).then_some(called),
        changed: example.changed,
        now: example.time,
    }
}

fn message(verdict: Verdict, mut finding: Finding<'_>) -> String {
    if verdict == Verdict::Pending {
        finding.retry = Retry::Approved("ID".into());
    }
    finding.message()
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
    former_names: &'a HashMap<String, String>,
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

    fn former_names(&mut self, server: &str) -> Vec<String> {
        Vec::from_iter(self.former_names.get(server).cloned())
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
        if !self.example.server.as_ref().is_none_or(Origins::exist_for) {
            return None;
        }
        self.stated("origins", self.example.origins.clone())
    }
}
