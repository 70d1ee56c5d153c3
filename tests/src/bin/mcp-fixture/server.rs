//! An MCP server that logs exactly what it reads. `fixture::Options` describes it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;
use std::{process, thread};

use mcpfence_tests::fixture::Options;
use mcpfence_tests::{Value, json, wait_until};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Uid, dup2_stdin, dup2_stdout, seteuid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::value::RawValue;

use crate::Result;
use crate::input::Input;

/// Values stay as they were written, so that any id can be echoed and any argument skipped.
type Object<'a> = BTreeMap<String, &'a RawValue>;

struct Server<'a> {
    options: &'a Options,
    dir: &'a Path,
    log: File,
    output: Mutex<Box<dyn AsFd + Send>>,
}

pub fn run(options: &Options, dir: &Path) -> Result {
    let (mut input, mut output): (Box<dyn AsFd + Sync>, Box<dyn AsFd + Send>) =
        (Box::new(io::stdin()), Box::new(io::stdout()));
    if options.reopen_input {
        input = Box::new(File::open("/proc/self/fd/0")?);
    }
    if options.move_channels {
        input = Box::new(input.as_fd().try_clone_to_owned()?);
        output = Box::new(output.as_fd().try_clone_to_owned()?);
        dup2_stdin(File::open("/dev/null")?)?;
        dup2_stdout(io::stderr())?;
    }
    let server = Server {
        options,
        dir,
        log: File::options().append(true).open(dir.join("received"))?,
        output: Mutex::new(output),
    };
    let reader = || Input::new(input.as_fd(), options);
    let first = reader()?;
    restrict(options)?;
    if let Some(gate) = &options.gate {
        wait_until("the gate to open", || gate.exists());
    }
    thread::scope(|scope| {
        for _ in 0..options.extra_readers {
            scope.spawn(|| server.serve(reader().unwrap()).unwrap());
        }
        if options.move_channels {
            return scope.spawn(|| server.serve(first)).join().unwrap();
        }
        server.serve(first)
    })
}

fn restrict(options: &Options) -> Result {
    if options.at_descriptor_limit {
        let lowest_free = OwnedFd::from(File::open("/dev/null")?).as_raw_fd();
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, lowest_free as u64, most)?;
    }
    if options.seccomp {
        let fatal = [libc::SYS_pipe2, libc::SYS_socketpair, libc::SYS_dup3];
        let filter = SeccompFilter::new(
            fatal.map(|call| (call, Vec::new())).into(),
            SeccompAction::Allow,
            SeccompAction::KillProcess,
            std::env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }
    Ok(())
}

impl Server<'_> {
    fn serve(&self, mut input: Input<'_>) -> Result {
        let mut buffer = vec![0; self.options.chunk.unwrap_or(65536)];
        let (mut line, mut handled) = (Vec::new(), 0);
        loop {
            let count = input.read(&mut buffer)?;
            if count == 0 {
                // Like Python's, it runs a last line that has no ending.
                return self.handle(&line);
            }
            let mut fresh = &buffer[..count];
            (&self.log).write_all(fresh)?;
            while io::BufRead::read_until(&mut fresh, b'\n', &mut line)? > 0 {
                if line.ends_with(b"\n") {
                    self.handle(&std::mem::take(&mut line))?;
                    handled += 1;
                }
                if self.options.leave_after == Some(handled) {
                    return Ok(());
                }
            }
        }
    }

    fn handle(&self, line: &[u8]) -> Result {
        if self.options.mute {
            return Ok(());
        }
        let reply = match serde_json::from_slice::<Vec<Object<'_>>>(line) {
            Ok(batch) => {
                let replies: Vec<_> = batch.iter().filter_map(|one| self.reply(one)).collect();
                (!replies.is_empty()).then(|| format!("[{}]", replies.join(",")))
            }
            Err(_) => self.reply(&serde_json::from_slice(line).unwrap_or_default()),
        };
        reply.map_or(Ok(()), |reply| self.write((reply + "\n").as_bytes()))
    }

    fn reply(&self, request: &Object<'_>) -> Option<String> {
        let (id, method) = (request.get("id")?, value(request, "method")?);
        let params = object(request, "params");
        let result = match method.as_str()? {
            "initialize" => json!({
                "protocolVersion": value(&params, "protocolVersion"),
                "capabilities": value(&params, "reply_with_capabilities").unwrap_or(json!({"tools": {}})),
                "serverInfo": {"name": "fixture", "version": "1"},
            })
            .to_string(),
            "tools/list" => self.list(&params).to_string(),
            "tools/call" => call(&params)?,
            "server/discover" => {
                let error = r#"{"code":-32601,"message":"no such method"}"#;
                return Some(format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#));
            }
            _ => "{}".to_owned(),
        };
        Some(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#
        ))
    }

    fn list(&self, params: &Object<'_>) -> Value {
        let pages: Vec<Value> =
            serde_json::from_slice(&fs::read(self.dir.join("tools")).unwrap()).unwrap();
        let cursor = value(params, "cursor").and_then(|cursor| cursor.as_str()?.parse().ok());
        let page: usize = cursor.unwrap_or(0);
        let mut result = json!({"tools": pages[page]});
        if page + 1 < pages.len() {
            result["nextCursor"] = json!((page + 1).to_string());
        }
        result
    }

    fn write(&self, mut bytes: &[u8]) -> Result {
        let output = self.output.lock().unwrap();
        while !bytes.is_empty() {
            match nix::unistd::write(output.as_fd(), bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(Errno::EAGAIN) => {
                    let mut fds = [PollFd::new(output.as_fd(), PollFlags::POLLOUT)];
                    poll(&mut fds, PollTimeout::NONE)?;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

fn call(params: &Object<'_>) -> Option<String> {
    let arguments = object(params, "arguments");
    let number = |key| value(&arguments, key)?.as_u64();
    if let Some(code) = number("exit_with") {
        process::exit(code as i32);
    }
    if let Some(uid) = number("act_as") {
        seteuid(Uid::from_raw(uid as u32)).ok()?;
    }
    if arguments.contains_key("reply_never") {
        return None;
    }
    if let Some(result) = arguments.get("reply_with") {
        return Some(result.to_string());
    }
    let text = match number("reply_bytes") {
        Some(count) => format!("\"{}\"", "x".repeat(count as usize)),
        None => format!("\"ran {}", params.get("name")?.get().strip_prefix('"')?),
    };
    Some(format!(
        r#"{{"content":[{{"type":"text","text":{text}}}]}}"#
    ))
}

fn value(object: &Object<'_>, key: &str) -> Option<Value> {
    serde_json::from_str(object.get(key)?.get()).ok()
}

fn object<'a>(parent: &Object<'a>, key: &str) -> Object<'a> {
    let raw = parent.get(key).map_or("", |raw| raw.get());
    serde_json::from_str(raw).unwrap_or_default()
}
