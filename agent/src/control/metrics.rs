//! The status in Prometheus's text format. Every label's value is one of a fixed set.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};

use mcpfence_core::histogram::{BOUNDS_US, Histogram};
use mcpfence_core::identity::MissReason;
use mcpfence_core::judge::RefusalRule;
use mcpfence_core::record::Verdict;

use super::{DaemonStatus, Status};
use crate::audit::Health;
use crate::judge;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn render(status: &Status) -> String {
    let mut page = MetricsPage::default();
    page.labelled(
        "build_info",
        "The running version.",
        "version",
        [(&status.version, 1)],
    );
    page.one(
        "start_time_seconds",
        "When the daemon started.",
        status.started.as_second(),
    );
    calls(&mut page, &status.judge);
    policy(&mut page, &status.judge);
    capture(&mut page, &status.capture);
    audit(&mut page, &status.audit);
    page.0
}

fn calls(page: &mut MetricsPage, judge: &judge::Status) {
    let verdicts = every(&judge.calls, Verdict::ALL, Verdict::as_str);
    page.labelled("calls_total", "Calls judged.", "verdict", verdicts);
    let outcomes = judge
        .outcomes
        .iter()
        .map(|(outcome, count)| (outcome.as_str(), count));
    page.labelled(
        "outcomes_total",
        "How forwarded calls ended.",
        "outcome",
        outcomes,
    );
    let refusals = every(&judge.refusals, RefusalRule::ALL, RefusalRule::as_str);
    page.labelled(
        "refusals_total",
        "Messages that servers would not read alike.",
        "rule",
        refusals,
    );
    let misses = every(&judge.misses, MissReason::ALL, MissReason::as_str);
    page.labelled(
        "misses_total",
        "MCP traffic seen and not governed.",
        "reason",
        misses,
    );
    page.histogram(
        "decision_seconds",
        "Time to judge and record a call.",
        &judge.latency,
    );
    page.all([
        (
            "would_stop_total",
            "Calls that observe mode let through.",
            judge.would_stop,
        ),
        ("sessions", "Open sessions.", judge.sessions),
        (
            "sessions_opened_total",
            "Sessions opened or resumed.",
            judge.sessions_total,
        ),
        (
            "approvals_pending",
            "Calls that wait for approval.",
            judge.approvals_pending,
        ),
        (
            "tools_changed",
            "Tools whose definition is not the accepted one.",
            judge.tools_changed,
        ),
        (
            "resolve_timeouts_total",
            "Paths not resolved in time.",
            judge.resolve_timeouts,
        ),
        (
            "state_errors_total",
            "Failed writes of counters or approvals.",
            judge.state_errors,
        ),
        (
            "state_damaged_files",
            "State files that were found damaged, and not yet cleared.",
            judge.damaged_state.len() as u64,
        ),
        (
            "webhook_failures_total",
            "Notices that the webhook never took.",
            judge.webhook_failures,
        ),
    ]);
    if let Some(fleet) = &judge.fleet {
        page.all([
            (
                "fleet_up",
                "1 if the fleet store answered last time.",
                fleet.error.is_none().into(),
            ),
            (
                "fleet_failures_total",
                "Failed requests to the fleet store.",
                fleet.failures,
            ),
        ]);
    }
}

fn policy(page: &mut MetricsPage, judge: &judge::Status) {
    let policy = &judge.policy;
    let enforced = policy.files.iter().filter(|file| file.enforced).count();
    let modes = [
        ("enforce", enforced),
        ("observe", policy.files.len() - enforced),
    ];
    page.labelled("policy_files", "Policy files in force.", "mode", modes);
    let hash = policy.hash.as_deref().unwrap_or("none");
    page.labelled("policy_info", "The policy in force.", "hash", [(hash, 1)]);
    page.one(
        "policy_loaded_time_seconds",
        "When the policy in force was loaded.",
        policy.loaded.as_second(),
    );
    page.one(
        "policy_stale",
        "1 if the last load of the policy failed.",
        u8::from(policy.error.is_some()),
    );
}

fn capture(page: &mut MetricsPage, capture: &DaemonStatus) {
    page.all([
        (
            "holds_total",
            "Processes stopped to look at a first request.",
            capture.holds,
        ),
        (
            "holds_dismissed_total",
            "Holds that found no MCP session.",
            capture.dismissed,
        ),
        ("holds_open", "Processes held now.", capture.holds_open),
        (
            "watched_channels",
            "Channels watched for a first request.",
            capture.watched,
        ),
    ]);
    page.histogram(
        "hold_seconds",
        "Time for which a process was held.",
        &capture.hold_time,
    );
    let losses = &capture.kernel_losses;
    page.labelled(
        "kernel_losses_total",
        "Events lost in the kernel.",
        "kind",
        losses,
    );
    page.labelled(
        "kernel_map_entries",
        "Entries in each kernel table.",
        "map",
        &capture.maps,
    );
}

fn audit(page: &mut MetricsPage, audit: &Health) {
    page.all([
        (
            "audit_records_total",
            "Records written since the trail began.",
            audit.head.seq,
        ),
        (
            "audit_lost_records_total",
            "Records that could not be written.",
            audit.lost_records,
        ),
        (
            "audit_lost_calls_total",
            "Call records that could not be written.",
            audit.lost_calls,
        ),
        (
            "audit_sync_errors_total",
            "Failed syncs of the trail.",
            audit.sync_errors,
        ),
        (
            "audit_pruned_records_total",
            "Records removed by size or age.",
            audit.pruned_records,
        ),
        (
            "audit_failing",
            "1 while the trail cannot be written.",
            audit.failing.is_some().into(),
        ),
        ("audit_size_bytes", "The size of the trail.", audit.bytes),
        (
            "audit_max_size_bytes",
            "The cap on the size of the trail.",
            audit.max_bytes,
        ),
    ]);
    if let Some(free) = audit.disk_free_bytes {
        page.one(
            "audit_disk_free_bytes",
            "Free space on the trail's disk.",
            free,
        );
    }
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

/// Zeros too, since an alert on an increase needs the series from the start.
fn every<K: Copy + Ord, const N: usize>(
    counts: &BTreeMap<K, u64>,
    keys: [K; N],
    name: fn(K) -> &'static str,
) -> [(&'static str, u64); N] {
    keys.map(|key| (name(key), counts.get(&key).copied().unwrap_or(0)))
}

#[derive(Default)]
struct MetricsPage(String);

impl MetricsPage {
    fn describe(&mut self, name: &str, help: &str, kind: &str) {
        let _ = writeln!(
            self.0,
            "# HELP mcpfence_{name} {help}\n# TYPE mcpfence_{name} {kind}"
        );
    }

    fn describe_by_name(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.describe(name, help, kind);
    }

    fn sample(&mut self, name: &str, suffix: impl Display, value: impl Display) {
        let _ = writeln!(self.0, "mcpfence_{name}{suffix} {value}");
    }

    fn one(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe_by_name(name, help);
        self.sample(name, "", value);
    }

    fn all<const N: usize>(&mut self, metrics: [(&str, &str, u64); N]) {
        for (name, help, value) in metrics {
            self.one(name, help, value);
        }
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.describe_by_name(name, help);
        for (key, value) in samples {
            self.sample(name, format_args!("{{{label}=\"{key}\"}}"), value);
        }
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.describe(name, help, "histogram");
        let mut within = 0;
        for (bound, count) in BOUNDS_US.into_iter().zip(histogram.counts) {
            within += count;
            self.sample(
                name,
                format_args!("_bucket{{le=\"{}\"}}", seconds(bound)),
                within,
            );
        }
        self.sample(name, "_bucket{le=\"+Inf\"}", histogram.count());
        self.sample(name, "_sum", seconds(histogram.sum_us));
        self.sample(name, "_count", histogram.count());
    }
}
