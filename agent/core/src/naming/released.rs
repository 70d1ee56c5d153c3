//! The names that version 0.1.0 gave. Policies and stored state hold them, so these rules are
//! frozen, mistakes included.

use super::words::{file_name, is_listed, last_part, npm_package};
use crate::identity::ServerName;

const JAVASCRIPT: [&str; 4] = ["node", "nodejs", "bun", "deno"];
const OTHER_INTERPRETERS: [&str; 7] = ["ruby", "perl", "php", "dotnet", "sh", "dash", "bash"];
const CONTAINER_CLIENTS: [&str; 3] = ["docker", "podman", "nerdctl"];
const BRIDGES: [&str; 4] = ["mcp-remote", "mcp-proxy", "mcp_proxy", "supergateway"];

/// Options whose value is the next word. An interpreter's other options stand alone.
const JAVASCRIPT_VALUES: &str =
    "-r --require --import --loader --experimental-loader --preload --env-file -C --conditions";
const PYTHON_VALUES: &str = "-W -X --check-hash-based-pycs";
/// Options of `docker run` that stand alone. Its others take a value.
const CONTAINER_SWITCHES: &str = "--rm --init --interactive --tty --detach --privileged \
    --read-only --quiet --publish-all --no-healthcheck --oom-kill-disable --sig-proxy --replace \
    --rmi --no-hosts --env-host --use-api-socket --disable-content-trust";

/// `program` is the real path of what runs, and `resolve` gives the real path of a script.
pub fn server_name(
    program: &str,
    command_line: &[String],
    resolve: impl Fn(&str) -> Option<String>,
) -> ServerName {
    let args: Vec<&str> = command_line.iter().skip(1).map(String::as_str).collect();
    // Without its version, as in `python3.12`. Bun's npm package calls its program `bun.exe`.
    let kind = file_name(program).trim_end_matches(".exe");
    let name = match kind.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c)) {
        kind if kind.starts_with("python") || kind == "pypy" => python(&args),
        kind if JAVASCRIPT.contains(&kind) => {
            let mut words = operands(&args, JAVASCRIPT_VALUES).filter(|&word| word != "run");
            let inline = matches!(args.first(), Some(&"-e" | &"--eval"));
            let named = script(words.next().filter(|_| !inline), resolve);
            Some(named.unwrap_or_else(|| format!("exe:{program}")))
        }
        kind if OTHER_INTERPRETERS.contains(&kind) => {
            script(operands(&args, "-c -e").next(), resolve)
        }
        kind if CONTAINER_CLIENTS.contains(&kind) => image(&args),
        "java" => script(after(&args, "-jar").or(args.last().copied()), resolve),
        _ => None,
    };
    let name = name.unwrap_or_else(|| by_path(program));
    let is_bridge = BRIDGES.contains(&last_part(&name));
    let host = args.iter().find_map(|arg| host_of(arg));
    ServerName::new(&host.filter(|_| is_bridge).unwrap_or(name))
}

fn by_path(path: &str) -> String {
    match npm_package(path) {
        Some(package) => format!("npm:{package}"),
        None => format!("exe:{path}"),
    }
}

fn script(path: Option<&str>, resolve: impl Fn(&str) -> Option<String>) -> Option<String> {
    Some(by_path(&resolve(path?)?))
}

fn python(args: &[&str]) -> Option<String> {
    // `-m` is no operand, so the first operand is the module or the script.
    let first = operands(args, PYTHON_VALUES).next()?;
    let mut options = args.iter().take_while(|&&arg| arg != first);
    if options.any(|option| !option.starts_with("--") && option.ends_with('c')) {
        return None;
    }
    Some(format!("py:{}", file_name(first)))
}

fn image(args: &[&str]) -> Option<String> {
    let mut words = args.iter().skip_while(|&&arg| arg != "run").skip(1);
    let reference = loop {
        let word = *words.next()?;
        let Some(letters) = word.strip_prefix('-') else {
            break word;
        };
        let stands_alone = match letters.strip_prefix('-') {
            Some(long) => long.contains('=') || is_listed(word, CONTAINER_SWITCHES),
            // As in `-it`, or with its value attached, as in `-eNAME`.
            None => letters.trim_start_matches(['i', 't', 'd', 'q', 'P']).len() != 1,
        };
        if !stands_alone {
            words.next();
        }
    };
    let without_digest = reference.split('@').next()?;
    let untagged = match without_digest.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => name,
        _ => without_digest,
    };
    Some(format!("oci:{untagged}"))
}

fn host_of(url: &str) -> Option<String> {
    let rest = url
        .strip_prefix("https://")
        .or(url.strip_prefix("http://"))?;
    let authority = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => host,
        _ => authority,
    };
    Some(format!("url:{}", host.to_ascii_lowercase()))
}

/// The words that are neither options nor their values.
fn operands<'a>(args: &[&'a str], with_value: &str) -> impl Iterator<Item = &'a str> {
    let previous = std::iter::once(&"").chain(args);
    let pairs = args.iter().zip(previous);
    pairs
        .filter(move |(word, previous)| !word.starts_with('-') && !is_listed(previous, with_value))
        .map(|(word, _)| *word)
}

fn after<'a>(args: &[&'a str], option: &str) -> Option<&'a str> {
    args.iter()
        .skip_while(|&&arg| arg != option)
        .nth(1)
        .copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(line: &str) -> String {
        let words: Vec<String> = line.split(' ').map(str::to_owned).collect();
        let resolve = |path: &str| match path {
            "/p/.bin/files" => Some("/p/node_modules/a/node_modules/@s/files/index.js".to_owned()),
            "/p/.bin/remote" => Some("/p/node_modules/mcp-remote/proxy.js".to_owned()),
            "missing" => None,
            _ => Some(format!("/app/{path}")),
        };
        server_name(&words[0], &words, resolve).to_string()
    }

    #[test]
    fn a_name_has_no_version_and_no_arguments() {
        for (line, expected) in [
            ("/bin/node /p/.bin/files /home", "npm:@s/files"),
            ("/bin/node -r hook.js --trace a.js b", "exe:/app/a.js"),
            ("/bin/node -e code", "exe:/bin/node"),
            ("/bin/node missing", "exe:/bin/node"),
            ("/p/node_modules/bun/bun.exe run a.ts", "exe:/app/a.ts"),
            ("/p/node_modules/@s/native/bin/x --stdio", "npm:@s/native"),
            (
                "/bin/python3.11 /v/bin/mcp-server-git -c",
                "py:mcp-server-git",
            ),
            ("/bin/python3 -X utf8 -m pkg.server x", "py:pkg.server"),
            ("/bin/python3 -uc secret", "exe:/bin/python3"),
            ("/bin/java -Xmx1g -jar a.jar b", "exe:/app/a.jar"),
            ("/bin/bash -c secret", "exe:/bin/bash"),
            (
                "/bin/docker run -i --rm -e A -v=b r.io:50/x/y:1 z",
                "oci:r.io:50/x/y",
            ),
            (
                "/bin/podman run -ie A --net=host r:50/y@sha256:0",
                "oci:r:50/y",
            ),
            (
                "/bin/node /p/.bin/remote https://u:p@X.org:8/?k=v",
                "url:x.org",
            ),
            ("/bin/server https://x.org", "exe:/bin/server"),
        ] {
            assert_eq!(name(line), expected, "{line}");
        }
    }
}
