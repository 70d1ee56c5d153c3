//! The processes that the harness needs, in one program.

mod client;
mod input;
mod liar;
mod server;

use std::env;
use std::ffi::CString;
use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use mcpfence_tests::Cgroup;
use nix::unistd::{User, initgroups, setgid, setuid};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let words: Vec<_> = args.iter().map(|arg| arg.to_string_lossy()).collect();
    match words.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
        ["enter", cgroup, user, _, ..] => {
            enter(cgroup, user)?;
            let error = Command::new(&args[3]).args(&args[4..]).exec();
            Err(format!("cannot run {}: {error}", words[3]).into())
        }
        ["janitor", cgroup, dir] => clean_up_at_end_of_input(cgroup, dir),
        ["client"] => client::run(),
        ["liar", key, address] => Ok(liar::serve(key, address)?),
        ["liar-s-child"] => Ok(liar::obey(io::stdin(), io::stdout())?),
        ["serve", options, dir] => server::run(&serde_json::from_str(options)?, Path::new(dir)),
        _ => Err("this program is started by the end-to-end tests".into()),
    }
}

fn enter(cgroup: &str, name: &str) -> Result {
    fs::write(Path::new(cgroup).join("cgroup.procs"), "0")?;
    let user = User::from_name(name)?.ok_or("no such user")?;
    initgroups(&CString::new(name)?, user.gid)?;
    setgid(user.gid)?;
    Ok(setuid(user.uid)?)
}

/// The test binary holds the other end of our input, which closes however that binary ends.
fn clean_up_at_end_of_input(cgroup: &str, dir: &str) -> Result {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let path = cgroup.into();
    Cgroup { path }.destroy()?;
    Ok(fs::remove_dir(dir)?)
}
