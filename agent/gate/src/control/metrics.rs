//! The status in Prometheus's text format. Every label's value is one of a fixed set.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};

use jiff::Timestamp;
use mcpfence_core::histogram::{BOUNDS_US, Histogram};
use mcpfence_core::identity::MissReason;
use mcpfence_core::judge::RefusalRule;
use mcpfence_core::record::{Concern, Verdict};

use super::{DaemonStatus, Status};
use crate::audit::Health;
use crate::engine;

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each metric's name, without `mcpfence_`, and its help text.
const HELP: &str = "\
build_info                  The running version.
start_time_seconds          When the daemon started.
calls_total                 Calls judged.
outcomes_total              How forwarded calls ended.
refusals_total              Messages that servers would not read alike.
misses_total                MCP traffic seen and not governed.
findings_total              Secrets, poisoned definitions and forms that ask for credentials.
decision_seconds            Time to judge and record a call.
would_stop_total            Calls that observe mode let through.
sessions                    Open sessions.
sessions_opened_total       Sessions opened or resumed.
approvals_pending           Calls that wait for approval.
tools_changed               Tools whose definition is not the accepted one.
hosted_uninspected          Hosted servers that clients have reached unread.
resolve_timeouts_total      Paths not resolved in time.
state_errors_total          Failed writes of counters or approvals.
state_damaged_files         State files that were found damaged, and not yet cleared.
webhook_failures_total      Notices that the webhook never took.
fleet_up                    1 if the fleet store answered last time.
fleet_failures_total        Failed requests to the fleet store.
fleet_refused_decisions_total Decisions in the fleet store that were not followed.
bundle_serial               The serial of the policy bundle in force, or 0.
bundle_expiry_time_seconds  When that bundle expires, or 0.
bundle_stale                1 if the last poll for a bundle failed.
bundle_failures_total       Failed polls for a bundle.
policy_files                Policy files in force.
policy_info                 The policy in force.
policy_loaded_time_seconds  When the policy in force was loaded.
policy_stale                1 if the last load of the policy failed.
holds_total                 Processes stopped to look at a first request.
holds_dismissed_total       Holds that found no MCP session.
holds_open                  Processes held now.
gate_restarts_total         Times that the monitor replaced the gate.
watched_channels            Channels watched for a first request.
hold_seconds                Time for which a process was held.
kernel_losses_total         Events lost in the kernel.
kernel_map_entries          Entries in each kernel table.
export_lag_records          Records that the OTLP endpoint has yet to take.
export_lag_seconds          The age of the oldest record that is being sent.
export_lost_records_total   Records that were rejected, or pruned before they were sent.
export_failures_total       Failed requests to the OTLP endpoint.
audit_records_total         Records written since the trail began.
audit_lost_records_total    Records that could not be written.
audit_lost_calls_total      Call records that could not be written.
audit_sync_errors_total     Failed syncs of the trail.
audit_pruned_records_total  Records removed by size or age.
audit_failing               1 while the trail cannot be written.
audit_size_bytes            The size of the trail.
audit_max_size_bytes        The cap on the size of the trail.
audit_disk_free_bytes       Free space on the trail's disk.";

pub(crate) fn render(status: &Status) -> String {
    let mut page = MetricsPage::default();
    page.labelled("build_info", "version", [(&status.version, 1)]);
    page.one("start_time_seconds", status.started.as_second());
    calls(&mut page, &status.judge);
    policy(&mut page, &status.judge);
    capture(&mut page, &status.capture);
    audit(&mut page, &status.audit);
    if let Some(export) = &status.export {
        let lag = export.oldest.map(|it| Timestamp::now().duration_since(it));
        page.one("export_lag_records", export.lag_records);
        page.one(
            "export_lag_seconds",
            lag.unwrap_or_default().as_secs().max(0),
        );
        page.one("export_lost_records_total", export.lost_records);
        page.one("export_failures_total", export.failures);
    }
    page.0
}

fn calls(page: &mut MetricsPage, judge: &engine::Status) {
    let verdicts = every(&judge.calls, Verdict::ALL, Verdict::as_str);
    page.labelled("calls_total", "verdict", verdicts);
    let outcomes = judge
        .outcomes
        .iter()
        .map(|(outcome, count)| (outcome.as_str(), count));
    page.labelled("outcomes_total", "outcome", outcomes);
    let refusals = every(&judge.refusals, RefusalRule::ALL, RefusalRule::as_str);
    page.labelled("refusals_total", "rule", refusals);
    let misses = every(&judge.misses, MissReason::ALL, MissReason::as_str);
    page.labelled("misses_total", "reason", misses);
    let findings = every(&judge.findings, Concern::ALL, Concern::as_str);
    page.labelled("findings_total", "finding", findings);
    page.histogram("decision_seconds", &judge.latency);
    page.one("would_stop_total", judge.would_stop);
    page.one("sessions", judge.sessions);
    page.one("sessions_opened_total", judge.sessions_total);
    page.one("approvals_pending", judge.approvals_pending);
    page.one("tools_changed", judge.tools_changed);
    page.one("hosted_uninspected", judge.hosted_uninspected);
    page.one("resolve_timeouts_total", judge.resolve_timeouts);
    page.one("state_errors_total", judge.state_errors);
    page.one("state_damaged_files", judge.damaged_state.len());
    page.one("webhook_failures_total", judge.webhook_failures);
    if let Some(fleet) = &judge.fleet {
        page.one("fleet_up", u8::from(fleet.error.is_none()));
        page.one("fleet_failures_total", fleet.failures);
        page.one("fleet_refused_decisions_total", fleet.refused_decisions);
    }
}

fn policy(page: &mut MetricsPage, judge: &engine::Status) {
    let policy = &judge.policy;
    let enforced = policy.files.iter().filter(|file| file.enforced).count();
    let modes = [
        ("enforce", enforced),
        ("observe", policy.files.len() - enforced),
    ];
    page.labelled("policy_files", "mode", modes);
    let hash = policy.hash.as_deref().unwrap_or("none");
    page.labelled("policy_info", "hash", [(hash, 1)]);
    page.one("policy_loaded_time_seconds", policy.loaded.as_second());
    page.one("policy_stale", u8::from(policy.error.is_some()));
    if let Some(bundle) = &judge.bundle {
        let expires = bundle.expires.unwrap_or_default();
        page.one("bundle_serial", bundle.serial.unwrap_or(0));
        page.one("bundle_expiry_time_seconds", expires.as_second());
        page.one("bundle_stale", u8::from(bundle.error.is_some()));
        page.one("bundle_failures_total", bundle.failures);
    }
}

fn capture(page: &mut MetricsPage, capture: &DaemonStatus) {
    page.one("holds_total", capture.holds);
    page.one("holds_dismissed_total", capture.dismissed);
    page.one("holds_open", capture.holds_open);
    page.one("gate_restarts_total", capture.gate_restarts);
    page.one("watched_channels", capture.watched);
    page.histogram("hold_seconds", &capture.hold_time);
    let losses = &capture.kernel_losses;
    page.labelled("kernel_losses_total", "kind", losses);
    page.labelled("kernel_map_entries", "map", &capture.maps);
}

fn audit(page: &mut MetricsPage, audit: &Health) {
    page.one("audit_records_total", audit.head.seq);
    page.one("audit_lost_records_total", audit.lost_records);
    page.one("audit_lost_calls_total", audit.lost_calls);
    page.one("audit_sync_errors_total", audit.sync_errors);
    page.one("audit_pruned_records_total", audit.pruned_records);
    page.one("audit_failing", u8::from(audit.failing.is_some()));
    page.one("audit_size_bytes", audit.bytes);
    page.one("audit_max_size_bytes", audit.max_bytes);
    if let Some(free) = audit.disk_free_bytes {
        page.one("audit_disk_free_bytes", free);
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
    fn describe(&mut self, name: &str, kind: &str) {
        let mut lines = HELP.lines().filter_map(|line| line.split_once(' '));
        if let Some((_, help)) = lines.find(|(listed, _)| *listed == name) {
            let _ = writeln!(self.0, "# HELP mcpfence_{name} {}", help.trim_start());
        }
        let _ = writeln!(self.0, "# TYPE mcpfence_{name} {kind}");
    }

    fn describe_by_name(&mut self, name: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.describe(name, kind);
    }

    fn sample(&mut self, name: &str, suffix: impl Display, value: impl Display) {
        let _ = writeln!(self.0, "mcpfence_{name}{suffix} {value}");
    }

    fn one(&mut self, name: &str, value: impl Display) {
        self.describe_by_name(name);
        self.sample(name, "", value);
    }

    fn labelled(
        &mut self,
        name: &str,

        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.describe_by_name(name);
        for (key, value) in samples {
            self.sample(name, format_args!("{{{label}=\"{key}\"}}"), value);
        }
    }

    fn histogram(&mut self, name: &str, histogram: &Histogram) {
        self.describe(name, "histogram");
        let mut within = 0;
        for (bound, count) in BOUNDS_US.into_iter().zip(histogram.counts) {
            within += count;
            let bound = seconds(bound);
            self.sample(name, format_args!("_bucket{{le=\"{bound}\"}}"), within);
        }
        self.sample(name, "_bucket{le=\"+Inf\"}", histogram.count());
        self.sample(name, "_sum", seconds(histogram.sum_us));
        self.sample(name, "_count", histogram.count());
    }
}
