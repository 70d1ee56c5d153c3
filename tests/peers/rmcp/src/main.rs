//! Drives the official Rust client for tests/src/sdk.rs.
//! Usage: rmcp-peer initialize|discover stdio COMMAND...
//! With `serve`, it is a server instead.

mod server;

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use anyhow::{Context, Result};
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, Peer, RoleClient};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::process::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if std::env::args().nth(1).as_deref() == Some("serve") {
        return server::run().await;
    }
    let mut words = std::env::args().skip(3);
    let mut server = Command::new(words.next().context("no command")?)
        .args(words)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let transport = server.stdout.take().zip(server.stdin.take());
    let lifecycle = match std::env::args().nth(1).as_deref() {
        Some("discover") => ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::LATEST],
        },
        _ => ClientLifecycleMode::Initialize,
    };
    let client = ().serve_with_lifecycle(transport.context("no pipes")?, lifecycle).await?;
    let info = client.peer_info().context("no server info")?;
    println!("{}", json!({"protocol": info.protocol_version}));

    let mut orders = BufReader::new(stdin()).lines();
    while let Some(order) = orders.next_line().await? {
        match obey(&client, serde_json::from_str(&order)?).await {
            Ok(result) => println!("{}", json!({"result": result})),
            Err(error) => println!("{}", json!({"error": {"message": error.to_string()}})),
        }
    }
    client.cancel().await?;
    let status = server.wait().await?;
    let exit = status.code().or(status.signal().map(|signal| 128 + signal));
    println!("{}", json!({"exit": exit}));
    Ok(())
}

async fn obey(client: &Peer<RoleClient>, order: Value) -> Result<Value> {
    if order.get("list").is_some() {
        return Ok(json!({"tools": client.list_all_tools().await?}));
    }
    let call = json!({"name": order["tool"], "arguments": order["arguments"]});
    let call: CallToolRequestParams = serde_json::from_value(call)?;
    Ok(json!(client.call_tool(call).await?))
}
