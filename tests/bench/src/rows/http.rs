//! Calls to an HTTP server on loopback, in the clear and over TLS.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::ClientConfig;

use crate::echo::HTTP_ADDRESS;
use crate::figure::{Bound, Figure};
use crate::http::Client;
use crate::lab::Contender::{self, Direct, Haproxy, McpProxy, Mcpfence, Mitmproxy};
use crate::lab::{Lab, Process, retry, time};
use crate::tls;

/// As in the peers' own files.
const PROXY_ADDRESS: &str = "127.0.0.1:8081";
const CONNECTIONS: [(bool, &str); 2] = [(true, "keep-alive"), (false, "a connection each")];

pub fn latency(lab: &Lab) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (keep_alive, words) in CONNECTIONS {
        let contenders = [Mcpfence, McpProxy, Haproxy, Direct];
        let [ours, mcp_proxy, haproxy, direct] =
            lab.interleave(contenders, lab.setup.rounds, |who| {
                turn(lab, who, None, keep_alive)
            })?;
        let others = [
            (Mcpfence, &ours[..]),
            (McpProxy, &mcp_proxy),
            (Haproxy, &haproxy),
        ];
        let title = format!("HTTP, added round trip, {words}");
        let figure = Figure::added_latency(&title, &direct, &others);
        let times_haproxy = if keep_alive { 1.5 } else { 2.0 };
        figures.push(
            figure
                .against("mcp-proxy", Bound::Under(1.0))
                .against("haproxy", Bound::AtMost(times_haproxy)),
        );
    }
    Ok(figures)
}

pub fn hosted_latency(lab: &Lab) -> Result<Vec<Figure>> {
    let (tls, daemon_config) = tls::prepare(lab)?;
    lab.daemon_config.replace(daemon_config);
    let mut figures = Vec::new();
    for (keep_alive, words) in CONNECTIONS {
        let contenders = [Mcpfence, Mitmproxy, Haproxy, Direct];
        let [ours, mitmproxy, haproxy, direct] =
            lab.interleave(contenders, lab.setup.rounds, |who| {
                turn(lab, who, Some(tls.clone()), keep_alive)
            })?;
        let others = [
            (Mcpfence, &ours[..]),
            (Mitmproxy, &mitmproxy),
            (Haproxy, &haproxy),
        ];
        let title = format!("Hosted, added round trip, {words}");
        let bounds = if keep_alive {
            [Bound::AtMost(0.25), Bound::AtMost(1.5)]
        } else {
            [Bound::None; 2]
        };
        let figure = Figure::added_latency(&title, &direct, &others);
        figures.push(
            figure
                .against("mitmproxy", bounds[0])
                .against("haproxy", bounds[1]),
        );
    }
    Ok(figures)
}

fn turn(
    lab: &Lab,
    who: Contender,
    tls: Option<Arc<ClientConfig>>,
    keep_alive: bool,
) -> Result<Vec<f64>> {
    let server = if tls.is_some() {
        "https-server"
    } else {
        "http-server"
    };
    let _server = listening(&mut lab.helper(server), HTTP_ADDRESS)?;
    let proxy = proxy(lab, who, tls.is_some(), keep_alive);
    let proxy = proxy
        .map(|mut proxy| listening(&mut proxy, PROXY_ADDRESS))
        .transpose()?;
    let calls = if tls.is_some() && !keep_alive {
        150
    } else {
        1500
    };
    let mut client = Client::connect(proxy.as_ref().map_or(HTTP_ADDRESS, |_| PROXY_ADDRESS), tls)?;
    who.check(client.call("delete_file")?)?;
    let mut samples = Vec::new();
    for _ in 0..calls + calls / 10 {
        samples.push(time(|| {
            ensure!(client.call("read_file")?, "an allowed call was refused");
            if !keep_alive {
                client.hang_up();
            }
            Ok(())
        })?);
    }
    // The first ones warm up.
    Ok(samples.split_off(calls / 10))
}

fn proxy(lab: &Lab, who: Contender, is_tls: bool, keep_alive: bool) -> Option<Command> {
    let (program, options) = match who {
        Haproxy if is_tls => (&lab.setup.haproxy, "-f haproxy-tls.cfg"),
        Haproxy if keep_alive => (&lab.setup.haproxy, "-f haproxy.cfg"),
        Haproxy => (&lab.setup.haproxy, "-f haproxy-close.cfg"),
        McpProxy => (&lab.setup.mcp_proxy, "--config mcp-proxy.toml"),
        Mitmproxy => (
            &lab.setup.mitmdump,
            "--quiet --mode reverse:https://127.0.0.1:8080@127.0.0.1:8081 --certs site.pem \
             --ssl-insecure --set confdir=mitmproxy",
        ),
        _ => return None,
    };
    let mut command = Command::new(program);
    command.args(options.split_whitespace());
    command.current_dir(lab.file("")).stderr(Stdio::null());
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
