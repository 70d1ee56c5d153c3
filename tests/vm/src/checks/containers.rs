//! Servers behind a container's standard streams.

use std::io::Write;
use std::process::Stdio;
use std::{fs, thread};

use serde_json::Value;

use super::policy::denying;
use crate::engine::{self, DOCKER, ENGINES, Engine, LOGS, PODMAN, ROOTLESS, new_log, session_of};
use crate::host::{self, PEERS, Placed, assert_says, run, shell, wait_until};
use crate::peers::{Call, LIST};
use crate::service;
use crate::session::Reply::{Allowed, Denied};
use crate::session::{Reply, Session};
use crate::trail::Trail;

const BOB: Engine = Engine {
    user: "bob",
    ..DOCKER
};
const ONLY_FOR_IMAGES: &str = "match: {server: ['oci:echo']}\ntools: {deploy: {action: deny}}";

fn run_line(rest: &str) -> String {
    format!("run -i --rm --network none {LOGS} {rest}")
}

fn calls_in_status() -> u64 {
    let output = host::root("mcpfence status --json").output().unwrap();
    let status: Value = serde_json::from_slice(&output.stdout).unwrap();
    let counts = status["calls"].as_object().unwrap().values();
    counts.filter_map(Value::as_u64).sum()
}

/// Its first call is forbidden only for the image.
#[track_caller]
fn assert_one_session(engine: Engine, open: impl FnOnce() -> Session) -> Value {
    let trail = Trail::from_now();
    let counted = calls_in_status();
    let mut session = open();
    assert_eq!(session.call("deploy"), Denied, "{engine:?}");
    session.assert_governed();
    let replies = session.close();

    let calls = trail.calls();
    assert_eq!(
        (calls.len(), calls_in_status() - counted),
        (3, 3),
        "{calls:?}"
    );
    for (id, _) in &replies {
        assert_eq!(calls[id]["user"], engine.user, "{}", calls[id]);
        assert_eq!(calls[id]["server"], "oci:echo");
        assert_eq!(calls[id]["client_program"], format!("exe:{PEERS}"));
    }
    assert_eq!(trail.records("session_start").len(), 1);
    assert_eq!(trail.records("miss"), [] as [Value; 0]);
    let container = calls[&replies[0].0]["container"].clone();
    assert_eq!(container["id"].as_str().unwrap().len(), 64);
    assert_says(container["image"].as_str().unwrap(), "echo");
    container
}

pub fn run_is_one_session_under_each_engine() {
    let _policy = engine::prepare(ONLY_FOR_IMAGES);
    for engine in ENGINES {
        let open = || engine.session(&run_line("--name first echo"));
        assert_eq!(assert_one_session(engine, open)["name"], "first");
    }
}

pub fn exec_start_attach_and_compose_are_one_session_too() {
    let _policy = engine::prepare(ONLY_FOR_IMAGES);
    for engine in ENGINES {
        let idle = engine.start("idle", "--network none echo /bin/sleep 1d");
        let container = assert_one_session(engine, || engine.session("exec -i idle"));
        assert_eq!(container["id"], idle.id);
        assert_eq!(container["name"], "idle");

        for (making, joining) in [("create", "start -ai"), ("run -d", "attach")] {
            let (number, log) = new_log();
            let _made = engine.container(&format!(
                "{making} -i --name made --network none {LOGS} echo /srv/echo server {log}"
            ));
            let open = || {
                let mut session = Session::start(engine.client(&format!("{joining} made")));
                session.log = number;
                session
            };
            if joining == "attach" {
                // The end of its input does not end a container that was started detached.
                let trail = Trail::from_now();
                let mut session = open();
                assert_eq!(session.call("deploy"), Denied);
                session.assert_governed();
                assert_eq!(trail.calls().len(), 3);
            } else {
                assert_one_session(engine, open);
            }
        }
    }

    let file = "services: {tools: {image: echo, network_mode: none, volumes: ['/dev/shm:/logs']}}";
    let _compose = Placed::new("/srv/app/docker-compose.yml", file);
    let compose = "docker-compose -f /srv/app/docker-compose.yml run --rm -T tools";
    let line = format!("{PEERS} client pipes {compose} /srv/echo server");
    let container = assert_one_session(DOCKER, || session_of(DOCKER.as_user(&line)));
    assert_says(container["name"].as_str().unwrap(), "app_tools_run");

    // Only a pod with an infra container has a cgroup.
    let pod =
        host::shell("podman pod create --infra-image echo --infra-command '/bin/sleep 1d' team");
    let open = || PODMAN.session(&run_line("--pod team echo"));
    assert_eq!(assert_one_session(PODMAN, open)["pod"], pod.trim());
    PODMAN.run("pod rm --force team");
}

pub fn a_wrapper_inside_and_a_policy_for_the_program_change_nothing() {
    let _policy =
        engine::prepare("match: {server: ['exe:/srv/echo']}\ntools: {deploy: {action: deny}}");
    assert_one_session(DOCKER, || DOCKER.session(&run_line("echo")));

    let script = Placed::new("/dev/shm/wrapped.sh", "/bin/tee /tmp/log | \"$@\"\n");
    let mut session = DOCKER.session(&run_line("echo /bin/sh /logs/wrapped.sh"));
    let trail = Trail::from_now();
    assert_eq!(session.call("deploy"), Denied);
    session.assert_governed();
    trail.assert_records(&session.close());
    drop(script);

    // As on the host, a filter gets its bytes untouched.
    let request = Call::new("forbidden").request();
    let filter = format!(
        "echo '{request}' | docker {} /bin/tee | cat",
        run_line("echo")
    );
    assert_eq!(shell(&filter), request + "\n");
}

pub fn the_next_server_on_the_same_channel_is_governed_too() {
    let _policy = engine::prepare("");
    let trail = Trail::from_now();
    let first = format!("docker {} /bin/sh -c 'read -r call'", run_line("echo"));
    let script = format!("{first}\ntouch /dev/shm/first-has-ended\nexec {PEERS} server\n");
    let _script = Placed::new("/tmp/two.sh", &script);
    let mut session =
        Session::start(DOCKER.as_user(&format!("{PEERS} client pipes sh /tmp/two.sh")));
    session.send(&Call::new("echo"));
    wait_until("the container has ended", || {
        host::exists("/dev/shm/first-has-ended")
    });
    session.assert_governed();
    trail.assert_records(&session.close());
}

pub fn paths_are_those_of_the_process_inside() {
    let _policy = engine::prepare(
        "match: {server: ['oci:*']}
tools:
  inside: {require: [{conditions: [{path: args.path, op: path_under, value: [/projects]}]}]}
  project: {require: [{conditions: [{path: args.path, op: path_under, value: ['${project}']}]}]}
  secret: {deny_if: [{conditions: [{path: args.path, op: path_under, value: ['${home}/secret']}]}]}",
    );
    shell(
        "cd /home/alice && mkdir -p app/.git app/src vault elsewhere && ln -sfn /data app/out &&
         ln -sfn vault secret && chown -hR alice app vault elsewhere secret",
    );
    let mounts = "-v /home/alice/app:/projects -v /home/alice/vault:/mnt/v \
                  -v /home/alice/elsewhere:/mnt/e -w /projects";
    let cases = [
        ("inside", "/projects/out/x", Denied),
        ("inside", "/projects/src/x", Allowed),
        ("project", "/projects/src/x", Allowed),
        ("project", "src/x", Allowed),
        ("project", "/projects/out/x", Denied),
        ("project", "/mnt/e/x", Denied),
        ("secret", "/mnt/v/key", Denied),
        ("secret", "../mnt/v/key", Denied),
        ("secret", "/mnt/e/key", Allowed),
    ];
    for engine in [DOCKER, ROOTLESS] {
        let trail = Trail::from_now();
        let mut client = engine.client(&run_line(&format!("{mounts} echo /srv/echo server")));
        client.current_dir("/home/alice/app/src");
        let mut session = session_of(client);
        for is_restarted in [false, true] {
            if is_restarted {
                run("systemctl restart mcpfence");
            }
            for (tool, path, expected) in cases {
                let call = Call {
                    path: path.to_owned(),
                    ..Call::new(tool)
                };
                let replies = session.exchange(&[call]);
                assert_eq!(
                    replies,
                    Some(vec![expected]),
                    "{engine:?} {:?}\n{}",
                    trail.records("call").last(),
                    run("mcpfence status")
                );
            }
        }
        trail.assert_records(&session.close());
    }
}

pub fn two_images_with_one_program_have_their_own_pins() {
    let _policy = engine::prepare("pin: true");
    for engine in ENGINES {
        for image in ["echo", "other"] {
            let mut session = engine.session(&run_line(image));
            assert_eq!([session.call(LIST), session.call("echo")], [Allowed; 2]);
            session.close();
        }
    }
}

pub fn an_image_is_known_by_the_id_that_its_engine_gives() {
    // This starts the engines.
    drop(engine::prepare(""));
    for engine in ENGINES {
        let id = engine.run("image inspect --format {{.Id}} echo");
        let id = id.trim().trim_start_matches("sha256:");
        let _policy = engine::prepare(&format!("identity: {{digests: ['{id}']}}"));
        let mut session = engine.session(&run_line("echo"));
        assert_eq!(session.call("echo"), Allowed, "{engine:?}");
        let record = format!("mcpfence record oci:echo --json --user {}", engine.user);
        let record = run(&record);
        assert_says(&record, r#""purl":"pkg:docker/echo"#);
        assert_says(&record, r#""level":"approved""#);
        session.close();
        let mut other = engine.session(&run_line("other"));
        assert_eq!(other.call("echo"), Denied, "{engine:?}");
        other.close();
    }
}

pub fn exceptions_limits_and_approvals_are_the_user_s() {
    let _policy = engine::prepare(
        "tools:
  excepted: {action: deny}
  twice: {limits: [{counter: twice, window: day, max: 2}]}
  asked: {action: require_approval}
exceptions:
  - {waive: ['/tools/excepted/action'], match: {user: [alice]}, expires: '2099-01-01', reason: Hers.}",
    );
    let _idle = DOCKER.start("idle", "--network none echo /bin/sleep 1d");
    for (engine, excepted) in [(DOCKER, Allowed), (BOB, Denied)] {
        let trail = Trail::from_now();
        let mut session = engine.session("exec -i idle");
        assert_eq!(session.call("excepted"), excepted);
        let replies = [(); 3].map(|()| session.call("twice"));
        assert_eq!(replies, [Allowed, Allowed, Denied]);

        let asked = [Call::new("asked")];
        assert_eq!(session.exchange(&asked), Some(vec![Denied]));
        let record = trail.records("call").pop().unwrap();
        run(&format!(
            "mcpfence approve {}",
            record["approval"].as_str().unwrap()
        ));
        assert_eq!(session.exchange(&asked), Some(vec![Allowed]));
        session.close();
    }
}

pub fn four_at_once_share_a_limit_exactly() {
    let _policy =
        engine::prepare("tools: {scarce: {limits: [{counter: scarce, window: day, max: 12}]}}");
    let trail = Trail::from_now();
    let sessions = [(); 4].map(|()| DOCKER.session(&run_line("echo")));
    let threads = sessions.map(|mut session| {
        thread::spawn(move || {
            session.exchange(&[(); 6].map(|()| Call::new("scarce")));
            session.close()
        })
    });
    let replies: Vec<(u64, Reply)> = threads
        .into_iter()
        .flat_map(|it| it.join().unwrap())
        .collect();
    assert_eq!(
        replies
            .iter()
            .filter(|(_, reply)| *reply == Allowed)
            .count(),
        12
    );
    trail.assert_records(&replies);
}

/// Each sends one call and closes its input at once.
pub fn short_sessions_get_their_reply_and_no_complaint() {
    let _policy = engine::prepare("");
    let _idle = ROOTLESS.start("idle", "--network none echo /bin/sleep 1d");
    for arguments in [run_line("echo"), "exec -i idle".to_owned()] {
        for _ in 0..SHORT_SESSIONS {
            let call = Call::new("echo");
            let (_, log) = new_log();
            let mut client = ROOTLESS.client(&format!("{arguments} /srv/echo server {log}"));
            client.stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut client = client.stderr(Stdio::piped()).spawn().unwrap();
            writeln!(client.stdin.take().unwrap(), "{}", call.order()).unwrap();
            let output = client.wait_with_output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stderr), "");
            let ending = format!("{} allowed\nclosed exit status: 0\n", call.id);
            assert_says(&String::from_utf8_lossy(&output.stdout), &ending);
        }
    }
}

const SHORT_SESSIONS: usize = 56;

pub fn a_session_stays_one_over_a_crash_and_a_stop() {
    let _policy = engine::prepare("");
    let trail = Trail::from_now();
    let mut sessions = ENGINES.map(|engine| engine.session(&run_line("echo")));
    sessions.iter_mut().for_each(Session::assert_governed);

    let daemon = service::pid();
    service::signal(daemon, "KILL");
    service::wait_for_successor(daemon);
    sessions.iter_mut().for_each(Session::assert_governed);
    run("systemctl stop mcpfence");
    run("systemctl start mcpfence");
    sessions.iter_mut().for_each(Session::assert_governed);

    assert_eq!(trail.calls().len(), 18);
    for session in sessions {
        session.close();
    }
}

pub fn a_container_that_cannot_be_reached_is_judged_at_the_engine_s_client() {
    let _policy = engine::prepare(ONLY_FOR_IMAGES);
    // To its client, this engine could be on any host.
    let relay =
        "socat UNIX-LISTEN:/tmp/far.sock,fork,mode=666,shut-down UNIX:/run/docker.sock,shut-down";
    let mut relay = host::root(relay).spawn().unwrap();
    wait_until("the relay listens", || host::exists("/tmp/far.sock"));
    let trail = Trail::from_now();
    let mut session = DOCKER.session(&format!("-H unix:///tmp/far.sock {}", run_line("echo")));
    assert_eq!(session.call("deploy"), Denied);
    let record = trail.records("call").pop().unwrap();
    assert_eq!(
        (&record["user"], &record["container"]),
        (&"alice".into(), &Value::Null)
    );
    drop(session);
    relay.kill().unwrap();
    relay.wait().unwrap();

    // The kernel programs never hold an exempt program, so its first answer gives it away.
    let _settings = service::Configured::with("[capture]\nexempt = ['/srv/echo']");
    let trail = Trail::from_now();
    let mut session = DOCKER.session(&run_line("echo"));
    assert_eq!(
        [session.call(LIST), session.call("deploy")],
        [Allowed, Denied]
    );
    session.close();
    assert_says(&trail.records("miss")[0].to_string(), "could not be held");
}

pub fn a_command_s_own_policy_follows_it_into_its_container() {
    let _policy = engine::prepare("");
    let _job = Placed::new("/tmp/job.yaml", &denying("deploy"));
    let docker = format!("docker {} /srv/echo server", run_line("echo"));
    let line = format!("{PEERS} client pipes mcpfence run --policy /tmp/job.yaml -- {docker}");
    let mut client = host::root(&line);
    client.stderr(fs::File::create("/tmp/summary").unwrap());
    let mut session = session_of(client);
    assert_eq!(
        [session.call("deploy"), session.call("echo")],
        [Denied, Allowed]
    );
    session.close();
    assert_says(&run("cat /tmp/summary"), "1 allowed, 1 denied in 1 session");
}
