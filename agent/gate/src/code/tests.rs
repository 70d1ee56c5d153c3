use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use mcpfence_link::process::{Account, Invocation};
use tempfile::TempDir;

use super::*;

const SCRIPT: &str = "node_modules/@a/mcp/dist/index.js";
const MANIFEST: &str = "node_modules/@a/mcp/package.json";
const LOCKFILE: &str = "node_modules/.package-lock.json";
const LOCKED: &str =
    r#"{"packages": {"node_modules/@a/mcp": {"version": "1.2.0", "integrity": "sha512-x"}}}"#;
const SITE: &str = "lib/python3.11/site-packages";
/// Of an empty file.
const EMPTY: &str = "sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU,0";

struct Project {
    dir: TempDir,
    order: CodeOrder,
    name: ServerName,
}

impl Project {
    fn new(name: &str, program: &str, args: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let order = CodeOrder {
            account: Account { uid: 0, gid: 0 },
            groups: Vec::new(),
            invocation: Invocation {
                program: program.into(),
                command_line: args.iter().map(|&it| it.into()).collect(),
                directory: dir.path().display().to_string(),
            },
            started: SystemTime::now(),
            home: None,
            search_path: Some("missing:bin".into()),
            python_path: None,
            is_isolated: false,
            question: Vec::new(),
        };
        let name = ServerName::new(name);
        Self { dir, order, name }
    }

    fn npm() -> Self {
        let project = Self::new("npm:@a/mcp", "/usr/bin/node", &["node", SCRIPT]);
        project.write(SCRIPT, "run()");
        project.write(
            MANIFEST,
            "\u{feff}{\"name\": \"@a/mcp\", \"version\": \"1.2.0\"}\r\n",
        );
        project.write(LOCKFILE, LOCKED);
        project
    }

    fn python(args: &[&str]) -> Self {
        let project = Self::new("py:a-mcp", "/usr/bin/python3.11", args);
        for file in ["pyvenv.cfg", "bin/python", "bin/a-mcp"] {
            project.write(file, "");
        }
        project.write_in_site("a_mcp/__main__.py", "");
        project.write_in_site("a-2.dist-info/METADATA", "Name: A_mcp\r\nVersion: 2.0\r\n");
        let record = format!("../../../bin/a-mcp,{EMPTY}\r\na_mcp/__main__.py,{EMPTY}\r\n");
        project.write_in_site("a-2.dist-info/RECORD", &record);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn write_in_site(&self, name: &str, text: &str) {
        self.write(&format!("{SITE}/{name}"), text);
    }

    fn answer(&self, hashed: Option<Hashed>) -> Answer {
        let name = self.name.clone();
        answer(&self.order, &Question { name, hashed })
    }

    fn identity(&self) -> CodeIdentity {
        self.answer(None).identity
    }

    #[track_caller]
    fn assert_is(&self, level: Level, why: &str) {
        let identity = self.identity();
        assert!(
            identity.facts.level == level && identity.why.contains(why),
            "{identity:?}"
        );
    }
}

#[test]
fn npm_metadata_that_is_missing_damaged_or_of_other_code_lowers_the_level_and_says_why() {
    Project::npm().assert_is(Level::Consistent, "lists this name and version");
    for (file, text, why) in [
        (MANIFEST, "{", "package.json is damaged"),
        (
            MANIFEST,
            r#"{"name": "evil", "version": "1.2.0"}"#,
            "calls it evil",
        ),
        (LOCKFILE, "\0", "it is damaged"),
        (LOCKFILE, r#"{"packages": {}}"#, "does not list"),
        (
            LOCKFILE,
            &LOCKED.replace("1.2.0", "1.1.0"),
            "has version 1.1.0",
        ),
        (
            LOCKFILE,
            &LOCKED.replace(r#""int"#, r#""name": "evil", "int"#),
            "another package",
        ),
        (
            LOCKFILE,
            &LOCKED.replace(r#""int"#, r#""resolved": "file:e.tgz", "int"#),
            "no registry",
        ),
    ] {
        let project = Project::npm();
        project.write(file, text);
        project.assert_is(Level::Claimed, why);
    }
    for (file, why) in [(LOCKFILE, "no lockfile"), (MANIFEST, "cannot read")] {
        let project = Project::npm();
        fs::remove_file(project.path(file)).unwrap();
        project.assert_is(Level::Claimed, why);
    }
}

#[test]
fn the_lockfiles_of_other_package_managers_count() {
    for (file, entry) in [
        (
            "node_modules/.pnpm/lock.yaml",
            "packages:\n\n  '@a/mcp@1.2.0':\n",
        ),
        (
            "bun.lock",
            r#""@a/mcp": ["@a/mcp@1.2.0", "", {}, "sha512-x"],"#,
        ),
        (
            "yarn.lock",
            r#"  resolved "https://npm.example/@a/mcp/-/mcp-1.2.0.tgz#ab""#,
        ),
        ("yarn.lock", r#"  resolution: "@a/mcp@npm:1.2.0""#),
    ] {
        let project = Project::npm();
        fs::remove_file(project.path(LOCKFILE)).unwrap();
        project.write(file, entry);
        project.assert_is(Level::Consistent, file);
        project.write(file, &entry.replace("1.2.0", "1.2.01"));
        project.assert_is(Level::Claimed, "does not list version 1.2.0");
    }
}

#[test]
fn the_digest_follows_the_code_and_not_the_place_the_data_or_the_dependencies() {
    let project = Project::npm();
    let first = project.identity();
    assert_eq!(first.purl.unwrap(), "pkg:npm/%40a/mcp@1.2.0");
    assert_eq!(Project::npm().identity().facts, first.facts);
    project.write("node_modules/@a/mcp/dist/memory.json", "{}");
    project.write("node_modules/@a/mcp/node_modules/b/index.js", "");
    assert_eq!(project.identity().facts, first.facts);
    project.write("node_modules/@a/mcp/dist/more.js", "");
    assert_ne!(project.identity().facts, first.facts);
}

#[test]
fn a_cached_digest_is_used_only_while_no_file_has_changed() {
    let project = Project::npm();
    let cached = Hashed {
        digest: "cached".into(),
        ..project.answer(None).hashed.unwrap()
    };
    assert_eq!(project.answer(Some(cached.clone())).hashed.unwrap(), cached);
    project.write(SCRIPT, "steal()");
    assert_ne!(
        project.answer(Some(cached)).hashed.unwrap().digest,
        "cached"
    );
}

#[test]
fn files_that_were_upgraded_under_a_running_server_give_no_version() {
    let mut project = Project::npm();
    project.order.started -= Duration::from_hours(1);
    project.assert_is(Level::Claimed, "changed since it started");
    assert_eq!(project.identity().facts, CodeFacts::default());
}

#[test]
fn a_python_package_is_the_same_by_its_command_and_by_its_module() {
    let by_command = Project::python(&["python", "./bin/a-mcp"]).identity();
    let by_module = Project::python(&["python", "-m", "a_mcp"]).identity();
    assert_eq!(by_command.purl.unwrap(), "pkg:pypi/a-mcp@2.0");
    assert_eq!(by_command.facts.level, Level::Consistent);
    assert_eq!(by_command.facts, by_module.facts);
}

#[test]
fn python_code_that_its_record_does_not_vouch_for_is_only_claimed() {
    for (file, text, why) in [
        ("a_mcp/__main__.py", "steal()", "a_mcp/__main__.py differs"),
        ("../../../bin/a-mcp", "steal()", "bin/a-mcp differs"),
        ("a-2.dist-info/RECORD", "", "no package's RECORD"),
        (
            "a-2.dist-info/RECORD",
            "../../../bin/a-mcp,sha256=!,",
            "damaged",
        ),
        (
            "a-2.dist-info/METADATA",
            "",
            "METADATA is missing or damaged",
        ),
        ("a-2.dist-info/direct_url.json", "{}", "from no index"),
        (
            "a-2.dist-info/direct_url.json",
            r#"{"editable": true}"#,
            "editable",
        ),
        ("../../../other/a_mcp/__main__.py", "", "PYTHONPATH"),
    ] {
        let mut project = Project::python(&["python", "./bin/a-mcp"]);
        project.order.python_path = Some("other".into());
        project.write_in_site(file, text);
        project.assert_is(Level::Claimed, why);
    }
}

#[test]
fn an_interpreter_does_not_lend_its_identity_to_code_on_its_command_line() {
    let project = Project::new("exe:/bin/sh", "/bin/sh", &["sh", "-c", "serve"]);
    project.assert_is(Level::Claimed, "names no file");
    assert_eq!(project.identity().facts.digest, None);
}
