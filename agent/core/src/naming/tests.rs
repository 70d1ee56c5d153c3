use proptest::prelude::*;

use super::*;
use crate::identity::Instance;

/// A host on which processes start in /app, and only these paths exist.
struct Files;

const FILES: &str = "/app /app/a.js /app/hook.js /app/dist/index.js /app/a.ts /app/server.py \
    /app/main.py /app/sub/main.py /app/tools/__main__.py /app/a.jar /app/classes /app/cmd/x \
    /app/run.sh /app/a.dll /app/node_modules/acme /app/node_modules/ts-node/bin.js";

impl Surroundings for Files {
    fn real_path(&self, path: &str) -> Option<String> {
        let real = match path {
            "/p/.bin/files" => return Some("/p/node_modules/@s/files/index.js".into()),
            "/p/.bin/remote" => return Some("/p/node_modules/mcp-remote/proxy.js".into()),
            _ => std::path::Path::new("/app").join(path),
        };
        let real: std::path::PathBuf = real.components().collect();
        let real = real.display().to_string();
        is_listed(&real, FILES).then_some(real)
    }

    fn parent(&self) -> Option<Launch> {
        Some(launch("/bin/go run -tags a example.org/x/cmd/mcp@v1 stdio"))
    }
}

fn launch(line: &str) -> Launch {
    let command_line: Vec<String> = line.split(' ').map(str::to_owned).collect();
    Launch {
        program: command_line[0].clone(),
        command_line,
        directory: "/app".into(),
    }
}

fn named(line: &str) -> Named {
    name(&launch(line), &Files)
}

/// Each line is a command line, `=>` and its name.
#[track_caller]
fn assert_names(table: &str) {
    for row in table.trim().lines() {
        let (line, expected) = row.trim().split_once(" => ").unwrap();
        assert_eq!(named(line).name.as_str(), expected, "{line}");
    }
}

fn instance_of(line: &str, directory: &str, environment: &str) -> Instance {
    let launch = Launch {
        directory: directory.into(),
        ..launch(line)
    };
    let environment: Vec<String> = environment.split(' ').map(str::to_owned).collect();
    let digest = |bytes: &[u8]| blake3::hash(bytes).to_string();
    instance(&launch, &name(&launch, &Files), &environment, digest)
}

#[test]
fn javascript_is_named_by_its_package_or_its_script() {
    assert_names(
        "/bin/node /p/.bin/files /app => npm:@s/files
        /bin/node -r hook.js --trace-warnings a.js b => exe:/app/a.js
        /bin/node --disable-warning ExperimentalWarning /p/.bin/files => npm:@s/files
        /bin/node --an-option-of-tomorrow 5 --max-old-space-size=9 a.js => exe:/app/a.js
        /bin/node dist/index => exe:/app/dist/index.js
        /bin/node node_modules/acme => npm:acme
        /bin/node --no-warnings -e code a.js => exe:/bin/node
        /bin/node missing a.js => exe:/bin/node
        /bin/node node_modules/ts-node/bin.js -P hook.js a.ts => exe:/app/a.ts
        /bin/node /y/a-npm-1.0-ff.zip/node_modules/@s/a/bin.js => npm:@s/a
        /bin/deno run -A npm:@s/files@1.2/bin /app => npm:@s/files
        /bin/deno run --config a.js jsr:@s/files => jsr:@s/files
        /bin/deno run https://u:p@x.org/a.ts?k=v => exe:https://x.org/a.ts
        /bin/bun x --bun @s/files@latest /app => npm:@s/files
        /p/node_modules/bun/bun.exe --bun run a.ts => exe:/app/a.ts
        /p/node_modules/@s/native-linux-x64/bin/x --stdio => npm:@s/native",
    );
}

#[test]
fn installed_python_is_named_by_its_module_and_any_other_by_its_path() {
    assert_names(
        "/bin/python3.11 /v/bin/mcp-server-time -c => py:mcp-server-time
        /bin/python3 -m mcp_server_time => py:mcp-server-time
        /bin/python3 -mmcp_server_time x => py:mcp-server-time
        /bin/python3 -W ignore -Xutf8 -um mcp_server_time => py:mcp-server-time
        /bin/python3 /v/site-packages/mcp_server_time/__main__.py => py:mcp-server-time
        /bin/python3 -X utf8 -m pkg.server x => py:pkg.server
        /bin/python3 server.py => py:/app/server.py
        /bin/python3 /other/bin/server => py:/other/bin/server
        /bin/python3 -m tools => py:/app/tools/__main__.py
        /bin/python3 -uc secret => exe:/bin/python3
        /bin/python3 /v/bin/mcp run server.py:app -t sse => py:/app/server.py
        /bin/python3 /v/bin/fastmcp run --port 80 server.py => py:/app/server.py
        /bin/python3 /v/bin/fastmcp run => py:/app
        /bin/python3 /v/bin/uvicorn --host ::1 main:app => py:/app/main.py
        /bin/python3 -m uvicorn --app-dir sub main:app => py:/app/sub/main.py
        /bin/python3 /v/bin/gunicorn -b localhost:80 acme_mcp.web:app => py:acme-mcp.web",
    );
}

#[test]
fn other_languages_are_named_by_what_they_run() {
    assert_names(
        "/bin/java -Xmx1g -jar a.jar b => exe:/app/a.jar
        /bin/java -cp a.jar:b.jar @more com.acme.Main /app => java:com.acme.Main
        /bin/java -cp classes Main => java:/app/classes/Main
        /bin/java -p mods -m acme/com.acme.Main => java:acme/com.acme.Main
        /tmp/go-build12/b001/exe/mcp stdio => go:example.org/x/cmd/mcp
        /bin/bash -o pipefail run.sh => exe:/app/run.sh
        /bin/bash -c secret run.sh => exe:/bin/bash
        /bin/dotnet exec a.dll => exe:/app/a.dll
        /h/share/agent/versions/2.1.3 => exe:/h/share/agent
        /bin/server https://x.org => exe:/bin/server",
    );
}

#[test]
fn a_container_is_named_by_its_image_and_never_by_an_option_s_value() {
    assert_names(
        "/bin/docker run -i --rm -e A -v=b r.io:50/x/y:1 z => oci:r.io:50/x/y
        /bin/podman run -ie A --net=host r:50/y@sha256:0 => oci:r:50/y
        /bin/docker run -i docker.io/mcp/fetch => oci:mcp/fetch
        /bin/docker --context run container run -i docker.io/library/redis:7 => oci:redis
        /bin/podman run --tls-verify -e DB_PASS=x mcp/db => oci:mcp/db
        /bin/podman run --a-switch-of-tomorrow -e DB_PASS=x mcp/db => oci:mcp/db
        /bin/docker compose -f a.yaml run --no-deps -e DB_PASS=x db => oci:db
        /lib/docker-compose compose run -T --rm db => oci:db
        /bin/docker exec -i -u me -e DB_PASS=x dev mcp-server-git => oci:dev
        /bin/docker start -ai dev => oci:dev
        /bin/docker run -X -Y a DB_PASS=x => exe:/bin/docker
        /bin/docker mcp gateway run => exe:/bin/docker",
    );
}

#[test]
fn a_bridge_is_named_by_its_server_s_host_and_port() {
    assert_names(
        "/bin/node /p/.bin/remote https://u:p@X.org:8/?k=v => url:x.org:8
        /bin/node /p/.bin/remote --allow-http http://x.org:80/mcp => url:x.org
        /bin/python3 /v/bin/mcp-proxy --token-url https://id.org/t https://x.org => url:x.org
        /bin/python3 -m mcp_proxy -H Origin https://a.org https://x.org:443 => url:x.org
        /bin/supergateway --baseUrl http://a.org --sse=https://x.org/sse => url:x.org
        /bin/supergateway --stdio cmd --baseUrl http://a.org => exe:/bin/supergateway",
    );
}

#[test]
fn unrelated_code_under_one_name_is_told_apart() {
    for (one, other) in [
        ("/bin/python3 -c one", "/bin/python3 -c other"),
        ("/bin/node --eval=one", "/bin/node --eval=other"),
        ("/bin/ssh host one", "/bin/ssh host other"),
        ("/bin/docker exec dev one", "/bin/docker exec dev other"),
        ("/bin/mcp-proxy http://x/one", "/bin/mcp-proxy http://x/b"),
    ] {
        assert_eq!(named(one).name, named(other).name);
        assert_ne!(named(one).code, named(other).code, "{one}");
    }
    assert_eq!(named("/bin/node a.js one").code, None);
}

#[test]
fn a_name_has_the_spellings_that_people_use() {
    assert_eq!(spellings("py:mcp-server-time"), ["py:mcp_server_time"]);
    assert_eq!(spellings("oci:mcp/fetch"), ["oci:docker.io/mcp/fetch"]);
    assert!(spellings("oci:ghcr.io/a/b").is_empty() && spellings("py:/a-b.py").is_empty());
}

#[test]
fn an_instance_follows_arguments_directory_and_environment_and_survives_a_restart() {
    let line = "/bin/node /p/.bin/files a";
    let id = |line, directory, environment| instance_of(line, directory, environment).id;
    let first = id(line, "/app", "DB=staging SHLVL=1");
    assert_eq!(first, id(line, "/app", "SSH_TTY=3 SHLVL=2 DB=staging"));
    assert_ne!(first, id(line, "/app", "DB=production SHLVL=1"));
    assert_ne!(first, id(line, "/other", "DB=staging"));
    assert_ne!(first, id("/bin/node /p/.bin/files b", "/app", "DB=staging"));
    assert_ne!(
        id("/bin/node --env-file=staging a.js", "/app", ""),
        id("/bin/node --env-file=production a.js", "/app", ""),
    );
    assert_eq!(
        id("/bin/python3 /cache/1/bin/mcp-server-git", "/app", ""),
        id("/bin/python3 /cache/2/bin/mcp-server-git", "/app", ""),
    );
}

#[test]
fn an_instance_shows_no_secret_and_no_variable_s_value() {
    let line = "/bin/server --db staging -e X=hush --env=y=hush -eZ=hush --access-token hush \
        --key=hush --header X-Team:hush -H Authorization hush https://x.org/mcp?k=hush \
        postgres://app:hush@staging/db";
    let instance = instance_of(line, "/app", "DB_PASS=hush HOME=/home/hush");
    let shown = serde_json::to_string(&instance).unwrap();
    assert!(!shown.contains("hush"), "{shown}");
    assert_eq!(
        instance.arguments[..4],
        ["--db", "staging", "-e", "X=[masked]"]
    );
    assert!(shown.contains("@staging/db") && shown.contains("x.org/mcp"));
    assert_eq!(instance.variables, ["DB_PASS", "HOME"]);
}

#[test]
fn a_tool_that_only_mentions_mcp_is_no_known_server() {
    let known = |name| is_known_server(&ServerName::new(name));
    for name in [
        "npm:@modelcontextprotocol/server-everything",
        "npm:@playwright/mcp",
        "py:mcp_server_time",
        "exe:/bin/github-mcp-server",
    ] {
        assert!(known(name), "{name}");
    }
    for name in ["py:parse_mcp.py", "exe:/mcp-server/jq", "exe:/bin/mcpfence"] {
        assert!(!known(name), "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_command_line_panics(
        program in "node|bun|deno|python3|java|docker|docker-compose|bash|mcp-proxy|go-build/x",
        args in prop::collection::vec(
            "-{0,2}[cemHé=:@/]{0,4}|run|exec|x|-jar|uvicorn|npm:@?|http://é?|/v/bin/mcp",
            0..7,
        ),
    ) {
        let line = format!("/bin/{program} {}", args.join(" "));
        prop_assert!(instance_of(line.trim_end(), "/app", "").arguments.len() <= args.len());
    }
}

#[test]
fn an_image_has_one_name_under_docker_and_podman() {
    for (stored, names) in [
        ("mcp/fetch", &["oci:mcp/fetch"][..]),
        ("docker.io/mcp/fetch:latest", &["oci:mcp/fetch"]),
        ("docker.io/library/node:22@sha256:ab", &["oci:node"]),
        (
            "localhost/tools:latest",
            &["oci:tools", "oci:localhost/tools"],
        ),
        ("localhost:5000/tools", &["oci:localhost:5000/tools"]),
        ("sha256:0123456789abcdef", &["oci:0123456789ab"]),
    ] {
        let expected: Vec<_> = names.iter().map(|it| ServerName::new(it)).collect();
        assert_eq!(image_names(stored), expected);
    }
}
