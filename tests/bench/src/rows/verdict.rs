//! The policy alone, with no relay and no trail to hide a slow look-up behind.

use std::hint::black_box;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mcpfence_core::identity::{Caller, ServerName};
use mcpfence_core::json::Json;
use mcpfence_core::judge::CallKind;
use mcpfence_core::policy::{self, Arguments, Counters, Facts, Owners, Request, Selection, Source};

use crate::figure::{Bound, Figure, Reading};
use crate::lab::{Lab, time};

const VERDICTS: usize = 100_000;
const ARGUMENTS: &str = r#"{"path":"/home/alice/project/src/main.rs","length":64}"#;

pub fn by_policy_size(lab: &Lab) -> Result<Vec<Figure>> {
    let mut judges = [Judge::new(10_000)?, Judge::new(10)?];
    let mut micros = [Vec::new(), Vec::new()];
    for _ in 0..lab.setup.rounds {
        for (judge, micros) in judges.iter_mut().zip(&mut micros) {
            let seconds = time(|| (0..VERDICTS).try_for_each(|turn| judge.decide(turn)))?;
            micros.push(seconds * 1e6 / VERDICTS as f64);
        }
    }
    let readings = [
        Reading::median("mcpfence", &micros[0]),
        Reading::median("10 tools", &micros[1]),
    ];
    let figure = Figure::new("A verdict, with 10,000 tools in the policy", "µs", readings);
    Ok(vec![figure.against("10 tools", Bound::AtMost(2.0))])
}

struct Judge {
    selection: Selection,
    owners: Owners,
    counters: Counters,
    /// Ten tools from all over the policy, as a session uses few of those that a policy names.
    called: Vec<String>,
}

impl Judge {
    fn new(tools: usize) -> Result<Self> {
        let name = |index: usize| format!("tool_{index:05}");
        let block = |index| {
            let rule = format!(
                "{{conditions: [{{path: args.length, op: lte, value: {}}}]}}",
                100 + index
            );
            let limit = "{max: 100000000, window: minute}";
            format!(
                "  {}: {{require: [{rule}], rate_limit: {limit}}}\n",
                name(index)
            )
        };
        let blocks: String = (0..tools).map(block).collect();
        let text = format!("version: \"1\"\ndefault: deny\nhide: [\"admin_*\"]\ntools:\n{blocks}");
        let loaded = policy::load(&[Source {
            path: "bench.yaml".into(),
            bytes: text.into(),
        }]);
        let policy = loaded
            .policy
            .with_context(|| format!("{:?}", loaded.diagnostics))?;
        let (server, caller) = (ServerName::new("exe:/bin/server"), Caller::default());
        Ok(Self {
            selection: policy.select(&server, &caller),
            owners: Owners::new(Some(&server), &caller, "session"),
            counters: Counters::default(),
            called: (0..tools).step_by(tools / 10).map(name).collect(),
        })
    }

    fn decide(&mut self, turn: usize) -> Result<()> {
        let now = Timestamp::now();
        let request = Request {
            kind: CallKind::Tool,
            name: &self.called[turn % self.called.len()],
            id: None,
            class: None,
            unconfined: None,
            args: Arguments::Whole(Json::parse_lenient(black_box(ARGUMENTS).as_bytes()).ok()),
            called: None,
            secrets: None,
            changed: false,
            poisoned: false,
            now,
        };
        for ruling in self.selection.evaluate(request, &mut NoFacts).rulings {
            let within_limits = self
                .counters
                .check(&self.owners, &ruling.charges, now)
                .is_ok();
            ensure!(
                ruling.stop().is_none() && within_limits,
                "an allowed call was denied"
            );
            for charge in &ruling.charges {
                let (owner, spans) = (
                    self.owners.of(charge.counter.scope),
                    &charge.counter.windows,
                );
                self.counters
                    .add(owner, &charge.key, spans, charge.amount, now);
            }
        }
        Ok(())
    }
}

struct NoFacts;

impl Facts for NoFacts {
    fn resolve(&mut self, _: &str) -> Option<String> {
        None
    }

    fn home(&mut self) -> Option<String> {
        None
    }

    fn project(&mut self) -> Option<String> {
        None
    }
}
