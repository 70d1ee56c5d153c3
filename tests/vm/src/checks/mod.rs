//! The checks, in the order that needs the fewest installations.

mod crash;
mod install;
mod policy;
mod restart;
mod retire;
mod sandbox;

use std::panic;
use std::process::ExitCode;
use std::time::Instant;

use crate::{host, service};

macro_rules! checks {
    ($($group:ident::$name:ident,)*) => {
        &[$((concat!(stringify!($group), "::", stringify!($name)), $group::$name),)*]
    };
}

const CHECKS: &[(&str, fn())] = checks![
    install::the_package_governs_new_and_running_servers,
    sandbox::doctor_passes_and_warns_of_passwordless_sudo,
    sandbox::a_confined_server_is_governed_and_its_links_are_followed,
    sandbox::an_http_server_is_governed_across_a_restart,
    sandbox::run_beside_the_service_only_adds_restrictions,
    policy::a_reload_reaches_open_sessions_and_a_bad_one_changes_nothing,
    policy::a_bad_policy_at_start_harms_no_session,
    restart::twenty_restarts_and_an_upgrade_lose_nothing,
    crash::a_kill_at_each_step_of_a_splice_harms_no_server,
    crash::kills_under_load_let_no_call_through_unjudged,
    crash::a_hung_daemon_holds_no_server_past_its_lease,
    retire::off_and_stop_leave_sessions_working,
    retire::off_works_while_the_daemon_crashes_in_a_loop,
    retire::removal_leaves_sessions_working_and_only_the_trail_behind,
    install::the_tarball_installs_upgrades_and_uninstalls,
];

pub fn run(filters: &[&str]) -> ExitCode {
    print!("{}", host::run("uname --kernel-release --machine"));
    let wanted = |name: &str| filters.is_empty() || filters.iter().any(|word| name.contains(word));
    let (mut passed, mut failed) = (0, 0);
    for (name, check) in CHECKS.iter().filter(|(name, _)| wanted(name)) {
        let start = Instant::now();
        let ok = panic::catch_unwind(check).is_ok();
        let seconds = start.elapsed().as_secs();
        if ok {
            passed += 1;
            println!("ok      {name} ({seconds} s)");
        } else {
            failed += 1;
            println!("{}FAILED  {name} ({seconds} s)", service::journal());
            service::absent();
        }
    }
    println!("{passed} passed, {failed} failed");
    ExitCode::from(u8::from(failed > 0 || passed == 0))
}
