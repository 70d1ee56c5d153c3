//! A row in full, as lines that are not yet safe to print.

use super::feed::RecordedCall;
use crate::cli::approvals::facts;
use crate::cli::output::local_time;
use crate::judge::{LimitView, SessionView};

pub(crate) fn of_call(call: &RecordedCall) -> Vec<String> {
    let record = &call.record;
    let program = record.client_program.as_ref();
    let mut all = vec![
        ("time", Some(local_time(call.time))),
        ("user", record.party.user.clone()),
        ("client", program.map(ToString::to_string)),
        ("says it is", record.client_name.clone()),
        ("server", record.party.server.clone()),
        ("instance", record.instance.clone()),
        ("tool", Some(record.tool.clone())),
        ("class", record.class.clone()),
        ("verdict", Some(record.verdict.as_str().to_owned())),
        ("rule", record.rule.clone()),
        ("reason", record.reason.clone()),
        ("approval", record.approval.clone()),
        ("arguments", Some(record.arg_names.join(", "))),
    ];
    for seen in &record.observed {
        let verdict = seen.verdict.as_str();
        all.push(("would be", Some(format!("{verdict}, by {}", seen.rule))));
    }
    for (path, value) in &record.values {
        all.push(("read", Some(format!("{path} = {}", value.json()))));
    }
    if let Some(effect) = &call.effect {
        let label = if effect.uncertain { "may have" } else { "did" };
        all.extend(effect.lines().into_iter().map(|line| (label, Some(line))));
    }
    let mut lines = facts(all);
    lines.push(String::new());
    lines.push(format!("mcpfence policy explain --record {}", call.seq));
    lines
}

pub(crate) fn of_session(session: &SessionView) -> Vec<String> {
    let instance = session.instance.as_ref().map(|it| it.id.clone());
    let calls = format!("{}, of which {} denied", session.calls, session.denied);
    let confinement = session.confinement.iter().flat_map(|it| it.lines());
    let all = [
        ("session", Some(session.id.clone())),
        ("started", Some(local_time(session.started))),
        ("user", session.user.clone()),
        ("client", session.client().map(str::to_owned)),
        ("says it is", session.client_name.clone()),
        ("client pid", session.client_pid.map(|pid| pid.to_string())),
        ("cgroup", session.cgroup.clone()),
        ("server", Some(session.server.to_string())),
        ("instance", instance),
        ("server pid", session.server_pid.map(|pid| pid.to_string())),
        ("transport", Some(session.transport.as_str().to_owned())),
        ("protocol", session.protocol.clone()),
        ("coverage", Some(session.coverage.as_str().to_owned())),
        ("policy", Some(session.files.join(", "))),
        ("calls", Some(calls)),
    ];
    facts(
        all.into_iter()
            .chain(confinement.map(|line| ("confinement", Some(line)))),
    )
}

pub(crate) fn of_limit(limit: &LimitView) -> Vec<String> {
    let used = format!("{} of {} per {}", limit.used, limit.max, window(limit));
    let mode = if limit.enforced { "enforce" } else { "observe" };
    facts([
        ("counter", Some(limit.counter.clone())),
        ("used", Some(used)),
        ("rule", Some(limit.rule.clone())),
        ("mode", Some(mode.to_owned())),
        ("scope", Some(limit.scope.clone())),
        ("user", limit.user.clone()),
        ("server", limit.server.as_ref().map(ToString::to_string)),
        ("session", limit.session.clone()),
    ])
}

pub(crate) fn window(limit: &LimitView) -> String {
    match limit.window_seconds {
        60 => "minute".to_owned(),
        3_600 => "hour".to_owned(),
        86_400 => "day".to_owned(),
        seconds => format!("{seconds}s"),
    }
}
