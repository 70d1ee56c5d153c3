//! The checks, in the order that needs the fewest installations.

mod boot;
mod confinement;
mod container_networks;
mod containers;
mod crash;
mod hosted;
mod hosts;
mod install;
mod policy;
mod released;
mod restart;
mod retire;
mod sandbox;
mod wall;

use std::process::ExitCode;
use std::time::Instant;
use std::{fs, panic};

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
    sandbox::a_server_at_its_hard_descriptor_limit_is_governed,
    sandbox::an_http_server_is_governed_across_a_restart,
    sandbox::run_beside_the_service_only_adds_restrictions,
    policy::a_reload_reaches_open_sessions_and_a_bad_one_changes_nothing,
    confinement::a_liar_is_seen_and_then_fails_at_all_three,
    hosted::a_connection_is_seen_and_an_idle_user_s_settings_are_read,
    wall::the_gate_has_no_rights_and_is_replaced_without_systemd,
    wall::a_server_that_starts_during_a_restart_waits,
    restart::twenty_restarts_and_an_upgrade_lose_nothing,
    confinement::a_kill_at_each_step_harms_no_server_and_none_passes_for_confined,
    crash::a_kill_at_each_step_of_a_splice_harms_no_server,
    crash::kills_under_load_let_no_call_through_unjudged,
    crash::a_hung_daemon_holds_no_server_past_its_lease,
    retire::off_and_stop_leave_sessions_working,
    retire::off_works_while_the_daemon_crashes_in_a_loop,
    retire::removal_leaves_sessions_working_and_only_the_trail_behind,
    hosted::trust_is_installed_a_host_is_inspected_behind_nat_and_removal_undoes_it_all,
    install::the_tarball_installs_upgrades_and_uninstalls,
    install::the_rpm_installs_upgrades_and_uninstalls,
    hosts::a_daemon_in_a_pid_namespace_governs_just_what_is_in_there,
    hosts::the_tables_of_an_old_kernel_serve_too,
    hosts::a_server_under_a_strict_apparmor_profile_is_governed,
    hosts::yama_s_modes_up_to_2_change_nothing,
    containers::run_is_one_session_under_each_engine,
    containers::exec_start_attach_and_compose_are_one_session_too,
    containers::a_wrapper_inside_and_a_policy_for_the_program_change_nothing,
    containers::the_next_server_on_the_same_channel_is_governed_too,
    containers::paths_are_those_of_the_process_inside,
    containers::two_images_with_one_program_have_their_own_pins,
    containers::an_image_is_known_by_the_id_that_its_engine_gives,
    containers::exceptions_limits_and_approvals_are_the_user_s,
    containers::four_at_once_share_a_limit_exactly,
    containers::short_sessions_get_their_reply_and_no_complaint,
    containers::a_session_stays_one_over_a_crash_and_a_stop,
    containers::a_container_that_cannot_be_reached_is_judged_at_the_engine_s_client,
    containers::a_command_s_own_policy_follows_it_into_its_container,
    container_networks::a_published_server_is_governed_by_every_route,
    container_networks::naming_a_published_port_governs_another_host_s_first_call,
    container_networks::an_engine_that_hangs_or_is_gone_delays_no_call,
    container_networks::a_client_and_its_servers_in_one_container_are_governed,
    container_networks::a_hosted_server_is_seen_from_inside_and_inspected_where_trusted,
    hosts::run_works_in_a_privileged_container,
    boot::a_session_is_open_and_a_policy_is_bad_at_shutdown,
    hosts::yama_s_mode_3_is_named_and_harms_no_server,
];

/// `cargo xtask vm --quick` leaves these out, apart from [`QUICK`]. They take most of the time.
const SLOW: [&str; 7] = [
    "a_kill_at_each_step",
    "restart::",
    "crash::",
    "crashes_in_a_loop",
    "the_tarball",
    "container",
    "hosts::",
];
const QUICK: [&str; 4] = [
    "run_is_one_session",
    "paths_are_those",
    "by_every_route",
    "in_a_pid_namespace",
];

fn is_slow(name: &str) -> bool {
    SLOW.iter().any(|word| name.contains(word)) && !QUICK.iter().any(|word| name.contains(word))
}

/// These need a released package, which `cargo xtask vm --released` provides.
const RELEASED_CHECKS: &[(&str, fn())] =
    checks![released::an_upgrade_and_the_way_back_lose_nothing,];

/// The status that asks `cargo xtask vm` to boot the guest again.
const BOOT_AGAIN: u8 = 75;
/// Carries the results so far over the reboot.
const RESULTS: &str = "/var/lib/results";

pub fn run(filters: &[&str], is_quick: bool) -> ExitCode {
    let mut results: Vec<bool>;
    if let Ok(earlier) = fs::read(RESULTS) {
        results = serde_json::from_slice(&earlier).unwrap();
        results.push(attempt(
            "boot::the_last_good_policy_is_enforced_from_boot",
            boot::the_last_good_policy_is_enforced_from_boot,
        ));
    } else {
        print!("{}", host::run("uname --kernel-release --machine"));
        let named = |name: &str| filters.iter().any(|word| name.contains(word));
        let released = if host::exists("released.deb") {
            RELEASED_CHECKS
        } else {
            &[]
        };
        let wanted = released
            .iter()
            .chain(CHECKS)
            .filter(|(name, _)| filters.is_empty() || named(name))
            .filter(|(name, _)| !(is_quick && is_slow(name)));
        results = wanted.map(|(name, check)| attempt(name, *check)).collect();
        if boot::is_prepared() {
            fs::write(RESULTS, serde_json::to_vec(&results).unwrap()).unwrap();
            return ExitCode::from(BOOT_AGAIN);
        }
    }
    let passed = results.iter().filter(|passed| **passed).count();
    let failed = results.len() - passed;
    println!("{passed} passed, {failed} failed");
    ExitCode::from(u8::from(failed > 0 || passed == 0))
}

fn attempt(name: &str, check: fn()) -> bool {
    let start = Instant::now();
    let passed = panic::catch_unwind(check).is_ok();
    let seconds = start.elapsed().as_secs();
    if passed {
        println!("ok      {name} ({seconds} s)");
    } else {
        println!("{}FAILED  {name} ({seconds} s)", service::journal());
        service::absent();
    }
    passed
}
