//! Foresees the name of a server from what a client's settings say of it.

use super::Launch;
use super::bridge::host_and_path;
use super::words::{file_name, first_operand, is_listed, value_of};
use crate::identity::ServerName;

/// The options of npm, pnpm, Yarn and Bun that take a value.
const NPM_VALUES: &str = "-p --package -c --call --registry --cache --prefix --loglevel -w \
    --workspace --userconfig --node-options";
/// Those of uv and pipx.
const UV_VALUES: &str = "--from --spec -w --with --with-editable --with-requirements -p --python \
    --directory --project --package --extra --group --env-file --index -i --index-url \
    --extra-index-url --default-index -f --find-links -c --constraints --cache-dir --config-file \
    --refresh-package --upgrade-package --exclude-newer --prerelease --index-strategy --pip-args";

/// `url:` and the host. A URL's other parts may hold a key, and stay out of the name.
pub fn url_name(url: &str) -> Option<ServerName> {
    let (authority, _) = host_and_path(url.trim())?;
    let is_plain = authority
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte));
    // Not so in `https://user:pass/word@host`, of which the authority is half a password.
    let has_good_port = match authority.rsplit_once(':') {
        Some((_, port)) => port.ends_with(']') || port.parse::<u16>().is_ok(),
        None => !authority.is_empty(),
    };
    if !is_plain || !has_good_port {
        return None;
    }
    Some(ServerName::new(&format!("url:{authority}")))
}

/// For a command such as `npx` or `uvx`: a launch with the same name as the process that it starts.
pub fn launch_by_runner(command_line: &[String], directory: &str) -> Option<Launch> {
    let (program, args) = command_line.split_first()?;
    let words: Vec<&str> = args.iter().map(String::as_str).collect();
    match (file_name(program), &words[..]) {
        ("npx" | "pnpx" | "bunx", _) => npm_package(args, directory),
        ("npm", ["exec" | "x", ..]) | ("pnpm" | "yarn", ["dlx", ..]) => {
            npm_package(&args[1..], directory)
        }
        ("uvx", _) => python_command(args, directory),
        ("pipx", ["run", ..]) => python_command(&args[1..], directory),
        ("uv", _) => {
            let run = words.iter().position(|word| *word == "run")?;
            let end = run + 1 + first_operand(&args[run + 1..], |it| is_listed(it, UV_VALUES))?;
            let mut directory = std::path::PathBuf::from(directory);
            directory.extend(value_of(&args[..end], "--directory"));
            python_command(&args[run + 1..], directory.to_str()?)
        }
        _ => None,
    }
}

fn npm_package(args: &[String], directory: &str) -> Option<Launch> {
    let command = first_operand(args, |option| is_listed(option, NPM_VALUES))?;
    let options = &args[..command];
    let named = value_of(options, "--package").or(value_of(options, "-p"));
    let package = named.unwrap_or(&args[command]);
    // A folder, a repository or a URL says nothing of the name, and the last may hold a token.
    let unscoped = package.strip_prefix('@').map_or(Some(package), |scoped| {
        scoped.split_once('/').map(|(_, name)| name)
    })?;
    if unscoped.starts_with('.') || unscoped.contains(['/', ':']) {
        return None;
    }
    let script = format!("npm:{package}");
    Some(launch(
        "deno",
        Some(script),
        &args[command + 1..],
        directory,
    ))
}

fn python_command(args: &[String], directory: &str) -> Option<Launch> {
    let at = first_operand(args, |option| is_listed(option, UV_VALUES))?;
    let word = args[at].as_str();
    let script = if word.ends_with(".py") && !word.contains("://") {
        Some(word.to_owned())
    } else if is_listed(word, "python python3") {
        None
    } else if word.contains(['/', ':']) {
        return None;
    } else {
        let command = word.split(['@', '=', '[', '<', '>', '~']).next()?;
        Some(format!("/bin/{command}"))
    };
    Some(launch("python", script, &args[at + 1..], directory))
}

fn launch(program: &str, script: Option<String>, args: &[String], directory: &str) -> Launch {
    let mut command_line = vec![program.to_owned()];
    command_line.extend(script);
    command_line.extend_from_slice(args);
    Launch {
        program: program.to_owned(),
        command_line,
        directory: directory.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::naming::{Surroundings, name};

    struct NoFiles;

    impl Surroundings for NoFiles {
        fn real_path(&self, _: &str) -> Option<String> {
            None
        }

        fn parent(&self) -> Option<Launch> {
            None
        }
    }

    fn foreseen(command: &str) -> Option<String> {
        let words: Vec<_> = command.split(' ').map(String::from).collect();
        let launch = launch_by_runner(&words, "/work")?;
        Some(name(&launch, &NoFiles).name.to_string())
    }

    #[test]
    fn a_runner_s_server_has_the_name_that_its_process_will_have() {
        for (command, expected) in [
            ("npx -y @scope/server-a@1.2 /data", "npm:@scope/server-a"),
            ("/usr/bin/npx --yes --package=pkg-a bin-a", "npm:pkg-a"),
            ("npx --registry https://r.test pkg-a -p 80", "npm:pkg-a"),
            ("npm exec -- pkg-a@latest", "npm:pkg-a"),
            ("pnpm dlx pkg-a", "npm:pkg-a"),
            ("npx -y mcp-remote https://h.test/k3y", "url:h.test"),
            (
                "uvx mcp_server_time==1.0 --local-timezone UTC",
                "py:mcp-server-time",
            ),
            ("uvx --from git+https://t0ken@h.test/a tool-a", "py:tool-a"),
            ("uv tool run --with b tool-a[cli]@2", "py:tool-a"),
            ("uv --directory /srv/a run server.py", "py:/srv/a/server.py"),
            ("uv run python -m pkg_a", "py:pkg-a"),
            ("uv run --with mcp mcp run /srv/b.py", "py:/srv/b.py"),
            ("pipx run --spec a==1 tool-a", "py:tool-a"),
        ] {
            assert_eq!(foreseen(command).as_deref(), Some(expected), "{command}");
        }
    }

    #[test]
    fn what_may_hold_a_token_gives_no_name() {
        for command in [
            "npx git+https://t0ken@h.test/a",
            "uvx https://t0ken@h.test/a.py",
            "npx",
        ] {
            assert_eq!(foreseen(command), None, "{command}");
        }
        for url in [
            "https://user:pa/ss@h.test",
            "${BASE}/mcp",
            "https://${HOST}/",
            "https://",
        ] {
            assert_eq!(url_name(url), None, "{url}");
        }
        let name = url_name(" https://user:t0ken@H.test:443/k3y?key=1").unwrap();
        assert_eq!(name.as_str(), "url:h.test");
    }
}
