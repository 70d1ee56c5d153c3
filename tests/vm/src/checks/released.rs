//! From a released package to this one, and back.

use std::fs;

use super::sandbox::HttpServer;
use crate::host::{Placed, assert_says, run};
use crate::peers::Call;
use crate::service::{self, POLICY, POLICY_FILE};
use crate::session::{Reply, Session};
use crate::trail::{self, Trail};

const SCARCE: &str = r#"
version: "1"
default: allow
tools:
  scarce: { limits: [{ counter: scarce, max: 4, window: day }] }
  first: { action: require_approval }
  second: { action: require_approval }
"#;

pub fn an_upgrade_and_the_way_back_lose_nothing() {
    service::absent();
    fs::create_dir_all("/etc/mcpfence/policy.d").unwrap();
    fs::write(POLICY_FILE, POLICY).unwrap();
    let _scarce = Placed::new("/etc/mcpfence/policy.d/scarce.yaml", SCARCE);
    run("dpkg --install released.deb");
    let released_owner = run("stat --format %U /var/lib/mcpfence");
    let trail = Trail::from_now();
    let mut sessions = ["pipes", "sockets"].map(Session::governed);
    let site = HttpServer::start("127.0.0.1:0");
    assert_eq!(site.call("echo").1, Reply::Allowed);
    assert_eq!(sessions[0].call("scarce"), Reply::Allowed);
    let mut waiting = Vec::new();
    for tool in ["first", "second"] {
        let call = [Call::new(tool)];
        assert_eq!(sessions[0].exchange(&call), Some(vec![Reply::Denied]));
        let record = trail.records("call").pop().unwrap();
        waiting.push((call, record["approval"].as_str().unwrap().to_owned()));
    }

    let steps = [
        ("upgrade.deb", "mcpfence-gate"),
        ("released.deb", released_owner.trim()),
    ];
    for ((package, owner), (call, id)) in steps.into_iter().zip(waiting) {
        run(&format!("dpkg --install {package}"));
        assert_eq!(service::property("ActiveState"), "active");
        // 0.1.0 takes no standby over, and one that is left resets HTTP connections.
        assert_eq!(
            run("systemctl list-units --no-legend mcpfence-standby-*"),
            ""
        );
        assert_eq!(run("stat --format %U /var/lib/mcpfence").trim(), owner);
        assert_says(&run("mcpfence status"), &site.address);
        assert_eq!(site.call("forbidden").1, Reply::Denied);
        for session in &mut sessions {
            session.assert_governed();
        }
        assert_eq!(sessions[1].call("open"), Reply::Allowed);
        assert_eq!(sessions[1].call("scarce"), Reply::Allowed);
        run(&format!("mcpfence approve {id}"));
        assert_eq!(sessions[0].exchange(&call), Some(vec![Reply::Allowed]));
        trail::assert_chain_verifies();
    }
    assert_eq!(sessions[1].call("scarce"), Reply::Allowed);
    assert_eq!(sessions[1].call("scarce"), Reply::Denied);
    assert_eq!(trail.crashes(), 0);
    for session in sessions {
        session.close();
    }
    service::absent();
}
