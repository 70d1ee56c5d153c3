//! Calls to an HTTP server on loopback.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::echo::HTTP_ADDRESS;
use crate::figure::{Bound, Figure};
use crate::http::Client;
use crate::lab::Contender::{self, Direct, Haproxy, McpProxy, Mcpfence};
use crate::lab::{Lab, Process, retry, time};

/// As in the peers' own files.
const PROXY_ADDRESS: &str = "127.0.0.1:8081";

pub fn latency(lab: &Lab) -> Result<Vec<Figure>> {
    let contenders = [Mcpfence, McpProxy, Haproxy, Direct];
    let with = |(keep_alive, words): (bool, &str)| {
        let [ours, mcp_proxy, haproxy, direct] =
            lab.interleave(contenders, lab.setup.rounds, |who| {
                let _server = listening(&mut lab.helper("http-server"), HTTP_ADDRESS)?;
                let proxy = proxy(lab, who).map(|mut proxy| listening(&mut proxy, PROXY_ADDRESS));
                let proxy = proxy.transpose()?;
                let mut client =
                    Client::connect(proxy.as_ref().map_or(HTTP_ADDRESS, |_| PROXY_ADDRESS))?;
                who.check(client.call("delete_file")?)?;
                let mut call = || {
                    ensure!(client.call("read_file")?, "an allowed call was refused");
                    if !keep_alive {
                        client.hang_up();
                    }
                    Ok(())
                };
                (0..150).try_for_each(|_| call())?;
                (0..1500).map(|_| time(&mut call)).collect()
            })?;
        let others = [
            (Mcpfence, &ours[..]),
            (McpProxy, &mcp_proxy),
            (Haproxy, &haproxy),
        ];
        Ok(Figure::added_latency(
            &format!("HTTP, added round trip, {words}"),
            &direct,
            &others,
        )
        .against("mcp-proxy", Bound::Under(1.0))
        .against("haproxy", Bound::AtMost(1.5)))
    };
    [(true, "keep-alive"), (false, "a connection each")]
        .into_iter()
        .map(with)
        .collect()
}

fn proxy(lab: &Lab, who: Contender) -> Option<Command> {
    let (program, option, file) = match who {
        Haproxy => (&lab.setup.haproxy, "-f", "haproxy.cfg"),
        McpProxy => (&lab.setup.mcp_proxy, "--config", "mcp-proxy.toml"),
        _ => return None,
    };
    let mut command = Command::new(program);
    command
        .arg(option)
        .arg(lab.file(file))
        .stderr(Stdio::null());
    Some(command)
}

fn listening(command: &mut Command, address: &str) -> Result<Process> {
    let mut process = Process::spawn(command.stdin(Stdio::null()).stdout(Stdio::null()))?;
    let ended = retry(|| match process.0.try_wait()? {
        None => Ok(TcpStream::connect(address).map(|_| None)?),
        ended => Ok(ended),
    })?;
    ensure!(ended.is_none(), "{command:?} ended");
    Ok(process)
}
