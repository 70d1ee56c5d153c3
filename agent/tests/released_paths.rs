//! A program that was written against version 0.1.0 still finds what it used.

#![expect(unused_imports, reason = "that they resolve is part of the test")]

use mcpfence::audit::stats::{By, Counts, OTHERS, Row, Tally};
use mcpfence::audit::verify::{Finding, Place, Problem, Report, verify};
use mcpfence::audit::{
    Ending, Extent, Health, LastRun, OpenError, Progress, Query, QueryError, Scan, ScanError,
    Trail, append,
};
use mcpfence::capture::sweep::{after_death, after_lapse};
use mcpfence::cli::output::{Cell, DEFAULT_SOCKET, DEFAULT_STATE_DIR, Table, Tone};
use mcpfence::cli::{Cli, main};
use mcpfence::config::{Config, DEFAULT_PATH};
use mcpfence::control::{Client, ClientError, DaemonStatus, OverlayGuard, Records, Source, Status};
use mcpfence::host::{POLICY_DIR, install};
use mcpfence::judge::{
    ApprovalView, SessionView, project_here, read_policy, resolve_here, saved_inventory,
};
use mcpfence::sys::accounts::{group_names, user};
use mcpfence::sys::letters::{connect, listen};
use mcpfence::sys::random::session_id;
use mcpfence::{audit, capture, control, judge, relay};

#[test]
fn the_configuration_s_sections_have_their_released_types() {
    let config = Config {
        capture: capture::Settings::default(),
        judge: judge::Settings::default(),
        audit: audit::Settings::default(),
        control: control::Settings::default(),
        http: relay::http::Settings::default(),
        ..Config::default()
    };
    assert_eq!(Config::parse(b"").unwrap(), config);
}
