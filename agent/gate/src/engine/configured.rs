//! The servers that are in clients' settings, and that their users have not been seen to run.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use mcpfence_core::identity::{Caller, ServerName, Transport};
use mcpfence_core::text::printable;
use mcpfence_link::homes::HomeReport;
use mcpfence_link::ipc;
use mcpfence_link::message::Ask;

use super::report::{coverage, merge};
use super::shared::Engine;
use super::view::{ConfiguredServers, Coverage, KnownFrom, ServerView, Viewer};
use crate::accounts;
use crate::client_settings::{ConfiguredServer, Findings};
use crate::hosted::{self, HostedSettings};

impl Engine {
    /// Reads the settings afresh, and keeps nothing. `listeners` are as the status has them.
    pub(crate) fn configured(
        &self,
        viewer: &Viewer,
        listeners: &[String],
        hosts: &HostedSettings,
    ) -> ConfiguredServers {
        let only_uid = Some(viewer.uid).filter(|_| !viewer.sees_all);
        let reports: Vec<HomeReport> = self.0.monitor.ask(&Ask::ClientSettings { only_uid });
        let inventory = self.0.inventory.copy();
        let mut views = BTreeMap::new();
        let mut unread = Vec::new();
        for report in reports {
            let caller = accounts::user(report.uid);
            let findings = findings(report);
            unread.extend(findings.unread.iter().map(|it| printable(it).into_owned()));
            for server in findings.servers {
                let has_run = inventory.server(caller.uid, &server.name).is_some();
                if !has_run && !is_among_listeners(&server.name, listeners) {
                    self.add_to_views(&mut views, server, &caller, hosts);
                }
            }
        }
        ConfiguredServers {
            servers: views.into_values().collect(),
            unread,
        }
    }

    fn add_to_views(
        &self,
        views: &mut BTreeMap<ServerName, ServerView>,
        server: ConfiguredServer,
        caller: &Caller,
        hosts: &HostedSettings,
    ) {
        let policy = self.0.policy.current();
        let (selection, _) = policy.select(std::slice::from_ref(&server.name), None, caller, None);
        let host = hosted::host_of(server.name.as_str());
        let (coverage, reason) = match host.filter(|_| server.transport == Transport::Http) {
            None => (coverage(&selection).0, NOT_RUN),
            Some(host) if is_this_host(host) => (coverage(&selection).0, NOT_CALLED),
            Some(_) if !server.is_tls => (Coverage::NotCovered, ELSEWHERE),
            Some(host) if hosts.inspects(host) => (coverage(&selection).0, NOT_REACHED),
            Some(host) if has(&hosts.held_hosts(), host) => (Coverage::Enforced, DENIED),
            Some(host) if has(&hosts.watched_hosts(), host) => (Coverage::NotCovered, NOT_REACHED),
            Some(_) => (Coverage::NotCovered, NOT_WATCHED),
        };
        let view = views
            .entry(server.name.clone())
            .or_insert_with(|| ServerView::new(server.name, server.modified));
        if view.reason.is_none() || coverage > view.coverage {
            view.coverage = coverage;
            view.reason = Some(reason.to_owned());
        }
        view.known_from = Some(KnownFrom::Settings);
        view.first_seen = view.first_seen.min(server.modified);
        view.last_seen = view.last_seen.max(server.modified);
        merge(&mut view.users, caller.user.clone());
        merge(&mut view.transports, [server.transport]);
        merge(
            &mut view.files,
            selection.files().map(|it| it.name().into()),
        );
        merge(&mut view.clients, [server.client.to_string()]);
        merge(
            &mut view.settings_files,
            [printable(&server.file).into_owned()],
        );
    }
}

const NOT_RUN: &str = "in a client's settings; no server of this name has run yet";
const NOT_CALLED: &str = "in a client's settings; once called, it is named for its program";
const NOT_REACHED: &str = "in a client's settings; no connection to it has been seen";
const NOT_WATCHED: &str =
    "in a client's settings; to see connections to it, add its host to `known` under [hosted]";
const DENIED: &str = "in a client's settings; connections to its host are denied";
const ELSEWHERE: &str = "in a client's settings; plain HTTP to another host is not governed here";

/// The reader had its user's rights, so what it sent is no more trusted than the user.
fn findings(report: HomeReport) -> Findings {
    let decoded = report
        .findings
        .and_then(|bytes| ipc::decode(&bytes).map_err(|error| error.to_string()));
    decoded.unwrap_or_else(|why| Findings {
        servers: Vec::new(),
        unread: vec![format!("the settings in {}: {why}", report.directory)],
    })
}

fn has(hosts: &[String], host: &str) -> bool {
    hosts.iter().any(|it| it == host)
}

fn is_this_host(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|it| it.is_loopback() || it.is_unspecified())
}

/// Whether a local URL's port is that of a listener which is governed under its program's name.
fn is_among_listeners(name: &ServerName, listeners: &[String]) -> bool {
    if !hosted::host_of(name.as_str()).is_some_and(is_this_host) {
        return false;
    }
    let addresses = listeners.iter().filter_map(|it| it.split(' ').next());
    let mut ports = addresses.filter_map(|it| Some(it.parse::<SocketAddr>().ok()?.port()));
    ports.any(|port| name.as_str().ends_with(&format!(":{port}")))
}
