mod compare;
mod conditions;
mod identity;
mod inspect;
mod intercept;
mod limits;
mod mistakes;
mod order;
mod places;
mod readings;
mod reference;
mod replay;
mod saved;

use jiff::Timestamp;

use super::*;
use crate::identity::{Caller, ServerName};
use crate::record::Verdict::{self, Allow, Deny, Pending};

const HEAD: &str = "version: \"1\"\ndefault: allow\n";

fn source(path: &str, bytes: impl AsRef<[u8]>) -> Source {
    Source {
        path: path.into(),
        bytes: bytes.as_ref().into(),
    }
}

/// A file under tests/policies.
fn fixture(path: &str) -> Source {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/policies");
    source(path, std::fs::read(format!("{folder}/{path}")).unwrap())
}

#[track_caller]
fn policy_of(sources: &[Source]) -> Policy {
    let loaded = load(sources);
    assert!(loaded.policy.is_some(), "{:#?}", loaded.diagnostics);
    loaded.policy.unwrap()
}

/// `p.yaml`, which allows by default.
#[track_caller]
fn policy(body: &str) -> Policy {
    policy_of(&[source("p.yaml", format!("{HEAD}{body}"))])
}

/// Every diagnostic of one file, as it is printed.
fn findings(path: &str, bytes: impl AsRef<[u8]>) -> String {
    let lines: Vec<_> = load(&[source(path, bytes)])
        .diagnostics
        .iter()
        .map(ToString::to_string)
        .collect();
    lines.join("\n")
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + seconds).unwrap()
}

fn call(tool: &str, args: &str) -> Example {
    Example {
        server: Some(ServerName::new("npm:demo")),
        caller: Caller {
            uid: Some(1000),
            user: Some("dev".into()),
            groups: Some(vec!["staff".into()]),
            cgroup: Some("/user.slice/a.scope".into()),
            home: Some("/home/dev".into()),
            ..Caller::default()
        },
        name: tool.into(),
        args: ExampleArgs::Whole(args.into()),
        project: Some("/home/dev/app".into()),
        time: at(0),
        ..Example::default()
    }
}

fn judge(policy: &Policy, example: &Example) -> Explanation {
    Simulator::new(policy).judge(example)
}

fn verdict(policy: &Policy, tool: &str, args: &str) -> Verdict {
    judge(policy, &call(tool, args)).verdict
}
